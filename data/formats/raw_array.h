// A view of an array in the representation in which it came, in a file or in a caller's memory: in
// any element size, byte order and alignment, in C or Fortran order. Rows are converted only as
// they are gathered into a batch, so a mapped file of any layout needs no copy. A table's encoding
// may instead be a one-hot matrix, whose rows are expanded as they are gathered.
#ifndef OARLOCK_DATA_FORMATS_RAW_ARRAY_H_
#define OARLOCK_DATA_FORMATS_RAW_ARRAY_H_

#include "base/error.h"
#include "data/formats/file_mapping.h"
#include "data/formats/one_hot_matrix.h"
#include "framework/ir/tensor.h"

// A view owns nothing, and may be copied. A row is a slice along the first axis: one sample.
typedef struct {
  // The dtype is the narrowest of Oarlock's that holds the elements: int32 for int16, for example.
  oar_type type;
  const char *bytes;  // The elements. They may be mapped, so only the functions here read them.
  oar_file_mapping *mapping;  // The mapping that `bytes` points into, or NULL for ordinary memory.
  // If this is not NULL, it holds the elements from `first_element` on, and `bytes` is NULL.
  const oar_one_hot_matrix *one_hot;
  int64_t first_element;
  size_t element_size;
  bool is_signed, big_endian, column_major;
  bool has_windows;       // Whether the rows are overlapping windows of a sequence.
  int64_t row_stride;     // Elements from the start of one row to the start of the next.
  int64_t column_stride;  // Elements from one column to the next, if the array is column-major.
} oar_raw_array;

// Returns a view of a tensor's data.
oar_raw_array oar_raw_array_of_tensor(const oar_tensor *tensor);

// Returns a view of a one-hot matrix. `type` has the matrix's dtype and number of elements.
oar_raw_array oar_raw_array_of_one_hot(const oar_one_hot_matrix *matrix, const oar_type *type);

// Returns a view that reads the same bytes in Fortran order.
oar_raw_array oar_raw_array_column_major(const oar_raw_array *array);

// Returns a sliding-window view of shape [count, window, ...], whose row i is the `window` rows of
// `sequence` that start at row i + shift.
oar_raw_array oar_raw_array_windows(const oar_raw_array *sequence, int64_t count, int64_t window,
                                    int64_t shift);

// Return the number of rows, and of elements in a row. A scalar counts as one row of one element.
int64_t oar_raw_array_rows(const oar_raw_array *array);
int64_t oar_raw_array_width(const oar_raw_array *array);

// Returns the number of bytes that the view spans. Overlapping windows count each byte once, and a
// one-hot matrix counts as it would expand.
size_t oar_raw_array_byte_count(const oar_raw_array *array);

// Fails, naming the row, at the first element that `dtype` cannot hold. Rounding to a floating type
// is allowed.
oar_error *oar_raw_array_check_convertible(const oar_raw_array *array, oar_dtype dtype);

// Fails, naming the file, if the array is mapped and its file has changed. The results of the three
// functions below must not be used until this check has passed.
oar_error *oar_raw_array_check_unchanged(const oar_raw_array *array);

// Converts `count` rows to `dtype`, and writes them to `batch` in C order. `rows` lists them, or is
// NULL for the first `count`. The array must be convertible. Allocates nothing.
void oar_raw_array_gather(const oar_raw_array *array, const int64_t *rows, int64_t count,
                          oar_dtype dtype, void *batch);

// Returns element `index` of a row. This is slow for a mapped array.
double oar_raw_array_element(const oar_raw_array *array, int64_t row, int64_t index);

// Continues zlib's CRC-32 over the bytes that the view spans.
uint32_t oar_raw_array_crc(const oar_raw_array *array, uint32_t crc);

#endif  // OARLOCK_DATA_FORMATS_RAW_ARRAY_H_
