// Prepares the weights of a body's matmuls and convolutions once, before the loop.
//
// Lowering gives such a weight casts and transposes of its own, after hoist_invariants has run, and
// this pass hoists those. The scheduler makes one dense copy of an invariant that a kernel would
// otherwise copy or pack in each iteration, and a guard's results are dense anyway.
#include "passes/graph/views.h"
#include "passes/loops/loop_editor.h"
#include "passes/loops/passes.h"

enum {
  MAX_ROWS = 256,  // A matmul with more rows repays its own packing.
  // A larger weight comes from main memory, which hides the packing. Its copy would only take room.
  MAX_PACKED_BYTES = 32 << 20,
  MIN_GUARDED_ELEMENTS = 256,  // Smaller weights are not worth a guard, if the loop needs one.
};

static bool would_be_packed(const oar_loop_editor *e, const oar_op *op, size_t input) {
  const oar_type *type = &op->inputs[input]->type, *result = &op->outputs[0]->type;
  const oar_view view = oar_view_in_body(e, op->inputs[input]);
  if (op->def->kind == OAR_KIND_WINDOW) return !oar_view_is_dense(&view, oar_element_count(type));
  // The CPU's matmul packs a right operand that is transposed.
  if (!e->context->target->fusion.matmul_epilogues || input != 1 || type->rank != 2) return false;
  return type->shape[1] > 1 && view.strides[1] > 1 && oar_byte_count(type) <= MAX_PACKED_BYTES &&
         oar_product(result->shape, result->rank - 1) <= MAX_ROWS;
}

// Returns the value to hoist for an invariant input, or NULL.
static const oar_value *prepared_weight(const oar_loop_editor *e, const oar_op *op, size_t input) {
  const oar_value *weight = op->inputs[input];
  if (would_be_packed(e, op, input)) {
    return e->is_argument[weight->id] && oar_loop_is_static(&e->loop) ? NULL : weight;
  }
  const oar_op *source = oar_body_producer(e, oar_under_views(weight));
  return source && source->def->kind == OAR_KIND_CAST ? source->outputs[0] : NULL;
}

static bool pack_weights(oar_loop_editor *e, oar_value **outputs) {
  if (e->loop.length < 2) return false;
  int64_t elements = 0;
  OAR_EACH (item, e->body->ops) {
    const oar_op *op = *item;
    if (op->def->kind != OAR_KIND_MATMUL && op->def->kind != OAR_KIND_WINDOW) continue;
    for (size_t i = 0; i < op->input_count; i++) {
      bool is_invariant = op->inputs[i] && !e->varies[op->inputs[i]->id];
      const oar_value *weight = is_invariant ? prepared_weight(e, op, i) : NULL;
      if (!weight) continue;
      e->placements[weight->id] = OAR_HOISTED;
      elements += oar_element_count(&weight->type);
    }
  }
  if (elements < (oar_loop_is_static(&e->loop) ? 1 : MIN_GUARDED_ELEMENTS)) return false;
  oar_apply_edits(e, outputs);
  return true;
}

oar_error *oar_pack_weights_pass(oar_graph **graph, const oar_pass_context *context) {
  return oar_rewrite_loops(*graph, context, pack_weights);
}
