// Attention stays whole through the other passes. When they lower it, it takes the form that the
// kernels have, or else is decomposed after all.
#include "ops/nn/attention.h"

#include "ops/math/formulas.h"
#include "passes/graph/rewrite.h"

static bool suits_kernels(const oar_op *op) {
  oar_value *const *inputs = oar_attention_inputs(op);
  const oar_type *qkv = &inputs[OAR_ATTENTION_QKV]->type;
  return qkv->dtype != OAR_FLOAT64 && oar_element_count(qkv) && !inputs[OAR_ATTENTION_P] &&
         qkv->shape[qkv->rank - 1] <= OAR_MOST_ATTENTION_FEATURES;
}

// NULL if it is as the kernels want it.
static oar_value *in_float32(oar_builder *b, const oar_op *op) {
  oar_value *inputs[OAR_MAX_PORTS];
  bool changes = false;
  for (size_t i = 0; i < op->input_count; i++) {
    bool is_unread = op->inputs + i == oar_attention_inputs(op) + OAR_ATTENTION_KEPT &&
                     oar_float_attribute(op, "dropout_p") == 0;
    inputs[i] = is_unread ? NULL : oar_widened(b, op->inputs[i]);
    changes |= inputs[i] != op->inputs[i];
  }
  return changes ? oar_cast_like(b, oar_emit_like(b, op, inputs), op->outputs[0]) : NULL;
}

bool oar_lower_attention(oar_builder *b, const oar_op *op, oar_value **outputs, void *unused) {
  (void)unused;
  if (op->def->kind == OAR_KIND_SIZE) {
    outputs[0] = oar_constant(b, &op->outputs[0]->type, oar_known_data(op->outputs[0]));
  } else if (oar_is_attention(op) && suits_kernels(op)) {
    outputs[0] = in_float32(b, op);
  } else {
    oar_emit_decomposition(b, op, outputs);
  }
  return outputs[0] != NULL;
}
