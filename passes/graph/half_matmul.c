// Converts between a `widening_matmul` and a float32 `matmul` of widened operands.
#include "passes/graph/half_matmul.h"

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "passes/graph/views.h"

oar_value *oar_matmul_in_float32(oar_builder *b, const oar_op *op) {
  oar_value *x = oar_cast_under_views(b, op->inputs[0], OAR_FLOAT32);
  oar_value *y = oar_cast_under_views(b, op->inputs[1], OAR_FLOAT32);
  return oar_matmul(b, x, y);
}

// If `x` is a cast or a view of one, returns the type that was cast from. Otherwise returns
// OAR_ANY_DTYPE.
static oar_dtype dtype_before_cast(const oar_value *x) {
  const oar_op *producer = oar_under_views(x)->op;
  return producer->def->kind == OAR_KIND_CAST ? producer->inputs[0]->type.dtype : OAR_ANY_DTYPE;
}

// Given a cast or a view of one, builds the same view of the cast's input.
static oar_value *without_cast(oar_builder *b, oar_value *x) {
  if (!x->op->def->is_view) return x->op->inputs[0];
  oar_value *inputs[OAR_MAX_PORTS] = {without_cast(b, x->op->inputs[0])};
  return oar_emit_like(b, x->op, inputs);
}

oar_value *oar_matmul_of_halves(oar_builder *b, oar_value *x, oar_value *y) {
  if (x->type.dtype != OAR_FLOAT32) return NULL;
  oar_dtype half = dtype_before_cast(x);
  if (!oar_is_half(half) || dtype_before_cast(y) != half) return NULL;
  oar_value *half_x = without_cast(b, x);
  oar_value *half_y = without_cast(b, y);
  return OAR_EMIT(b, "widening_matmul", OAR_INPUTS(half_x, half_y));
}
