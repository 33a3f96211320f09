// An array as it lies in a file or in a caller's memory, and the way of its rows into a batch.
// Nothing is rearranged beforehand, so a mapped file of any layout needs no memory of its own.
#ifndef OARLOCK_TRAINER_STORED_H_
#define OARLOCK_TRAINER_STORED_H_

#include "framework/tensor.h"

typedef struct {
  oar_type type;      // With the narrowest of our element types that holds its own.
  const char *bytes;  // Which need not be aligned.
  size_t element_size;
  bool is_signed, big_endian, column_major;
  int64_t row_step;  // Elements from one row's start to the next. Windows overlap.
} oar_stored;

oar_stored oar_stored_of_tensor(const oar_tensor *tensor);

// `count` rows of `window` consecutive rows of `sequence`, of which the first starts at `shift`.
oar_stored oar_stored_windows(const oar_stored *sequence, int64_t count, int64_t window,
                              int64_t shift);

// A scalar counts as one row of one element.
int64_t oar_stored_rows(const oar_stored *stored);
int64_t oar_stored_width(const oar_stored *stored);
size_t oar_stored_size(const oar_stored *stored);  // Of what lies at `bytes`.
bool oar_stored_is_large(const oar_stored *stored);

double oar_stored_number(const oar_stored *stored, int64_t row, int64_t index);
bool oar_stored_row_is_finite(const oar_stored *stored, int64_t row);

// Refuses, with its row, the first element that `dtype` cannot hold but for floating-point
// rounding.
oar_error *oar_stored_check_convertible(const oar_stored *stored, oar_dtype dtype);

// Converts the listed rows, or the first `count` if `rows` is NULL. `source` must have passed the
// check above.
void oar_stored_gather(const oar_stored *source, const int64_t *rows, int64_t count,
                       oar_dtype dtype, void *batch);

#endif  // OARLOCK_TRAINER_STORED_H_
