// Automatic mixed precision for a training step.
//
// The operands of each float32 matmul, forward and backward, are rounded to the graph's half type.
// Everything else stays float32: the matmuls' sums, the weights, reductions and losses. A rounding
// fuses into the kernel that computes the operand, so the matmul reads half as many bytes. Fused
// attention is told to round the operands of the matmuls within it.
//
// With loss scaling, an optimizer adds a `skip_unless` op whose condition says that its gradients
// are finite. This pass makes every update of the step depend on those conditions.
#include <string.h>

#include "framework/ir/emit.h"
#include "ops/primitive/attention.h"
#include "passes/graph/effects.h"
#include "passes/graph/half_matmul.h"
#include "passes/graph/match.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"

// The effects that are taken out of the graph until all the conditions are known.
typedef struct {
  OAR_LIST(const oar_op *) updates;
  OAR_LIST(const oar_op *) skip_ops;  // The `skip_unless` ops.
} deferred_effects;

static oar_value *round_operands(oar_builder *b, const oar_match *m) {
  if (m->x->type.dtype != OAR_FLOAT32) return NULL;
  oar_value *already_half = oar_matmul_of_halves(b, m->x, m->y);
  if (already_half) return already_half;
  oar_value *x = oar_cast_under_views(b, m->x, b->graph->precision);
  oar_value *y = oar_cast_under_views(b, m->y, b->graph->precision);
  return OAR_EMIT(b, "widening_matmul", OAR_INPUTS(x, y));
}

static bool rewrite_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  static const oar_pattern_rule rules[] = {{"matmul(x, y)", round_operands}};
  deferred_effects *deferred = context;
  oar_arena *arena = &b->graph->arena;
  if (oar_is_attention(op)) {
    outputs[0] = oar_attention_in_precision(b, op, b->graph->precision);
    return outputs[0] != NULL;
  }
  if (!oar_is_effect(op)) return oar_apply_rules(b, rules, OAR_COUNT(rules), op, outputs);
  if (op->def->kind == OAR_KIND_UPDATE) return OAR_PUSH(arena, deferred->updates, op);
  if (strcmp(op->def->type, "skip_unless") == 0) return OAR_PUSH(arena, deferred->skip_ops, op);
  return false;
}

// Returns whether a state is updated even in a skipped step, as the loss scale must be. A
// `skip_unless` op lists such states after its condition.
static bool is_exempt(const deferred_effects *deferred, const oar_value *state) {
  OAR_EACH (item, deferred->skip_ops) {
    const oar_op *skip = *item;
    for (size_t i = 1; i < skip->input_count; i++) {
      if (skip->inputs[i]->op->state == state->op->state) return true;
    }
  }
  return false;
}

// Returns the conjunction of the `skip_unless` conditions, or NULL if there are none. It is written
// with `minimum` because `logical_and` is a composite, and composites have been decomposed.
static oar_value *all_conditions(oar_builder *b, const deferred_effects *deferred) {
  oar_value *all = NULL;
  OAR_EACH (skip, deferred->skip_ops) {
    b->scope.source_info = (*skip)->source_info;
    oar_value *condition = (*skip)->inputs[0];
    all = all ? OAR_EMIT(b, "minimum", OAR_INPUTS(all, condition)) : condition;
  }
  return all;
}

// Puts the updates back. In a skipped step, each writes its state's old value again. That includes
// running statistics, which an overflow in the forward pass may have spoilt.
static void emit_conditional_updates(oar_builder *b, void *context) {
  const deferred_effects *deferred = context;
  b->intercept = NULL;  // The rule would defer these updates again.
  oar_value *proceeds = all_conditions(b, deferred);
  OAR_EACH (update, deferred->updates) {
    b->scope.source_info = (*update)->source_info;
    oar_value *state = (*update)->inputs[0];
    oar_value *new_value = (*update)->inputs[1];
    if (proceeds && !is_exempt(deferred, state)) {
      new_value = oar_where(b, proceeds, new_value, state);
    }
    oar_update(b, state, new_value);
  }
}

oar_error *oar_mixed_precision_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  deferred_effects deferred = {0};
  const oar_rewriter rewriter = {
      .rule = rewrite_op, .finish = emit_conditional_updates, .context = &deferred};
  return oar_rewrite(*graph, &rewriter);
}
