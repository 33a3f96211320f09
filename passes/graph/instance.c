// Predication of unrolled code. Straight-line code runs every instance, even one on a path that the
// data do not take. That is harmless for pure ops, whose results a `where` discards. The other ops
// are rewritten here, so that where their predicate is false:
//
// - an update writes the state's old value;
// - a check passes, and an index that could be out of range is 0;
// - a host callback is not called.
//
// Each random draw also gains its iteration as an input.
#include "passes/graph/instance.h"

#include "framework/ir/emit.h"
#include "passes/graph/effects.h"
#include "passes/graph/predicated_callback.h"
#include "passes/graph/rewrite.h"

typedef struct {
  const oar_graph *unrolled;
  oar_value **value_map;          // The copy of each value of `unrolled`, by id.
  oar_hash_table updated_states;  // The states that an instance has updated so far, by name.
} predicator;

static oar_value *copy_of(const predicator *self, const oar_value *value) {
  return value ? self->value_map[value->id] : NULL;
}

// `predicate` is NULL for an update that always runs.
static void predicate_update(oar_builder *b, predicator *self, const oar_op *op,
                             oar_value *predicate) {
  oar_value *state = op->inputs[0];
  oar_value *value = op->inputs[1];
  const char *name = state->op->name;
  bool is_moving_average = oar_is_moving_average(op);
  if (oar_hash_table_get(&self->updated_states, name) && !is_moving_average) {
    oar_fail(b, "would update \"%s\" in more than one iteration or branch", name);
  }
  oar_hash_table_put(&b->graph->arena, &self->updated_states, name, op);
  if (predicate) value = oar_where(b, predicate, value, oar_cast(b, state, value->type.dtype));
  // An update's only attribute is its momentum.
  OAR_EMIT(b, "update", OAR_INPUTS(state, value), .attributes = op->attributes,
           .attribute_count = is_moving_average ? 1 : 0);
}

// Rebuilds a `draw` as a `draw_at`, which takes the iteration after the optional seed.
static void draw_for_iteration(oar_builder *b, const oar_op *op, oar_value *iteration) {
  oar_op *copy = oar_pending_copy(b, op, op->inputs);
  enum { OPERAND_COUNT = 2 };
  oar_value *const operands[OPERAND_COUNT] = {op->inputs[0], iteration};
  oar_value **inputs =
      oar_arena_copy(&b->graph->arena, operands, OPERAND_COUNT, sizeof(oar_value *));
  if (!oar_builder_ok(b)) return;
  copy->def = b->graph->registry->find_built_in("draw_at");
  copy->inputs = inputs;
  copy->input_count = OPERAND_COUNT;
  copy->instance = NULL;
  oar_op_add(b, copy);
}

// Rebuilds an op that can fail the step, so that it cannot fail where `predicate` is false.
static void predicate_fallible_op(oar_builder *b, const oar_op *op, oar_value *predicate) {
  oar_op *copy = oar_pending_copy(b, op, op->inputs);
  if (!copy) return;
  if (op->def->kind == OAR_KIND_HOST) {
    oar_predicate_callback(b, copy, predicate);
  } else if (op->def->kind == OAR_KIND_CHECK) {
    oar_value *condition = op->inputs[1];
    copy->inputs[1] = oar_or(b, condition, oar_not(b, predicate));
  } else {
    int indices = op->def->checked_input;
    copy->inputs[indices] = oar_masked(b, predicate, op->inputs[indices]);
  }
  copy->instance = NULL;
  if (oar_builder_ok(b)) oar_op_add(b, copy);
}

static bool predicate_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  predicator *self = context;
  if (!op->instance) return false;
  oar_value *predicate = copy_of(self, op->instance->predicate);
  oar_value *iteration = copy_of(self, op->instance->iteration);
  // A composite may hide checks, draws and updates. Its parts inherit its instance, and so come
  // back through this rule.
  if (oar_is_composite(op->def) && (predicate || op->is_random || op->updates_state)) {
    oar_emit_decomposition(b, op, outputs);
    return true;
  }

  b->scope.instance = NULL;  // The ops that are built below need no further predication.
  bool can_fail = op->def->explain != NULL;
  if (op->def->kind == OAR_KIND_UPDATE) {
    // An update within a `vjp` is dropped, because the forward pass has made it already.
    if (!op->instance->is_in_vjp) predicate_update(b, self, op, predicate);
  } else if (op->def->kind == OAR_KIND_DRAW && iteration) {
    draw_for_iteration(b, op, iteration);
  } else if (can_fail && predicate) {
    predicate_fallible_op(b, op, predicate);
  } else {
    return false;
  }
  for (size_t i = 0; i < op->output_count; i++) outputs[i] = oar_builder_output(b, i);
  return true;
}

// Copies the whole unrolled graph through the rule. Dead ops are copied too, because a predicate or
// an iteration that only an instance refers to looks dead. The next pass removes the rest.
static void copy_all_ops(oar_builder *b, void *context) {
  predicator *self = context;
  const oar_graph *unrolled = self->unrolled;
  oar_graph *graph = b->graph;
  self->value_map = OAR_NEW(&graph->arena, oar_value *, unrolled->value_count);
  OAR_EACH (op, unrolled->ops) {
    if (oar_builder_ok(b)) oar_copy_op(b, *op, self->value_map);
  }
  if (!oar_builder_ok(b)) return;
  OAR_EACH (op, graph->ops) (*op)->instance = NULL;
  OAR_EACH (binding, unrolled->names) {
    oar_graph_name(graph, binding->name, copy_of(self, binding->value));
  }
  OAR_EACH (result, unrolled->results) {
    OAR_PUSH(&graph->arena, graph->results, copy_of(self, *result));
  }
}

oar_error *oar_predicate_instances(oar_graph **graph) {
  predicator self = {.unrolled = *graph};
  const oar_rewriter rewriter = {.mark_roots = oar_keep_nothing,
                                 .rule = predicate_op,
                                 .finish = copy_all_ops,
                                 .context = &self};
  return oar_rewrite_and_replace(graph, &rewriter);
}
