// The `loop` primitive, which is the only control flow that the scheduler and the devices know.
// A `scan`, a `while`, each branch of an `if`, and their gradients are all lowered to it:
//
//     for (position = 0; position < count; position++) {      // Or down from count - 1.
//       if (stops_early && !carried[0]) break;
//       carried..., stacked[position]... = body(carried..., scanned[position]..., invariants...);
//     }
//     return carried..., stacked...;
//
// Scanned and stacked tensors have `length` rows along their first axis. The rows that no iteration
// reaches are unspecified, so they cost no time: they are read only by a loop of the same count, or
// by ops whose results are discarded.
#ifndef OARLOCK_OPS_PRIMITIVE_LOOP_H_
#define OARLOCK_OPS_PRIMITIVE_LOOP_H_

#include "framework/ir/block.h"

// A loop's inputs. From OAR_LOOP_OPERANDS on they match the body's arguments one to one, and its
// outputs match the body's results.
enum { OAR_LOOP_COUNT, OAR_LOOP_OPERANDS };

// Its attributes. Passes read them too often to look them up by name.
enum {
  OAR_LOOP_ATTRIBUTE_BODY,
  OAR_LOOP_ATTRIBUTE_LENGTH,
  OAR_LOOP_ATTRIBUTE_CARRIED,
  OAR_LOOP_ATTRIBUTE_SCANNED,
  OAR_LOOP_ATTRIBUTE_REVERSE,
  OAR_LOOP_ATTRIBUTE_STOPS_EARLY,
  OAR_LOOP_ATTRIBUTE_HAS_RESIDUALS,
  OAR_LOOP_ATTRIBUTE_REPLAYS,
};

typedef struct {
  int64_t length;    // The most iterations. It is at least 1 by the time of scheduling.
  oar_value *count;  // An int64 scalar in [0, length], or NULL for `length`.
  bool reverse;
  bool stops_early;  // The first carried value is a bool scalar. Such a loop is never reversed.

  // The invariants are the other values that the body reads. When a loop is built, those that are
  // not listed are captured. Operands that are neither carried nor read are dropped.
  oar_value_span carried, scanned, invariants;

  // These two are false once the graph has been lowered to primitives.
  bool has_residuals;  // The body stacks all that its gradient may read. See loop_residuals.h.
  bool replays;        // The body repeats earlier work, so the updates in it do not count.
} oar_loop;

static inline bool oar_is_loop(const oar_op *op) { return op->def->kind == OAR_KIND_LOOP; }

// Describes a `loop` op. The spans point into the op's inputs.
oar_loop oar_loop_of(const oar_op *op);

static inline const oar_subgraph *oar_loop_body(const oar_op *op) {
  return oar_subgraph_of(&op->attributes[OAR_LOOP_ATTRIBUTE_BODY]);
}

// Whether the loop always runs for its whole length.
static inline bool oar_loop_is_static(const oar_loop *loop) {
  return !loop->count && !loop->stops_early;
}

// Whether an op matches, or is a loop that holds one that does.
bool oar_is_or_holds(const oar_op *op, bool (*matches)(const oar_op *op));

// Whether an op is a loop with another in its body.
bool oar_holds_loop(const oar_op *op);

// Whether an op is the `mark_iteration` that starts a loop's body.
bool oar_marks_iteration(const oar_op *op);

// Adds a loop, and returns its outputs, or NULL on failure. `build` is called once. It gives the
// next carried values, and then the values to stack, to oar_output().
oar_value *const *oar_emit_loop(oar_builder *b, const oar_loop *loop, oar_block_builder *build,
                                void *user);

#endif  // OARLOCK_OPS_PRIMITIVE_LOOP_H_
