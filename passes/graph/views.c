// Helpers that passes use to build views.
#include "passes/graph/views.h"

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"

oar_value *oar_reshape_to(oar_builder *b, oar_value *x, int rank, const int64_t *shape) {
  oar_value like = {.type = {.rank = rank}};
  for (int axis = 0; axis < rank; axis++) like.type.shape[axis] = shape[axis];
  return oar_reshape_like(b, x, &like);
}

oar_value *oar_broadcast_to(oar_builder *b, oar_value *x, const oar_type *type) {
  return oar_broadcast_like(b, x, &(oar_value){.type = *type});
}

oar_value *oar_cast_under_views(oar_builder *b, oar_value *x, oar_dtype dtype) {
  // The cast stays above a slice, which may be only a small part of its tensor.
  if (!x->op->def->is_view || x->op->def->kind == OAR_KIND_SLICE) return oar_cast(b, x, dtype);
  oar_value *inputs[OAR_MAX_PORTS] = {oar_cast_under_views(b, x->op->inputs[0], dtype)};
  return oar_emit_like(b, x->op, inputs);
}
