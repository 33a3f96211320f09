#include "passes/program/loss_check.h"

#include "passes/graph/rewrite.h"

// For each value, a bit for each of the loss's inputs that it depends on.
static const uint64_t *trace_inputs(const oar_graph *graph, const oar_value *loss,
                                    oar_arena *arena) {
  bool *needed = OAR_NEW(arena, bool, graph->value_count);
  bool *live = OAR_NEW(arena, bool, graph->ops.count);
  uint64_t *inputs = OAR_NEW(arena, uint64_t, graph->value_count);
  if (arena->failed) return NULL;
  needed[loss->id] = true;
  oar_graph_mark_live(graph, needed, live);
  unsigned count = 0;
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    uint64_t bits = 0;
    if (op->def->kind == OAR_KIND_INPUT && live[op->index]) bits = (uint64_t)1 << count++ % 64;
    for (size_t i = 0; i < op->input_count; i++) {
      if (op->inputs[i]) bits |= inputs[op->inputs[i]->id];
    }
    for (size_t i = 0; i < op->output_count; i++) inputs[op->outputs[i]->id] = bits;
  }
  return inputs;
}

static bool is_hand_written(const oar_op *op) {
  return op->def->kind == OAR_KIND_UPDATE && op->name && !oar_is_moving_average(op);
}

// `origin` decides which steps run the check: those that choose an update of its name, or all.
static void keep_check(oar_builder *b, const oar_source_info *source_info, oar_value *loss,
                       const char *name) {
  b->scope = (oar_scope){.source_info = source_info, .depth = 1};
  oar_value *checked = oar_hash_table_get(&b->graph->values_by_name, name);
  if (!checked) {
    oar_value *finite = OAR_EMIT(b, "isfinite", OAR_INPUTS(loss));
    checked = oar_check(b, loss, finite, "the loss", "is not finite");
    name = oar_arena_string(b->graph->persistent, name);
    if (checked && name) oar_graph_name(b->graph, name, checked);
  }
  OAR_EMIT(b, "keep", OAR_INPUTS(checked));
}

// A step is checked if its updates need all the inputs of the loss. So one that only averages the
// weights still has to be fed nothing.
static void check_updates(oar_builder *b, oar_value *loss, const char *name, oar_arena *scratch) {
  static const oar_source_info whole_step = {.type = "training"};
  oar_graph *graph = b->graph;
  const uint64_t *inputs = NULL;
  uint64_t of_all = 0;
  for (size_t i = 0, count = graph->ops.count; i < count && oar_builder_ok(b); i++) {
    const oar_op *op = graph->ops.items[i];
    if (!is_hand_written(op)) continue;
    if (!inputs && !(inputs = trace_inputs(graph, loss, scratch))) return;
    of_all |= inputs[op->inputs[1]->id];
    if (inputs[op->inputs[1]->id] == inputs[loss->id]) keep_check(b, op->source_info, loss, name);
  }
  if (inputs && of_all == inputs[loss->id]) keep_check(b, &whole_step, loss, name);
}

oar_error *oar_add_loss_check(oar_graph *complete, const char *loss_name) {
  oar_value *loss;
  OAR_TRY(oar_graph_find(complete, loss_name, &loss));
  oar_arena scratch = {0};
  oar_builder b = {.graph = complete};
  oar_graph_savepoint start = oar_graph_take_savepoint(complete);
  const char *name = oar_arena_printf(&scratch, "@checked\n%s", loss_name);
  if (name && oar_is_floating(loss->type.dtype) &&
      !oar_hash_table_get(&complete->values_by_name, name)) {
    check_updates(&b, loss, name, &scratch);
  }
  if (scratch.failed || !oar_builder_ok(&b)) {
    oar_fail_with(&b, oar_out_of_memory());
    oar_graph_roll_back(complete, start);
  }
  oar_arena_free(&scratch);
  return oar_builder_take_error(&b);
}
