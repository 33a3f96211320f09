// Instruments a graph for `debug_nans`: puts a `check` op after every floating-point result.
//
// An op's readers take the checked value in place of the result, so they run after the check. The
// op that a failed step names is therefore the first to give a NaN: its own inputs had none.
#include "base/text.h"
#include "framework/ir/emit.h"
#include "passes/graph/constants.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

// Returns `x`, checked for NaNs if it is floating. A failed check says "SUBJECT nan in row N (the
// first of this step)".
static oar_value *check_for_nans(oar_builder *b, oar_value *x, const char *subject) {
  // A check would hide the zeros that stand for the gradient of an unused result.
  if (!x || !oar_is_floating(x->type.dtype) || oar_is_zeros(x)) return x;
  oar_value *is_number = oar_equal(b, x, x);
  return oar_check(b, x, is_number, subject, "(the first of this step)");
}

// Checks `x` if it is an input or a state. Those are checked where they are read, rather than where
// they are declared, because an update must be given the state itself and not a checked copy.
static oar_value *check_if_source(oar_builder *b, oar_value *x) {
  if (!x || !x->op->name) return x;
  if (x->op->def->kind != OAR_KIND_INPUT && !x->op->state) return x;
  return check_for_nans(b, x, oar_phrasef("\"%s\", which it reads, has a", x->op->name).text);
}

// Returns whether `op` may write the state that is its input `index`, as batch_norm writes its
// running statistics.
static bool may_update_input(const oar_op *op, size_t index) {
  if (op->def->kind == OAR_KIND_UPDATE && index == 0) return true;
  const oar_state *state = op->inputs[index] ? op->inputs[index]->op->state : NULL;
  return op->updates_state && state && !state->trainable;
}

// Returns the subject of the message about a NaN in a result of `op`. An op with no name is part of
// a gradient if it comes from an op, and part of an update if it comes from an optimizer.
static oar_phrase result_subject(const oar_builder *b, const oar_op *op) {
  if (op->name) return oar_phrasef("its result has a");
  const char *source_type = op->source_info ? op->source_info->type : NULL;
  bool is_gradient = source_type && b->graph->registry->find(source_type);
  return oar_phrasef("the %s in its %s gives a", op->def->type,
                     is_gradient ? "gradient" : "update");
}

static void emit_with_checks(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_op *copy = oar_pending_copy(b, op, op->inputs);
  for (size_t i = 0; copy && i < op->input_count; i++) {
    if (!may_update_input(op, i)) copy->inputs[i] = check_if_source(b, op->inputs[i]);
  }
  oar_value *const *results = oar_op_add(b, copy);
  for (size_t i = 0; results && i < op->output_count; i++) {
    outputs[i] = check_for_nans(b, results[i], result_subject(b, op).text);
  }
}

static bool instrument_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  // A rule sees the ops that it builds itself, and those must not be instrumented in turn.
  bool *is_instrumenting = context;
  if (*is_instrumenting || !op->input_count) return false;
  *is_instrumenting = true;
  emit_with_checks(b, op, outputs);
  *is_instrumenting = false;
  return true;
}

static bool holds_blocks(const oar_op *op) { return op->holds_blocks; }

oar_error *oar_find_nans_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  bool is_instrumenting = false;
  const oar_rewriter rewriter = {
      .rule = instrument_op, .context = &is_instrumenting, .enters_blocks = holds_blocks};
  return oar_rewrite(*graph, &rewriter);
}
