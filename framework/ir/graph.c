// The graph's storage, its table of names, liveness analysis, and the public accessors of values.
#include "framework/ir/graph.h"

#include <stdlib.h>
#include <string.h>

#include "base/suggest.h"
#include "framework/ir/name_log.h"

oar_graph *oar_graph_create(oar_arena *persistent, const oar_op_registry *registry) {
  oar_graph *graph = malloc(sizeof *graph);
  if (!graph) return NULL;
  *graph = (oar_graph){
      .persistent = persistent,
      .registry = registry,
      .sizes = {.arena = &graph->arena},
  };
  return graph;
}

oar_graph *oar_graph_derive(const oar_graph *source, oar_arena *persistent) {
  oar_graph *graph = oar_graph_create(persistent, source->registry);
  if (!graph) return NULL;
  graph->precision = source->precision;
  graph->name_log_position = source->name_log_position;
  oar_symbol_table_copy(&graph->sizes, &source->sizes);
  OAR_EACH (name, source->generators) OAR_PUSH(&graph->arena, graph->generators, *name);
  if (graph->arena.failed) {
    oar_graph_free(graph);
    return NULL;
  }
  return graph;
}

void oar_graph_free(oar_graph *graph) {
  if (!graph) return;
  oar_arena_free(&graph->arena);
  free(graph);
}

// ---- Names ----

bool oar_graph_name(oar_graph *graph, const char *name, oar_value *value) {
  const oar_name_binding binding = {.name = name, .value = value};
  if (!OAR_PUSH(&graph->arena, graph->names, binding)) return false;
  if (!oar_hash_table_put(&graph->arena, &graph->values_by_name, name, value)) {
    graph->names.count--;
    return false;
  }
  if (!value->name) value->name = name;
  return true;
}

void oar_graph_prefer_last_name(oar_graph *graph) {
  oar_name_binding *last = &graph->names.items[graph->names.count - 1];
  oar_value *value = last->value;
  oar_name_binding *primary = last;
  while (primary->name != value->name) primary--;

  // Swap the two bindings' names, so that the primary name still comes first in the list.
  value->name = last->name;
  last->name = primary->name;
  primary->name = value->name;
}

oar_error *oar_graph_find(const oar_graph *graph, const char *name, oar_value **value) {
  if (!name) return oar_errorf(OAR_ERROR_ARGUMENT, "a value's name is NULL");
  *value = oar_hash_table_get(&graph->values_by_name, name);
  if (*value) return NULL;
  OAR_TRY(oar_check_name_not_logged(graph, name));
  oar_suggestion suggestion = {.name = name};
  OAR_EACH (binding, graph->names) oar_suggestion_consider(&suggestion, binding->name);
  return oar_errorf(OAR_ERROR_ARGUMENT, "no value is named \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

bool oar_graph_contains(const oar_graph *graph, const oar_value *value) {
  return value->graph == graph && value->op->index < graph->ops.count &&
         graph->ops.items[value->op->index] == value->op;
}

// ---- Savepoints ----

oar_graph_savepoint oar_graph_take_savepoint(const oar_graph *graph) {
  return (oar_graph_savepoint){
      .op_count = graph->ops.count,
      .value_count = graph->value_count,
      .name_count = graph->names.count,
  };
}

void oar_graph_roll_back(oar_graph *graph, oar_graph_savepoint savepoint) {
  graph->ops.count = savepoint.op_count;
  graph->value_count = savepoint.value_count;
  while (graph->names.count > savepoint.name_count) {
    const oar_name_binding *binding = &graph->names.items[--graph->names.count];
    oar_hash_table_put(&graph->arena, &graph->values_by_name, binding->name, NULL);
    if (binding->value->name == binding->name) binding->value->name = NULL;
  }
}

// ---- Liveness and use counts ----

// One sweep from the last op to the first is enough, because the ops are in topological order.
static void mark_live(const oar_graph *graph, bool effects_are_roots, bool *needed, bool *live) {
  for (size_t index = graph->ops.count; index-- > 0;) {
    const oar_op *op = graph->ops.items[index];
    if (effects_are_roots && !op->output_count) live[index] = true;
    for (size_t i = 0; i < op->output_count; i++) {
      if (needed[op->outputs[i]->id]) live[index] = true;
    }
    if (!live[index]) continue;
    for (size_t i = 0; i < op->input_count; i++) {
      if (op->inputs[i]) needed[op->inputs[i]->id] = true;
    }
  }
}

void oar_graph_mark_live(const oar_graph *graph, bool *needed, bool *live) {
  mark_live(graph, false, needed, live);
}

void oar_graph_mark_live_in_step(const oar_graph *graph, bool *needed, bool *live) {
  OAR_EACH (result, graph->results) needed[(*result)->id] = true;
  mark_live(graph, true, needed, live);
}

size_t *oar_count_uses(const oar_graph *graph, oar_arena *arena) {
  size_t *counts = OAR_NEW(arena, size_t, graph->value_count);
  if (!counts) return NULL;
  OAR_EACH (result, graph->results) counts[(*result)->id]++;
  OAR_EACH (op, graph->ops) {
    for (size_t i = 0; i < (*op)->input_count; i++) {
      if ((*op)->inputs[i]) counts[(*op)->inputs[i]->id]++;
    }
  }
  return counts;
}

// ---- Source info in messages ----

oar_error *oar_error_at(oar_error *error, const oar_source_info *source_info) {
  if (!source_info) return error;
  if (source_info->type && source_info->name) {
    error = oar_error_prefix(error, "%s \"%s\"", source_info->type, source_info->name);
  } else if (source_info->type) {
    error = oar_error_prefix(error, "%s", source_info->type);
  }
  if (!source_info->file) return error;
  if (!source_info->line) return oar_error_prefix(error, "%s", source_info->file);
  return oar_error_prefix(error, "%s:%d", source_info->file, source_info->line);
}

oar_phrase oar_source_location(const oar_source_info *source_info) {
  if (source_info->file && source_info->line) {
    const char *slash = strrchr(source_info->file, '/');
    return oar_phrasef("%s:%d", slash ? slash + 1 : source_info->file, source_info->line);
  }
  return oar_phrasef("%s \"%s\"", source_info->type, source_info->name ? source_info->name : "");
}

// ---- Values ----

oar_phrase oar_value_shape_phrase(const oar_value *value) {
  return oar_sizes_phrase(&value->graph->sizes, value->type.shape, value->type.rank);
}

const char *oar_value_name(const oar_value *value) { return value->name; }

oar_dtype oar_value_dtype(const oar_value *value) { return value->type.dtype; }

int oar_value_rank(const oar_value *value) { return value->type.rank; }

// Returns the size along an axis, which may count from the end, or -1 if there is no such axis.
static oar_size size_along(const oar_value *value, int axis) {
  int rank = value->type.rank;
  if (axis < -rank || axis >= rank) return -1;
  return value->type.shape[axis < 0 ? axis + rank : axis];
}

int64_t oar_value_size(const oar_value *value, int axis) {
  // Symbols are large negative numbers, and the public API reports every one as -1.
  return oar_max(size_along(value, axis), -1);
}

const char *oar_value_size_name(const oar_value *value, int axis) {
  oar_size size = size_along(value, axis);
  return oar_is_symbol(size) ? oar_symbol_text(&value->graph->sizes, size) : NULL;
}
