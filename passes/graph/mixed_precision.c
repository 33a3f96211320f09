// Mixed precision. The factors of float32 matrix products, forward and backward, are rounded to a
// half type. All else stays float32: the products' sums, the weights, reductions and losses. As the
// roundings fuse into what computes the factors, a product reads half as many bytes.
#include "passes/graph/match.h"

typedef struct {
  OAR_LIST(const oar_op *) updates;     // Held back until every condition is known.
  OAR_LIST(const oar_op *) conditions;  // The skip_unless ops.
} lowering;

static oar_value *on_rounded_factors(oar_builder *b, const oar_match *m) {
  if (m->x->type.dtype != OAR_FLOAT32) return NULL;
  oar_value *already_half = oar_matmul_of_halves(b, m->x, m->y);
  if (already_half) return already_half;
  oar_value *x = oar_cast_under_views(b, m->x, b->graph->precision);
  oar_value *y = oar_cast_under_views(b, m->y, b->graph->precision);
  return OAR_EMIT(b, "widening_matmul", OAR_INPUTS(x, y));
}

static bool lower_precision(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  static const oar_pattern_rule rules[] = {{"matmul(x, y)", on_rounded_factors}};
  lowering *self = context;
  if (!oar_is_effect(op)) return oar_apply_rules(b, rules, OAR_COUNT(rules), op, outputs);
  if (op->def->kind == OAR_KIND_UPDATE) return OAR_PUSH(&b->graph->arena, self->updates, op);
  return strcmp(op->def->type, "skip_unless") == 0 &&
         OAR_PUSH(&b->graph->arena, self->conditions, op);
}

static bool is_exempt(const lowering *self, const oar_value *state) {
  OAR_EACH (condition, self->conditions) {
    for (size_t i = 1; i < (*condition)->input_count; i++) {
      if ((*condition)->inputs[i]->op->state == state->op->state) return true;
    }
  }
  return false;
}

// A skipped step writes every state back as it was, running statistics too.
static void release_updates(oar_builder *b, void *context) {
  const lowering *self = context;
  b->intercept = NULL;
  oar_value *proceeds = NULL;
  OAR_EACH (condition, self->conditions) {
    b->scope.source_info = (*condition)->source_info;
    oar_value *holds = (*condition)->inputs[0];
    proceeds = proceeds ? OAR_EMIT(b, "minimum", OAR_INPUTS(proceeds, holds)) : holds;
  }
  OAR_EACH (update, self->updates) {
    b->scope.source_info = (*update)->source_info;
    oar_value *state = (*update)->inputs[0], *next = (*update)->inputs[1];
    if (proceeds && !is_exempt(self, state)) next = oar_where(b, proceeds, next, state);
    oar_update(b, state, next);
  }
}

oar_error *oar_mixed_precision_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  lowering self = {0};
  const oar_rewriter rewriter = {
      .rule = lower_precision, .finish = release_updates, .context = &self};
  return oar_rewrite(*graph, &rewriter);
}
