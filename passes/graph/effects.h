// Tests for effects: the ops, such as `update` and `keep`, that have no outputs and run only for
// what they do to state or to the step's outcome.
#ifndef OARLOCK_PASSES_GRAPH_EFFECTS_H_
#define OARLOCK_PASSES_GRAPH_EFFECTS_H_

#include "framework/ir/op_def.h"

static inline bool oar_is_effect(const oar_op *op) { return op->output_count == 0; }

// Returns whether `op` is an update with a momentum, as of a batch norm's running mean. It moves
// the state part of the way to the new value, so several such updates can share one state.
static inline bool oar_is_moving_average(const oar_op *op) {
  return op->def->kind == OAR_KIND_UPDATE && oar_op_attribute(op, "momentum");
}

#endif  // OARLOCK_PASSES_GRAPH_EFFECTS_H_
