// Helpers that passes use to build views, and to look through them. A view is an op, such as
// reshape or transpose, whose output is its input's elements seen through other strides.
#ifndef OARLOCK_PASSES_GRAPH_VIEWS_H_
#define OARLOCK_PASSES_GRAPH_VIEWS_H_

#include "framework/ir/builder.h"

// Returns the value that `x` is a view of, through any number of views, or else `x` itself.
static inline const oar_value *oar_under_views(const oar_value *x) {
  while (x->op->def->is_view) x = x->op->inputs[0];
  return x;
}

// The same, through reshapes alone, which keep the elements in their order.
static inline const oar_value *oar_under_reshapes(const oar_value *x) {
  while (x->op->def->kind == OAR_KIND_RESHAPE) x = x->op->inputs[0];
  return x;
}

// Reshapes `x` to a static shape. Returns `x` itself if it has that shape already.
oar_value *oar_reshape_to(oar_builder *b, oar_value *x, int rank, const int64_t *shape);

// Broadcasts `x` to the static shape of `type`, in the same way.
oar_value *oar_broadcast_to(oar_builder *b, oar_value *x, const oar_type *type);

// Casts `x` by casting the tensor that `x` is a view of, and taking the same view of the result.
// Common-subexpression elimination then leaves one cast for all the views of a tensor, such as a
// weight and its transpose.
oar_value *oar_cast_under_views(oar_builder *b, oar_value *x, oar_dtype dtype);

#endif  // OARLOCK_PASSES_GRAPH_VIEWS_H_
