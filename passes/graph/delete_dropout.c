// Removes the dropouts from an inference graph. A dropout that scales up in training disappears,
// and one that scales down in inference becomes a `scale`.
#include "passes/graph/delete_dropout.h"

#include "ops/nn/dropout.h"
#include "passes/graph/match.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

static oar_value *dropout_in_inference(oar_builder *b, const oar_match *m) {
  const oar_attribute *forced_mode = oar_op_attribute(m->op, "training");
  if (forced_mode && forced_mode->b) return NULL;
  // The mask is usually unused, and then the next rewrite removes it.
  m->outputs[1] = oar_dropout_full_mask(b, m->op, OAR_UINT8);
  return oar_dropout_in_inference(b, m->op, m->x);
}

bool oar_delete_dropout(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  static const oar_pattern_rule rules[] = {{"dropout(x)", dropout_in_inference}};
  return oar_apply_rules(b, rules, OAR_COUNT(rules), op, outputs);
}

oar_error *oar_delete_dropout_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  const oar_rewriter rewriter = {.rule = oar_delete_dropout, .enters_blocks = oar_enter_all_blocks};
  return oar_rewrite(*graph, &rewriter);
}
