// Replaces each composite by its decomposition, and so on down to primitives.
#include "passes/rewrite.h"

static bool decompose(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (op->def->kind != OAR_KIND_COMPOSITE) return false;
  oar_expand(b, op, outputs);
  return true;
}

oar_error *oar_decompose_pass(const oar_graph *graph, const oar_pass_context *context,
                              oar_graph **result) {
  return oar_rewrite(graph, &(oar_rewriter){.rule = decompose}, context->lasting, result);
}
