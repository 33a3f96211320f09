#include "trainer/stored.h"

#include <inttypes.h>
#include <math.h>
#include <stdalign.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read as little-endian");

enum { CACHE_LINE = 64, PREFETCH_ROWS = 4, PREFETCH_BYTES = 1024 };

oar_stored oar_stored_of_tensor(const oar_tensor *tensor) {
  oar_stored stored = {tensor->type, tensor->data, oar_dtype_size(tensor->type.dtype)};
  stored.row_step = oar_stored_width(&stored);
  return stored;
}

oar_stored oar_stored_windows(const oar_stored *sequence, int64_t count, int64_t window,
                              int64_t shift) {
  oar_stored windows = *sequence;
  for (int axis = windows.type.rank++; axis > 1; axis--) {
    windows.type.shape[axis] = sequence->type.shape[axis - 1];
  }
  windows.type.shape[0] = count;
  windows.type.shape[1] = window;
  windows.bytes += shift * sequence->row_step * (int64_t)sequence->element_size;
  return windows;
}

int64_t oar_stored_rows(const oar_stored *stored) {
  return stored->type.rank ? stored->type.shape[0] : 1;
}

int64_t oar_stored_width(const oar_stored *stored) {
  return stored->type.rank ? oar_product(stored->type.shape + 1, stored->type.rank - 1) : 1;
}

size_t oar_stored_size(const oar_stored *stored) {
  int64_t rows = oar_stored_rows(stored);
  if (!rows) return 0;
  return (size_t)((rows - 1) * stored->row_step + oar_stored_width(stored)) * stored->element_size;
}

bool oar_stored_is_large(const oar_stored *stored) { return oar_stored_size(stored) >= 32 << 20; }

// ---- One element at a time, which serves every layout -------------------------------------------

static int64_t position_of(const oar_stored *stored, int64_t row, int64_t index) {
  if (!stored->column_major) return row * stored->row_step + index;
  int64_t position = 0;
  for (int axis = stored->type.rank - 1; axis > 0; axis--) {
    int64_t size = stored->type.shape[axis];
    position = position * size + index % size;
    index /= size;
  }
  return position * oar_stored_rows(stored) + row;
}

typedef struct {
  alignas(uint64_t) char bytes[sizeof(uint64_t)];
} element;

// In the array's `type`.
static element element_at(const oar_stored *stored, int64_t row, int64_t index) {
  size_t size = stored->element_size;
  const uint8_t *bytes =
      (const uint8_t *)stored->bytes + position_of(stored, row, index) * (int64_t)size;
  bool is_negative = stored->is_signed && bytes[stored->big_endian ? 0 : size - 1] >= 0x80;
  uint64_t bits = is_negative ? UINT64_MAX : 0;
  for (size_t i = 0; i < size; i++) bits = bits << 8 | bytes[stored->big_endian ? i : size - 1 - i];
  element result;
  memcpy(&result, &bits, sizeof result);
  return result;
}

double oar_stored_number(const oar_stored *stored, int64_t row, int64_t index) {
  return oar_load_float(stored->type.dtype, element_at(stored, row, index).bytes, 0);
}

oar_error *oar_stored_check_convertible(const oar_stored *stored, oar_dtype dtype) {
  oar_dtype own = stored->type.dtype;
  bool is_wider = dtype == OAR_INT64 && !oar_is_floating(own);
  int64_t width = oar_stored_width(stored);
  if (dtype == own || oar_is_floating(dtype) || is_wider || !width) return NULL;
  for (int64_t row = 0; row < oar_stored_rows(stored); row++) {
    // Of a window, only what the one before it did not have.
    for (int64_t i = row ? width - stored->row_step : 0; i < width; i++) {
      double value = oar_stored_number(stored, row, i);
      if (oar_dtype_holds(dtype, value)) continue;
      return oar_errorf(OAR_ERROR_DATA, "row %" PRId64 " has %s, which %s cannot hold", row,
                        oar_number(value).text, oar_dtype_name(dtype));
    }
  }
  return NULL;
}

// ---- Whole rows ---------------------------------------------------------------------------------

typedef void converter(const char *restrict source, void *restrict target, int64_t count);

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
  static void from##_to_##to(const char *restrict source, void *restrict target, int64_t count) { \
    typedef from __attribute__((aligned(1))) unaligned;                                           \
    for (int64_t i = 0; i < count; i++) ((to *)target)[i] = (to)((const unaligned *)source)[i];   \
  }
CONVERSIONS(DEFINE)

#define ENTRY(from_dtype, from, to_dtype, to) [from_dtype][to_dtype] = from##_to_##to,
static converter *const converters[OAR_BOOL + 1][OAR_BOOL + 1] = {CONVERSIONS(ENTRY)};

static bool is_native(const oar_stored *stored) {
  return stored->element_size == oar_dtype_size(stored->type.dtype) && !stored->big_endian &&
         !stored->column_major;
}

bool oar_stored_row_is_finite(const oar_stored *stored, int64_t row) {
  int64_t width = oar_stored_width(stored), faults = 0;
  if (is_native(stored) && stored->type.dtype == OAR_FLOAT32) {
    typedef float __attribute__((aligned(1))) unaligned;
    const unaligned *numbers = (const unaligned *)stored->bytes + row * stored->row_step;
    for (int64_t i = 0; i < width; i++) faults |= !isfinite(numbers[i]);
  } else {
    for (int64_t i = 0; i < width; i++) faults |= !isfinite(oar_stored_number(stored, row, i));
  }
  return !faults;
}

static void convert_row(const oar_stored *source, int64_t row, int64_t width, oar_dtype dtype,
                        char *target) {
  oar_dtype own = source->type.dtype;
  size_t size = oar_dtype_size(dtype);
  const char *start = source->bytes + row * source->row_step * (int64_t)source->element_size;
  bool is_plain = is_native(source);
  if (is_plain && converters[own][dtype]) {
    converters[own][dtype](start, target, width);
  } else if (is_plain && (own == dtype || (uintptr_t)start % source->element_size == 0)) {
    oar_cast_elements(own, start, dtype, target, width);
  } else {
    for (int64_t i = 0; i < width; i++, target += size) {
      oar_cast_elements(own, element_at(source, row, i).bytes, dtype, target, 1);
    }
  }
}

// Shuffled rows are far apart, where the hardware does not look ahead.
static void prefetch(const oar_stored *source, int64_t row, int64_t width) {
  const char *start = source->bytes + row * source->row_step * (int64_t)source->element_size;
  int64_t size = oar_smaller(width * (int64_t)source->element_size, PREFETCH_BYTES);
  for (int64_t byte = 0; byte < size; byte += CACHE_LINE) __builtin_prefetch(start + byte);
}

void oar_stored_gather(const oar_stored *source, const int64_t *rows, int64_t count,
                       oar_dtype dtype, void *batch) {
  int64_t width = oar_stored_width(source);
  int64_t batch_step = width * (int64_t)oar_dtype_size(dtype);
  for (int64_t i = 0; width && i < count; i++) {
    if (rows) prefetch(source, rows[oar_smaller(i + PREFETCH_ROWS, count - 1)], width);
    convert_row(source, rows ? rows[i] : i, width, dtype, (char *)batch + i * batch_step);
  }
}
