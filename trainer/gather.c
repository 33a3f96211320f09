#include "trainer/gather.h"

enum { CACHE_LINE = 64, PREFETCH_ROWS = 4, PREFETCH_BYTES = 1024 };

typedef void converter(const void *restrict source, void *restrict target, int64_t count);

// Loops that the compiler vectorises, for the pairs that data sets commonly need.
#define CONVERSIONS(X)                       \
  X(OAR_UINT8, uint8_t, OAR_FLOAT32, float)  \
  X(OAR_UINT8, uint8_t, OAR_INT32, int32_t)  \
  X(OAR_UINT8, uint8_t, OAR_INT64, int64_t)  \
  X(OAR_INT32, int32_t, OAR_FLOAT32, float)  \
  X(OAR_INT32, int32_t, OAR_INT64, int64_t)  \
  X(OAR_INT64, int64_t, OAR_FLOAT32, float)  \
  X(OAR_INT64, int64_t, OAR_INT32, int32_t)  \
  X(OAR_FLOAT64, double, OAR_FLOAT32, float) \
  X(OAR_FLOAT32, float, OAR_FLOAT64, double)

#define DEFINE(from_dtype, from, to_dtype, to)                                                    \
  static void from##_to_##to(const void *restrict source, void *restrict target, int64_t count) { \
    for (int64_t i = 0; i < count; i++) ((to *)target)[i] = (to)((const from *)source)[i];        \
  }
CONVERSIONS(DEFINE)

#define ENTRY(from_dtype, from, to_dtype, to) [from_dtype][to_dtype] = from##_to_##to,
static converter *const converters[OAR_BOOL + 1][OAR_BOOL + 1] = {CONVERSIONS(ENTRY)};

void oar_gather_rows(const oar_tensor *source, const int64_t *rows, int64_t count, oar_dtype dtype,
                     void *batch) {
  const oar_type *type = &source->type;
  int64_t width = oar_product(type->shape + 1, type->rank - 1);
  if (!width) return;
  int64_t source_stride = width * (int64_t)oar_dtype_size(type->dtype);
  int64_t batch_stride = width * (int64_t)oar_dtype_size(dtype);
  converter *convert = converters[type->dtype][dtype];
  for (int64_t i = 0; i < count; i++) {
    // Shuffled rows are far apart, where the hardware does not look ahead.
    const char *ahead = (const char *)source->data +
                        rows[oar_smaller(i + PREFETCH_ROWS, count - 1)] * source_stride;
    for (int64_t byte = 0; byte < oar_smaller(source_stride, PREFETCH_BYTES); byte += CACHE_LINE) {
      __builtin_prefetch(ahead + byte);
    }
    const char *row = (const char *)source->data + rows[i] * source_stride;
    char *target = (char *)batch + i * batch_stride;
    if (convert) {
      convert(row, target, width);
    } else {
      oar_cast_elements(type->dtype, row, dtype, target, width);
    }
  }
}
