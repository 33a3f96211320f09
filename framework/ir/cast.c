// Builds `cast` ops, and recognises the weak casts that stand for literals.
#include "framework/ir/cast.h"

#include "framework/ir/pending_op.h"

// A cast is a primitive that has no parameters or blocks and is never widened, so it needs only
// these steps of oar_op_add().
oar_value *oar_cast(oar_builder *b, oar_value *x, oar_dtype dtype) {
  if (x && x->type.dtype == dtype) return x;
  const oar_op_spec spec = {
      OAR_INPUTS(x),
      OAR_ATTRIBUTES(OAR_STRING("dtype", oar_dtype_name(dtype))),
  };
  oar_op *op = oar_pending_op(b, b->graph->registry->find_built_in("cast"), &spec);
  if (!op) return NULL;
  oar_op_check_schema(b, op);
  if (oar_builder_ok(b)) oar_op_allocate_outputs(b, op);
  if (oar_builder_ok(b)) op->def->infer(b, op);
  oar_op_append(b, op);
  return oar_builder_output(b, 0);
}

bool oar_is_weak_cast(const oar_value *x) {
  return x->op->def->kind == OAR_KIND_CAST && oar_is_half(x->type.dtype) &&
         oar_op_attribute(x->op, "weak")->b;
}

oar_value *oar_widened(oar_builder *b, oar_value *x) {
  if (!x || !oar_is_half(x->type.dtype)) return x;
  return oar_cast(b, oar_is_weak_cast(x) ? x->op->inputs[0] : x, OAR_FLOAT32);
}
