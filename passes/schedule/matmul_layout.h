// Adjusts the views of a matmul's operands to the strides that BLAS takes. No data is moved.
#ifndef OARLOCK_PASSES_SCHEDULE_MATMUL_LAYOUT_H_
#define OARLOCK_PASSES_SCHEDULE_MATMUL_LAYOUT_H_

#include "ops/primitive/view.h"

// Returns whether the last two axes are a row-major or a column-major matrix: one axis has stride
// 1, and the other a stride of at least the first one's size. An axis of size 1 may have any
// stride, so on success its stride is set to fit that rule.
bool oar_normalize_blas_strides(oar_view *view);

// If a whole batch of matmuls shares one right operand, and the strides allow it, turns
// [batch..., M, K] times [batch..., K, N] into the single matmul [batch... * M, K] times [K, N].
void oar_fold_batch_into_rows(oar_view *left, oar_view *right);

// Whether a batch that could not be folded should be, at the price of a copy of the left operand.
// The CPU would otherwise pack or fetch the shared right operand again for every few rows.
bool oar_is_worth_copying_to_fold(const oar_view *left, const oar_view *right);

// The CPU's matmul repacks a transposed right operand as it goes. If many matmuls with few rows
// share that operand, as the iterations of an RNN do, it is cheaper to transpose it once.
bool oar_is_worth_transposing_once(const oar_type *result, const oar_view *right, int64_t uses);

#endif  // OARLOCK_PASSES_SCHEDULE_MATMUL_LAYOUT_H_
