// In inference, a dropout that upscales disappears, and one that downscales becomes a scale.
#include "ops/nn/dropout.h"
#include "passes/graph/match.h"

// The mask is pruned later, unless something reads it.
static oar_value *without_dropping(oar_builder *b, const oar_match *m) {
  const oar_attribute *forced = oar_op_attribute(m->op, "training");
  if (forced && forced->b) return NULL;
  m->outputs[1] = oar_dropout_full_mask(b, m->op, OAR_UINT8);
  return oar_dropout_in_inference(b, m->op, m->x);
}

bool oar_delete_dropout(oar_builder *b, const oar_op *op, oar_value **outputs, void *unused) {
  (void)unused;
  static const oar_pattern_rule rules[] = {{"dropout(x)", without_dropping}};
  return oar_apply_rules(b, rules, OAR_COUNT(rules), op, outputs);
}

oar_error *oar_delete_dropout_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  const oar_rewriter rewriter = {.rule = oar_delete_dropout, .enters_blocks = oar_enter_all_blocks};
  return oar_rewrite(*graph, &rewriter);
}
