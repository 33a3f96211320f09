// Has every floating result checked for NaNs. Readers wait for the check, so the op that a failed
// step names is one whose own inputs had none. It comes before composites are decomposed: a NaN
// that one of those makes and discards is nobody's fault.
#include "passes/graph/rewrite.h"

static oar_value *checked(oar_builder *b, oar_value *x, const char *subject) {
  if (!x || !oar_is_floating(x->type.dtype)) return x;
  return oar_check(b, x, oar_equal(b, x, x), subject, "(the first of this step)");
}

// An input or a state is checked where it is read, because an update needs the state itself.
static oar_value *checked_if_source(oar_builder *b, oar_value *x) {
  if (!x || !x->op->name || (x->op->def->kind != OAR_KIND_INPUT && !x->op->state)) return x;
  return checked(b, x, oar_phrasef("\"%s\", which it reads, has a", x->op->name).text);
}

static oar_phrase subject_of(const oar_builder *b, const oar_op *op) {
  if (op->name) return oar_phrasef("its result has a");
  bool is_gradient =
      op->source_info && op->source_info->type && b->graph->registry->find(op->source_info->type);
  return oar_phrasef("the %s in its %s gives a", op->def->type,
                     is_gradient ? "gradient" : "update");
}

static void add_checked(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_op *copy = oar_pending_copy(b, op, op->inputs);
  for (size_t i = op->def->kind == OAR_KIND_UPDATE; copy && i < op->input_count; i++) {
    const oar_state *state = op->inputs[i] ? op->inputs[i]->op->state : NULL;
    bool may_be_updated =
        op->updates_state && state && !state->trainable;  // As a running statistic.
    if (!may_be_updated) copy->inputs[i] = checked_if_source(b, op->inputs[i]);
  }
  oar_value *const *results = oar_op_add(b, copy);
  for (size_t i = 0; results && i < op->output_count; i++) {
    outputs[i] = checked(b, results[i], subject_of(b, op).text);
  }
}

static bool check_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  bool *is_checking = context;
  if (*is_checking || !op->input_count) return false;
  *is_checking = true;
  add_checked(b, op, outputs);
  *is_checking = false;
  return true;
}

static bool enters(const oar_op *op) { return op->holds_blocks; }

oar_error *oar_find_nans_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  const oar_rewriter rewriter = {
      .rule = check_op, .context = &(bool){false}, .enters_blocks = enters};
  return oar_rewrite(*graph, &rewriter);
}
