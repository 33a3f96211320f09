// Adds a check that the loss is finite to the steps that run hand-written updates.
//
// The check must not make a step need more feeds. So a step is checked only if its updates already
// depend on every input of the loss. A step that only averages the weights, for example, still
// needs no feeds at all. A forward dataflow analysis finds which inputs each value depends on.
#include "passes/program/loss_check.h"

#include <stdint.h>

#include "framework/ir/emit.h"
#include "passes/graph/effects.h"

// A set of the loss's inputs, with a bit for each. If there are over 64, some share a bit.
typedef uint64_t input_set;
enum { INPUT_SET_BITS = 64 };

// Returns, for each value by id, the inputs of the loss that the value depends on. Returns NULL if
// memory ran out.
static const input_set *find_input_sets(const oar_graph *graph, const oar_value *loss,
                                        oar_arena *arena) {
  bool *needed = OAR_NEW(arena, bool, graph->value_count);
  bool *reaches_loss = OAR_NEW(arena, bool, graph->ops.count);
  input_set *sets = OAR_NEW(arena, input_set, graph->value_count);
  if (arena->failed) return NULL;
  needed[loss->id] = true;
  oar_graph_mark_live(graph, needed, reaches_loss);

  unsigned inputs_seen = 0;
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    input_set set = 0;
    if (op->def->kind == OAR_KIND_INPUT && reaches_loss[op->index]) {
      set = (input_set)1 << (inputs_seen % INPUT_SET_BITS);
      inputs_seen++;
    }
    for (size_t i = 0; i < op->input_count; i++) {
      if (op->inputs[i]) set |= sets[op->inputs[i]->id];
    }
    for (size_t i = 0; i < op->output_count; i++) sets[op->outputs[i]->id] = set;
  }
  return sets;
}

// An optimizer's updates have no names, and a moving average trains nothing.
static bool is_hand_written_update(const oar_op *op) {
  return op->def->kind == OAR_KIND_UPDATE && op->name && !oar_is_moving_average(op);
}

// Adds an effect that runs the check, and builds the check itself if no value is named
// `checked_name` yet. A step selects the effect by the name in `source_info`, as it selects an
// update. If that has no name, only the steps that run all updates select it.
static void keep_check(oar_builder *b, const oar_source_info *source_info, oar_value *loss,
                       const char *checked_name) {
  b->scope = (oar_scope){.source_info = source_info, .depth = 1};
  oar_value *checked = oar_hash_table_get(&b->graph->values_by_name, checked_name);
  if (!checked) {
    oar_value *is_finite = OAR_EMIT(b, "isfinite", OAR_INPUTS(loss));
    checked = oar_check(b, loss, is_finite, "the loss", "is not finite");
    const char *name = oar_arena_string(b->graph->persistent, checked_name);
    if (checked && name) oar_graph_name(b->graph, name, checked);
  }
  OAR_EMIT(b, "keep", OAR_INPUTS(checked));
}

// Attaches the check to each update that depends on all the inputs of the loss, and to the whole
// step if the updates do so between them.
static void check_updates(oar_builder *b, oar_value *loss, const char *checked_name,
                          oar_arena *scratch) {
  static const oar_source_info whole_step = {.type = "training"};
  oar_graph *graph = b->graph;
  const input_set *sets = NULL;  // Found at the first update, since most graphs have none.
  input_set inputs_of_all_updates = 0;
  size_t original_op_count = graph->ops.count;
  for (size_t i = 0; i < original_op_count && oar_builder_ok(b); i++) {
    const oar_op *op = graph->ops.items[i];
    if (!is_hand_written_update(op)) continue;
    if (!sets) sets = find_input_sets(graph, loss, scratch);
    if (!sets) return;
    input_set inputs_of_update = sets[op->inputs[1]->id];
    inputs_of_all_updates |= inputs_of_update;
    if (inputs_of_update == sets[loss->id]) keep_check(b, op->source_info, loss, checked_name);
  }
  if (sets && inputs_of_all_updates == sets[loss->id]) {
    keep_check(b, &whole_step, loss, checked_name);
  }
}

oar_error *oar_add_loss_check(oar_graph *complete, const char *loss_name) {
  oar_value *loss;
  OAR_TRY(oar_graph_find(complete, loss_name, &loss));
  oar_arena scratch = {0};
  oar_builder b = {.graph = complete};
  oar_graph_savepoint start = oar_graph_take_savepoint(complete);
  // The checked loss has an internal name, by which a later call sees that the check is there.
  const char *checked_name = oar_arena_printf(&scratch, "@checked\n%s", loss_name);
  if (checked_name && oar_is_floating(loss->type.dtype) &&
      !oar_hash_table_get(&complete->values_by_name, checked_name)) {
    check_updates(&b, loss, checked_name, &scratch);
  }
  if (scratch.failed || !oar_builder_ok(&b)) {
    oar_fail_with(&b, oar_out_of_memory());
    oar_graph_roll_back(complete, start);
  }
  oar_arena_free(&scratch);
  return oar_builder_take_error(&b);
}
