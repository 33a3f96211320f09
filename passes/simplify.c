// Folds constants, and drops or cheapens ops where that changes no result.
#include "passes/rewrite.h"

#include "ops/view.h"

// A larger result is cheaper to compute in a kernel than to keep and read.
enum { LARGEST_FOLDED = 1024 };

static oar_value *folded(oar_builder *b, const oar_op *op) {
  const oar_type *type = &op->outputs[0]->type;
  bool folds = op->def->reference && op->def->kind != OAR_KIND_HOST &&
               op->def->kind != OAR_KIND_BROADCAST && oar_element_count(type) <= LARGEST_FOLDED;
  for (size_t i = 0; folds && i < op->input_count; i++) {
    folds = !op->inputs[i] || oar_known_data(op->inputs[i]);
  }
  if (!folds) return NULL;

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

static bool is_constant(const oar_value *value, double number) {
  double found;
  return oar_is_uniform_constant(value, &found) && found == number;
}

// Adding 0 is missing on purpose: it turns -0 into 0.
static oar_value *simpler_map(oar_builder *b, const oar_op *op) {
  oar_value *const *x = op->inputs;
  switch (op->def->map) {
    case OAR_MAP_multiply: return is_constant(x[0], 1) ? x[1] : is_constant(x[1], 1) ? x[0] : NULL;
    case OAR_MAP_divide: return is_constant(x[1], 1) ? x[0] : NULL;
    case OAR_MAP_power:
      if (is_constant(x[1], 2)) return oar_mul(b, x[0], x[0]);
      return is_constant(x[1], 1) ? x[0] : NULL;
    case OAR_MAP_where:
      if (is_constant(x[0], true) || x[1] == x[2]) return x[1];
      return is_constant(x[0], false) ? x[2] : NULL;
    default: return NULL;
  }
}

// Whether every value of one type survives the way to another and back.
static bool widens(oar_dtype from, oar_dtype to) {
  if (from == OAR_BOOL) return true;
  if (from == OAR_UINT8) return to != OAR_BOOL;
  if (from == OAR_INT32) return to == OAR_INT64 || to == OAR_FLOAT64;
  return oar_is_floating(from) && (to == OAR_FLOAT64 || (to == OAR_FLOAT32 && oar_is_half(from)));
}

static oar_value *simpler_cast(const oar_op *op) {
  oar_value *x = op->inputs[0];
  oar_dtype to = op->outputs[0]->type.dtype;
  if (x->type.dtype == to) return x;
  if (x->op->def->kind != OAR_KIND_CAST) return NULL;
  oar_value *source = x->op->inputs[0];
  return source->type.dtype == to && widens(to, x->type.dtype) ? source : NULL;
}

static oar_value *simpler_view(oar_builder *b, const oar_op *op) {
  oar_value *x = op->inputs[0];
  if (op->def->kind == OAR_KIND_RESHAPE && x->op->def->kind == OAR_KIND_RESHAPE) {
    return oar_reshape_like(b, x->op->inputs[0], op->outputs[0]);
  }
  oar_view view = oar_view_dense(&x->type);
  oar_view_through(op, &view);
  bool changes_nothing = oar_same_shape(&x->type, &op->outputs[0]->type) &&
                         oar_view_is_dense(&view, oar_element_count(&x->type));
  return changes_nothing ? x : NULL;
}

static oar_value *simpler(oar_builder *b, const oar_op *op) {
  if (oar_is_view(op)) return simpler_view(b, op);
  switch (op->def->kind) {
    case OAR_KIND_MAP: return oar_broadcast_like(b, simpler_map(b, op), op->outputs[0]);
    case OAR_KIND_CAST: return simpler_cast(op);
    case OAR_KIND_CHECK: return is_constant(op->inputs[1], true) ? op->inputs[0] : NULL;
    default: return NULL;
  }
}

static bool simplify(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (op->output_count != 1) return false;
  outputs[0] = folded(b, op);
  if (!outputs[0]) outputs[0] = simpler(b, op);
  return outputs[0] != NULL;
}

oar_error *oar_simplify_pass(const oar_graph *graph, const oar_pass_context *context,
                             oar_graph **result) {
  return oar_rewrite(graph, &(oar_rewriter){.rule = simplify}, context->lasting, result);
}
