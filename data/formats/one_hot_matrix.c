// Both functions walk over the runs of stored elements in a range, and treat the gaps as zeros.
#include "data/formats/one_hot_matrix.h"

#include <string.h>
#include <zlib.h>

// Adjacent elements that are stored. `position` counts from the start of the range.
typedef struct {
  int64_t position, count;
  const char *elements;
} stored_run;

typedef void run_visitor(void *context, stored_run run);

static inline void visit_runs(const oar_one_hot_matrix *matrix, oar_element_range range,
                              run_visitor *visit, void *context) {
  if (!range.count) return;  // The matrix may have no columns.
  int64_t size = (int64_t)oar_dtype_size(matrix->dtype);
  max_align_t one;
  oar_store_float(matrix->dtype, &one, 0, 1);
  int64_t end = range.first + range.count;
  for (int64_t row = range.first / matrix->width; row * matrix->width < end; row++) {
    OAR_EACH (stretch, matrix->stretches) {
      int64_t start = row * matrix->width + stretch->first;
      int64_t count = 1;
      const char *elements = (const char *)&one;
      if (stretch->elements) {
        count = stretch->width;
        elements = (const char *)stretch->elements + row * count * size;
      } else if (stretch->indices[row] >= 0) {
        start += stretch->indices[row];
      } else {
        continue;
      }
      int64_t from = oar_max(start, range.first), to = oar_min(start + count, end);
      if (from >= to) continue;
      visit(context, (stored_run){.position = from - range.first,
                                  .count = to - from,
                                  .elements = elements + (from - start) * size});
    }
  }
}

// ---- Expanding ----------------------------------------------------------------------------------

typedef struct {
  oar_dtype from, to;
  size_t target_size;  // The size of an element of `target`.
  char *target;
} expansion;

static void expand_run(void *context, stored_run run) {
  const expansion *self = context;
  char *target = self->target + (size_t)run.position * self->target_size;
  oar_cast_elements(self->from, run.elements, self->to, target, run.count);
}

void oar_one_hot_matrix_expand(const oar_one_hot_matrix *matrix, oar_element_range range,
                               oar_dtype dtype, void *target) {
  expansion self = {
      .from = matrix->dtype, .to = dtype, .target_size = oar_dtype_size(dtype), .target = target};
  memset(target, 0, (size_t)range.count * self.target_size);
  visit_runs(matrix, range, expand_run, &self);
}

// ---- The checksum -------------------------------------------------------------------------------

typedef struct {
  uLong crc;
  int64_t position;  // The number of elements that `crc` covers.
  size_t element_size;
} checksum;

// Zeros only shift a CRC's register, which crc32_combine() does in logarithmic time. The register
// is the complement of the CRC.
static void add_zeros_up_to(checksum *self, int64_t position) {
  static const Bytef few_zeros[256];
  size_t bytes = (size_t)(position - self->position) * self->element_size;
  if (bytes <= sizeof few_zeros) {
    self->crc = crc32_z(self->crc, few_zeros, bytes);
  } else {
    self->crc = crc32_combine(self->crc ^ UINT32_MAX, 0, (z_off_t)bytes) ^ UINT32_MAX;
  }
  self->position = position;
}

static void add_run(void *context, stored_run run) {
  checksum *self = context;
  add_zeros_up_to(self, run.position);
  size_t bytes = (size_t)run.count * self->element_size;
  self->crc = crc32_z(self->crc, (const Bytef *)run.elements, bytes);
  self->position += run.count;
}

uint32_t oar_one_hot_matrix_crc(const oar_one_hot_matrix *matrix, oar_element_range range,
                                uint32_t crc) {
  checksum self = {.crc = crc, .element_size = oar_dtype_size(matrix->dtype)};
  visit_runs(matrix, range, add_run, &self);
  add_zeros_up_to(&self, range.count);
  return (uint32_t)self.crc;
}
