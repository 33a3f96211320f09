// Cuts a complete graph down to what one call fetches and updates.
#include "base/suggest.h"
#include "framework/ir/name_log.h"
#include "passes/graph/rewrite.h"

typedef struct {
  const oar_call *call;
  oar_arena scratch;
} selector;

static const char *update_name(const oar_op *op) {
  return oar_is_effect(op) && op->source_info ? op->source_info->name : NULL;
}

static bool is_selected(const oar_op *op, const oar_call *call) {
  if (!call->training || !oar_is_effect(op)) return false;
  for (size_t i = 0; update_name(op) && i < call->update_count; i++) {
    if (strcmp(update_name(op), call->updates[i]) == 0) return true;
  }
  return call->all_updates;
}

static oar_error *find_update(const oar_graph *graph, const char *name) {
  oar_suggestion suggestion = {name};
  OAR_EACH (op, graph->ops) {
    const char *candidate = update_name(*op);
    if (candidate && strcmp(candidate, name) == 0) return NULL;
    if (candidate) oar_suggestion_consider(&suggestion, candidate);
  }
  OAR_TRY(oar_check_name_not_logged(graph, name));
  return oar_errorf(OAR_ERROR_ARGUMENT, "no optimizer or update is named \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

static bool has_origin(const oar_hash_table *origins, const oar_op *op) {
  return oar_hash_table_find(origins, &op->source_info, sizeof(const oar_source_info *));
}

// An op's gradients assume that its shape rule holds, so it stays until that has run on the feeds'
// sizes, even if nothing reads it.
static void keep_for_shape_rules(const oar_graph *graph, oar_arena *arena, bool *live) {
  oar_hash_table origins = {0};
  for (size_t index = graph->ops.count; index-- > 0;) {
    const oar_op *op = graph->ops.items[index];
    if (op->name && !oar_is_effect(op) && has_origin(&origins, op)) live[index] = true;
    if (live[index])
      oar_hash_table_insert(arena, &origins, &op->source_info, sizeof(const oar_source_info *), op);
  }
}

static void choose(const oar_graph *graph, bool *needed, bool *live, void *context) {
  selector *self = context;
  const oar_call *call = self->call;
  for (size_t i = 0; i < call->fetch_count; i++) {
    const oar_value *value = oar_hash_table_get(&graph->values_by_name, call->fetches[i].name);
    needed[value->id] = true;
  }
  OAR_EACH (op, graph->ops) live[(*op)->index] = is_selected(*op, call);
  oar_graph_mark_live(graph, needed, live);
  keep_for_shape_rules(graph, &self->scratch, live);
}

static void refuse_rival_updates(oar_builder *b) {
  const oar_op **writers = OAR_NEW(&b->graph->arena, const oar_op *, b->graph->value_count);
  OAR_EACH (item, b->graph->ops) {
    const oar_op *op = *item;
    if (!writers || op->def->kind != OAR_KIND_UPDATE) continue;
    const oar_op *rival = writers[op->inputs[0]->id];
    writers[op->inputs[0]->id] = op;
    if (!rival || (oar_is_moving_average(op) && oar_is_moving_average(rival))) continue;
    b->scope.source_info = op->source_info;
    oar_fail(b, "\"%s\" updates \"%s\" too; list the updates of a step to run one at a time",
             update_name(rival), op->inputs[0]->op->name);
  }
}

static void finish(oar_builder *b, void *context) {
  const selector *self = context;
  const oar_call *call = self->call;
  if (self->scratch.failed) oar_fail_with(b, oar_out_of_memory());
  oar_graph *graph = b->graph;
  graph->results.count = 0;
  for (size_t i = 0; i < call->fetch_count; i++) {
    oar_value *value = oar_hash_table_get(&graph->values_by_name, call->fetches[i].name);
    OAR_PUSH(&graph->arena, graph->results, value);
  }
  refuse_rival_updates(b);
}

oar_error *oar_extract_call_pass(oar_graph **graph, const oar_pass_context *context) {
  const oar_graph *complete = context->complete;
  const oar_call *call = context->call;
  oar_value *value;
  for (size_t i = 0; i < call->fetch_count; i++) {
    OAR_TRY(oar_graph_find(complete, call->fetches[i].name, &value));
  }
  for (size_t i = 0; i < call->update_count; i++) OAR_TRY(find_update(complete, call->updates[i]));
  selector self = {call};
  const oar_rewriter rewriter = {.mark_roots = choose, .finish = finish, .context = &self};
  oar_error *error = oar_rewrite_copy(complete, &rewriter, context->persistent, graph);
  oar_arena_free(&self.scratch);
  return error;
}
