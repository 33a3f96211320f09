// oar_program_for_inference(): a copy of a program that is fixed in inference mode, for export.
//
// Updates and dropouts are removed, and `is_training` becomes false. A composite is decomposed only
// if it depends on the mode, as batch_norm does, so the result is still made of layers.
#include "framework/ir/emit.h"
#include "framework/ir/program.h"
#include "passes/graph/delete_dropout.h"
#include "passes/graph/effects.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/specialize_mode.h"

// Replaces an op that depends on the mode by what it does in inference. Returns false for any
// other.
static bool replace_for_inference(oar_builder *b, const oar_op *op, oar_value **outputs) {
  if (oar_is_effect(op)) return true;
  if (oar_delete_dropout(b, op, outputs, NULL)) return true;
  if (oar_is_composite(op->def) && op->reads_mode) {
    oar_emit_decomposition(b, op, outputs);
    return true;
  }
  if (op->def->kind == OAR_KIND_IS_TRAINING) {
    outputs[0] = oar_scalar(b, OAR_BOOL, false);
    return outputs[0] != NULL;
  }
  return oar_resolve_constant_where(b, op, outputs);
}

// An op that comes down to passing a value through, as a dropout does, leaves an identity. Its
// output thus stays a value of its own, and is listed under its own name rather than its input's.
static bool rewrite_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  size_t first_new_op = b->graph->ops.count;
  if (!replace_for_inference(b, op, outputs)) return false;
  for (size_t i = 0; i < op->output_count; i++) {
    bool existed_before = outputs[i] && outputs[i]->op->index < first_new_op;
    if (existed_before) outputs[i] = oar_identity(b, outputs[i]);
  }
  return true;
}

// The second rewrite removes the ops that the first has left dead, such as a dropout's draws.
static oar_error *inference_graph(const oar_graph *graph, oar_arena *persistent,
                                  oar_graph **result) {
  const oar_rewriter specialize = {
      .mark_roots = oar_keep_named, .rule = rewrite_op, .enters_blocks = oar_enter_all_blocks};
  const oar_rewriter remove_dead_ops = {.mark_roots = oar_keep_named};
  oar_graph *specialized;
  OAR_TRY(oar_rewrite_copy(graph, &specialize, persistent, &specialized));
  oar_error *error = oar_rewrite_copy(specialized, &remove_dead_ops, persistent, result);
  oar_graph_free(specialized);
  return error;
}

oar_error *oar_program_for_inference(const oar_program *program, oar_program **result) {
  oar_program *derived;
  OAR_TRY(oar_program_derive(program, &derived));
  oar_graph *graph;
  oar_error *error = inference_graph(program->graph, &derived->persistent, &graph);
  if (!error) error = oar_program_set_graph(derived, graph);
  // Mixed precision applies only to training.
  derived->training.precision = OAR_ANY_DTYPE;
  derived->graph->precision = OAR_ANY_DTYPE;
  if (error) oar_program_free(derived);
  *result = error ? NULL : derived;
  return error;
}
