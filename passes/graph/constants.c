// Constant folding, which evaluates an op at compile time with its reference kernel.
#include "passes/graph/constants.h"

#include <stddef.h>

#include "framework/ir/emit.h"
#include "passes/graph/views.h"

// A larger result is cheaper to compute in a kernel than to store and read.
enum { MAX_FOLDED_ELEMENTS = 1024 };

bool oar_is_uniform_constant(const oar_value *value, double *number) {
  const oar_value *base = oar_under_views(value);
  const void *data = oar_known_data(base);
  if (!data || oar_element_count(&base->type) != 1) return false;
  *number = oar_load_float(base->type.dtype, data, 0);
  return true;
}

bool oar_is_zeros(const oar_value *value) {
  while (value->op->def->is_view || value->op->def->kind == OAR_KIND_CAST) {
    value = value->op->inputs[0];
  }
  double number;
  return oar_is_uniform_constant(value, &number) && number == 0;
}

oar_value *oar_filled(oar_builder *b, const oar_type *type, double number) {
  const oar_type scalar = {.dtype = type->dtype};
  max_align_t element;
  oar_store_float(scalar.dtype, &element, 0, number);
  return oar_broadcast_to(b, oar_constant(b, &scalar, &element), type);
}

bool oar_has_constant_inputs(const oar_op *op) {
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && !oar_known_data(op->inputs[i])) return false;
  }
  return true;
}

static bool is_foldable(const oar_op *op) {
  if (!op->def->reference) return false;
  // A host callback must run at every step. A broadcast is free, and folding it would hide that its
  // elements repeat.
  if (op->def->kind == OAR_KIND_HOST || op->def->kind == OAR_KIND_BROADCAST) return false;
  if (oar_element_count(&op->outputs[0]->type) > MAX_FOLDED_ELEMENTS) return false;
  return oar_has_constant_inputs(op);
}

oar_value *oar_fold_constant(oar_builder *b, const oar_op *op) {
  if (!is_foldable(op)) return NULL;
  const oar_type *type = &op->outputs[0]->type;
  void **inputs = OAR_NEW(&b->graph->arena, void *, op->input_count);
  void *output = oar_arena_allocate(&b->graph->arena, oar_byte_count(type), 1);
  if (!inputs || !output) return NULL;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]) inputs[i] = (void *)oar_known_data(op->inputs[i]);
  }
  oar_fault fault = {0};
  op->def->reference(op, inputs, &output, &fault);
  return fault.op ? NULL : oar_constant(b, type, output);
}
