// An array as it lies in a file or in a caller's memory, and the way of its rows into a batch.
// Nothing is rearranged beforehand, so a mapped file of any layout needs no copy.
#ifndef OARLOCK_DATA_FORMATS_RAW_ARRAY_H_
#define OARLOCK_DATA_FORMATS_RAW_ARRAY_H_

#include "data/formats/mapping.h"
#include "framework/ir/tensor.h"

typedef struct {
  oar_type type;         // With the narrowest of our element types that holds its own.
  const char *bytes;     // Which need not be aligned, and which only the functions here may read.
  oar_mapping *mapping;  // In which they lie, or NULL if they are in memory.
  size_t element_size;
  bool is_signed, big_endian, column_major, has_windows;
  int64_t row_step;     // Elements from one row's start to the next. Windows overlap.
  int64_t column_step;  // The same for columns, in column-major order.
} oar_raw_array;

oar_raw_array oar_raw_array_of_tensor(const oar_tensor *tensor);
// The same elements, taken to lie in Fortran's order.
oar_raw_array oar_raw_array_column_major(const oar_raw_array *array);

// `count` rows of `window` consecutive rows of `sequence`, of which the first starts at `shift`.
oar_raw_array oar_raw_array_windows(const oar_raw_array *sequence, int64_t count, int64_t window,
                                    int64_t shift);

// A scalar counts as one row of one element.
int64_t oar_raw_array_rows(const oar_raw_array *stored);
int64_t oar_raw_array_width(const oar_raw_array *stored);
size_t oar_raw_array_byte_count(const oar_raw_array *stored);  // Of what lies at `bytes`.

// Refuses, with its row, the first element that `dtype` cannot hold but for floating-point
// rounding.
oar_error *oar_raw_array_check_convertible(const oar_raw_array *stored, oar_dtype dtype);

// Fails if the array is mapped and its file has changed. What the functions below have given is
// only good once this has passed. The error names the file.
oar_error *oar_raw_array_check_unchanged(const oar_raw_array *stored);

// Converts the listed rows, or the first `count` if `rows` is NULL. `source` must be convertible.
void oar_raw_array_gather(const oar_raw_array *source, const int64_t *rows, int64_t count,
                          oar_dtype dtype, void *batch);

// One element, which is slow for a mapped array.
double oar_raw_array_element(const oar_raw_array *stored, int64_t row, int64_t index);

// Continues zlib's CRC-32 over what lies at `bytes`.
uint32_t oar_raw_array_crc(const oar_raw_array *stored, uint32_t crc);

#endif  // OARLOCK_DATA_FORMATS_RAW_ARRAY_H_
