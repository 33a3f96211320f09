// Extracts from the complete graph the part that one call needs.
//
// This is dead-code elimination whose roots the call picks: its fetches become the new graph's
// results, and the updates that it runs become the effects. The pass also reports a fetch or an
// update that does not exist, and two updates of one state.
#include <string.h>

#include "base/suggest.h"
#include "framework/ir/name_log.h"
#include "passes/graph/effects.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

typedef struct {
  const oar_call *call;
  oar_arena scratch;
} extractor;

// Returns the name by which a call selects an effect, which is that of the optimizer or the op that
// it comes from. Returns NULL if `op` is no effect or has no such name.
static const char *update_name(const oar_op *op) {
  return oar_is_effect(op) && op->source_info ? op->source_info->name : NULL;
}

static bool is_selected_effect(const oar_op *op, const oar_call *call) {
  if (!call->training || !oar_is_effect(op)) return false;
  const char *name = update_name(op);
  for (size_t i = 0; name && i < call->update_count; i++) {
    if (strcmp(name, call->updates[i]) == 0) return true;
  }
  return call->all_updates;
}

static oar_error *require_update(const oar_graph *graph, const char *name) {
  oar_suggestion suggestion = {.name = name};
  OAR_EACH (op, graph->ops) {
    const char *candidate = update_name(*op);
    if (!candidate) continue;
    if (strcmp(candidate, name) == 0) return NULL;
    oar_suggestion_consider(&suggestion, candidate);
  }
  OAR_TRY(oar_check_name_not_logged(graph, name));
  return oar_errorf(OAR_ERROR_ARGUMENT, "no optimizer or update is named \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

// Keeps each op that the user wrote if one of its gradient ops is live, even if nothing reads the
// op itself. The gradient ops assume that the op's shape rule holds, and that rule has yet to run
// on the feeds' sizes. An op and its gradient ops are recognised by the source info that they
// share.
static void keep_for_shape_rules(const oar_graph *graph, oar_arena *arena, bool *live) {
  const size_t key_size = sizeof(const oar_source_info *);
  oar_hash_table live_sources = {0};
  for (size_t index = graph->ops.count; index-- > 0;) {
    const oar_op *op = graph->ops.items[index];
    if (op->name && !oar_is_effect(op) &&
        oar_hash_table_find(&live_sources, &op->source_info, key_size)) {
      live[index] = true;
    }
    if (live[index]) oar_hash_table_insert(arena, &live_sources, &op->source_info, key_size, op);
  }
}

static void mark_call_roots(const oar_graph *graph, bool *needed, bool *live, void *context) {
  extractor *self = context;
  const oar_call *call = self->call;
  for (size_t i = 0; i < call->fetch_count; i++) {
    const oar_value *value = oar_hash_table_get(&graph->values_by_name, call->fetches[i].name);
    needed[value->id] = true;
  }
  OAR_EACH (op, graph->ops) live[(*op)->index] = is_selected_effect(*op, call);
  oar_graph_mark_live(graph, needed, live);
  keep_for_shape_rules(graph, &self->scratch, live);
}

// Fails if two updates write one state, since neither would see the other's result. Moving averages
// are the exception, because the moving_averages pass chains them.
static void refuse_conflicting_updates(oar_builder *b) {
  // The latest update of each state, by the id of the state's value.
  const oar_op **writers = OAR_NEW(&b->graph->arena, const oar_op *, b->graph->value_count);
  if (!writers) return;
  OAR_EACH (item, b->graph->ops) {
    const oar_op *op = *item;
    if (op->def->kind != OAR_KIND_UPDATE) continue;
    const oar_value *state = op->inputs[0];
    const oar_op *earlier = writers[state->id];
    writers[state->id] = op;
    if (!earlier || (oar_is_moving_average(op) && oar_is_moving_average(earlier))) continue;
    b->scope.source_info = op->source_info;
    oar_fail(b, "\"%s\" updates \"%s\" too; list the updates of a step to run one at a time",
             update_name(earlier), state->op->name);
  }
}

// Makes the call's fetches the results, in place of the program's outputs.
static void finish_extraction(oar_builder *b, void *context) {
  const extractor *self = context;
  const oar_call *call = self->call;
  if (self->scratch.failed) oar_fail_with(b, oar_out_of_memory());
  oar_graph *graph = b->graph;
  graph->results.count = 0;
  for (size_t i = 0; i < call->fetch_count; i++) {
    oar_value *value = oar_hash_table_get(&graph->values_by_name, call->fetches[i].name);
    OAR_PUSH(&graph->arena, graph->results, value);
  }
  refuse_conflicting_updates(b);
}

oar_error *oar_extract_call_pass(oar_graph **graph, const oar_pass_context *context) {
  const oar_graph *complete = context->complete;
  const oar_call *call = context->call;
  for (size_t i = 0; i < call->fetch_count; i++) {
    oar_value *unused;
    OAR_TRY(oar_graph_find(complete, call->fetches[i].name, &unused));
  }
  for (size_t i = 0; i < call->update_count; i++) {
    OAR_TRY(require_update(complete, call->updates[i]));
  }
  extractor self = {.call = call};
  const oar_rewriter rewriter = {
      .mark_roots = mark_call_roots, .finish = finish_extraction, .context = &self};
  oar_error *error = oar_rewrite_copy(complete, &rewriter, context->persistent, graph);
  oar_arena_free(&self.scratch);
  return error;
}
