// Loop peeling for gradients: ranges of a loop's iterations, each with residuals of its own.
//
// A range's residuals are rows of the whole loop's. But a higher derivative must not flow into the
// whole loop, which would get zeros for the other rows and multiply them by its NaNs. So each range
// also gets a forward loop of its own, which takes those derivatives. It runs only if there are
// any.
#ifndef OARLOCK_OPS_PRIMITIVE_LOOP_RANGE_H_
#define OARLOCK_OPS_PRIMITIVE_LOOP_RANGE_H_

#include "framework/ir/builder.h"

typedef struct {
  int64_t first_row, length;  // The positions that the iterations may have.
  oar_value *position;        // If not NULL, the range is this one row, which the data decide.
  oar_value *count;           // The iterations that ran, or NULL for `length`.
  oar_value *const *outputs;  // As the loop's own, but the stacks have only the range's rows.
} oar_loop_range;

// Returns all the iterations that a loop ran.
oar_loop_range oar_whole_range(oar_builder *b, const oar_op *loop);

// Returns a range's part of a tensor that has a row for each position of the whole loop.
oar_value *oar_rows_in_range(oar_builder *b, const oar_loop_range *range, oar_value *rows);

// Takes the last iteration from a range that starts where the loop does, and returns it. If the
// data decide the count, the loop must run forward.
oar_loop_range oar_peel_last_iteration(oar_builder *b, const oar_op *loop, oar_loop_range *rest);

#endif  // OARLOCK_OPS_PRIMITIVE_LOOP_RANGE_H_
