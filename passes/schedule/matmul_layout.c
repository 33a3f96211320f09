// The stride rules of BLAS, and the folding of a batched matmul into one taller matmul.
#include "passes/schedule/matmul_layout.h"

// Tries to see a matrix as contiguous along `minor`, which is axis 0 or 1. The stride of the other
// axis is then what BLAS calls the leading dimension.
static bool fit_with_minor_axis(const int64_t shape[2], int64_t strides[2], int minor) {
  int major = 1 - minor;
  if (shape[minor] > 1 && strides[minor] != 1) return false;
  if (shape[major] > 1 && strides[major] < shape[minor]) return false;
  strides[minor] = 1;
  if (shape[major] == 1) strides[major] = shape[minor];
  return true;
}

bool oar_normalize_blas_strides(oar_view *view) {
  const int64_t *shape = &view->shape[view->rank - 2];
  int64_t *strides = &view->strides[view->rank - 2];
  return fit_with_minor_axis(shape, strides, 1) || fit_with_minor_axis(shape, strides, 0);
}

static bool is_one_matrix(const oar_view *view) {
  for (int axis = 0; axis < view->rank - 2; axis++) {
    if (view->shape[axis] > 1 && view->strides[axis] != 0) return false;
  }
  return true;
}

void oar_fold_batch_into_rows(oar_view *left, oar_view *right) {
  if (!is_one_matrix(right)) return;
  int batch_rank = left->rank - 2;
  int64_t all_rows = oar_product(left->shape, left->rank - 1);
  int64_t k = left->shape[left->rank - 1];
  oar_view tall = *left;
  if (!oar_view_reshape(&tall, (int64_t[]){all_rows, k}, 2)) return;
  if (!oar_normalize_blas_strides(&tall)) return;

  *left = tall;
  *right = (oar_view){.rank = 2,
                      .offset = right->offset,
                      .shape = {right->shape[batch_rank], right->shape[batch_rank + 1]},
                      .strides = {right->strides[batch_rank], right->strides[batch_rank + 1]}};
}

bool oar_is_worth_copying_to_fold(const oar_view *left, const oar_view *right) {
  enum { MAX_ROWS = 96 };
  int64_t rows = left->shape[left->rank - 2], columns = right->shape[right->rank - 1];
  return is_one_matrix(right) && !is_one_matrix(left) && rows <= MAX_ROWS && rows < columns;
}

bool oar_is_worth_transposing_once(const oar_type *result, const oar_view *right, int64_t uses) {
  enum { MIN_USES = 8, MAX_ROWS = 256 };
  bool is_transposed = right->rank == 2 && right->strides[1] > 1;
  return is_transposed && uses >= MIN_USES &&
         oar_product(result->shape, result->rank - 1) <= MAX_ROWS;
}
