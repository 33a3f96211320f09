// A matrix in which some stretches of each row are one-hot, and are stored as the index of their 1.
// It stands for a table's encoding, so a column of 3,000 categories takes 4 bytes a row. Elements
// are expanded only as they are read.
#ifndef OARLOCK_DATA_FORMATS_ONE_HOT_MATRIX_H_
#define OARLOCK_DATA_FORMATS_ONE_HOT_MATRIX_H_

#include "base/arena.h"
#include "framework/ir/tensor.h"

// The same stretch of columns in every row. It has either `elements` or `indices`.
typedef struct {
  int64_t first, width;
  void *elements;    // A dense array of shape [rows, width].
  int32_t *indices;  // For each row, where in the stretch its 1 is, or -1 if it is all zeros.
} oar_matrix_stretch;

// A matrix owns nothing.
typedef struct {
  oar_dtype dtype;
  int64_t width;
  // They are in order and do not overlap. The columns that none covers are zeros.
  OAR_LIST(oar_matrix_stretch) stretches;
} oar_one_hot_matrix;

// A range of the matrix's elements, in row-major order.
typedef struct {
  int64_t first, count;
} oar_element_range;

// Writes a range of elements to `target`, converted to `dtype`.
void oar_one_hot_matrix_expand(const oar_one_hot_matrix *matrix, oar_element_range range,
                               oar_dtype dtype, void *target);

// Continues zlib's CRC-32 over the bytes that the range would expand to, in the matrix's own dtype.
// The time does not grow with the width of a one-hot stretch.
uint32_t oar_one_hot_matrix_crc(const oar_one_hot_matrix *matrix, oar_element_range range,
                                uint32_t crc);

#endif  // OARLOCK_DATA_FORMATS_ONE_HOT_MATRIX_H_
