// Builds the decompositions of composite ops, and infers shapes by tracing them.
#include "framework/ir/decomposition.h"

#include "framework/ir/widening.h"

// A user's rule may leave an output unset, or give a value of another program.
static void check_rule_outputs(oar_builder *b, const oar_op *op, oar_value *const *outputs) {
  for (size_t i = 0; i < op->output_count; i++) {
    if (outputs[i] && oar_graph_contains(b->graph, outputs[i])) continue;
    oar_fail(b, "the rule of %s gave no value for output \"%s\"", op->def->type,
             oar_port_at(op->def->outputs, i)->name);
  }
}

void oar_emit_decomposition(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_scope outer = oar_enter_rule(b, op);
  oar_dtype half = op->def->widens ? oar_half_type_of(op) : OAR_ANY_DTYPE;
  const oar_op *to_decompose = half ? oar_pending_widened_copy(b, op) : op;
  if (oar_builder_ok(b)) op->def->decompose(b, to_decompose, outputs);
  if (half) oar_round_to_half(b, outputs, op->output_count, half);
  check_rule_outputs(b, op, outputs);
  oar_leave_rule(b, outer);
}

void oar_inherit_traits(oar_op *op, const oar_op *part) {
  if (part->is_random) op->is_random = true;
  if (part->reads_mode) op->reads_mode = true;
  if (part->updates_state || part->def->kind == OAR_KIND_UPDATE) op->updates_state = true;
  if (part->holds_blocks) op->holds_blocks = true;
}

void oar_infer_from_rule(oar_builder *b, oar_op *op,
                         void (*rule)(oar_builder *b, const oar_op *op, oar_value **outputs)) {
  oar_graph *graph = b->graph;
  oar_graph_savepoint start = oar_graph_take_savepoint(graph);
  oar_interceptor *intercept = b->intercept;
  b->intercept = NULL;  // A pass must not see ops that are about to be discarded.
  oar_scope outer = oar_enter_rule(b, op);

  oar_value **results = OAR_NEW(&graph->arena, oar_value *, op->output_count);
  if (oar_builder_ok(b)) rule(b, op, results);
  if (oar_builder_ok(b)) check_rule_outputs(b, op, results);

  // A decomposition says what the op computes. The rule of a host op only gives its types.
  bool is_decomposition = op->def->decompose != NULL;
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    op->outputs[i]->type = results[i]->type;
    if (is_decomposition) op->outputs[i]->symbolic_data = results[i]->symbolic_data;
  }
  if (is_decomposition) {
    for (size_t i = start.op_count; i < graph->ops.count; i++) {
      oar_inherit_traits(op, graph->ops.items[i]);
    }
  }

  oar_leave_rule(b, outer);
  b->intercept = intercept;
  oar_graph_roll_back(graph, start);
}
