// Activity analysis: which values of a loop's body have a gradient.
//
// A value is varied if it depends on an operand whose gradient is wanted, and useful if an output
// that has a gradient depends on it. Only a value that is both is active. Zeros in place of the
// other gradients would be wasted work, and could turn an infinite derivative into a NaN.
#ifndef OARLOCK_OPS_PRIMITIVE_LOOP_ACTIVITY_H_
#define OARLOCK_OPS_PRIMITIVE_LOOP_ACTIVITY_H_

#include "framework/ir/block.h"

// The tables are indexed by the ids of the body's values.
typedef struct {
  bool *is_varied;
  bool *is_useful;          // In any iteration.
  bool *is_useful_in_last;  // In the last iteration.
  // The gradient of the last iteration should be built apart from those of the others. In one of
  // the two, an op that is active elsewhere would multiply a zero by its derivative.
  bool last_iteration_differs;
} oar_loop_activity;

// `output_grads` is NULL for each output of the loop that has no gradient. If memory runs out, the
// arena has failed.
oar_loop_activity oar_analyse_activity(oar_arena *arena, const oar_op *loop,
                                       const bool *stop_gradients, oar_value *const *output_grads);

#endif  // OARLOCK_OPS_PRIMITIVE_LOOP_ACTIVITY_H_
