// Batching, as JAX's vmap does it: turns an op of a loop's body into ops that do the work of all
// iterations at once. A *stack* is a tensor whose rows, along its first axis, are what one of the
// body's values is in each iteration.
#ifndef OARLOCK_PASSES_LOOPS_BATCHING_H_
#define OARLOCK_PASSES_LOOPS_BATCHING_H_

#include "framework/ir/builder.h"
#include "passes/graph/target.h"

// Stands for one of the op's inputs outside the loop.
typedef struct {
  oar_value *value;  // NULL for an input that is omitted.
  bool is_stack;     // Otherwise it is the same in every iteration.
} oar_batched_input;

// Whether a value can have a stack: it is not empty, and has an axis to spare.
static inline bool oar_is_stackable(const oar_value *value) {
  return value->type.rank < OAR_MAX_RANK && oar_element_count(&value->type) > 0;
}

// Whether oar_batch_op() takes the op. `varies` says, by id, which values would be given as stacks.
bool oar_can_batch(const oar_op *op, const bool *varies);

// Whether the op is likely to be much faster on stacks than in a loop. Elementwise ops never are,
// since in a body they fuse with their neighbours.
bool oar_gains_from_batching(const oar_op *op, const bool *varies, const oar_target *target);

// The same for a matmul of `rows` rows by a [k, n] weight, and so for that weight's gradient. On a
// GPU, batching saves launches. On the CPU it saves passes over the weight, but the rows must then
// go through a stack instead of staying in the cache.
bool oar_matmul_gains_from_rows(const oar_target *target, int64_t rows, int64_t k, int64_t n);

// Returns the stack of the op's output, given `length` iterations. At least one input is a stack.
oar_value *oar_batch_op(oar_builder *b, const oar_op *op, const oar_batched_input *inputs,
                        int64_t length);

// Returns the stack of a value that is the same in every iteration, as a view.
oar_value *oar_repeat_as_stack(oar_builder *b, oar_value *x, int64_t length);

// Adds a copy of an op that can fail, whose checked input has become a stack. Its message still
// names the row within one iteration.
oar_value *oar_emit_checking_stack(oar_builder *b, const oar_op *op, oar_value *const *inputs);

#endif  // OARLOCK_PASSES_LOOPS_BATCHING_H_
