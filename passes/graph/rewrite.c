// The rewrite driver: liveness marking, and then one sweep over the live ops in order, either into
// a new graph or in place.
#include "passes/graph/rewrite.h"

#include <string.h>

#include "ops/primitive/loop.h"

void oar_keep_all(const oar_graph *graph, bool *needed, bool *live, void *context) {
  (void)context;
  memset(needed, true, graph->value_count);
  memset(live, true, graph->ops.count);
}

void oar_keep_nothing(const oar_graph *graph, bool *needed, bool *live, void *context) {
  (void)graph, (void)needed, (void)live, (void)context;
}

void oar_keep_named(const oar_graph *graph, bool *needed, bool *live, void *context) {
  (void)live, (void)context;
  OAR_EACH (binding, graph->names) needed[binding->value->id] = true;
}

// Returns a flag for each op, by index, that says whether the rewrite keeps it. Fails the builder
// and returns NULL if memory ran out.
static const bool *find_live_ops(oar_builder *b, const oar_graph *graph,
                                 const oar_rewriter *rewriter, oar_arena *scratch) {
  bool *needed = OAR_NEW(scratch, bool, graph->value_count);
  bool *live = OAR_NEW(scratch, bool, graph->ops.count);
  if (scratch->failed) return oar_fail_with(b, oar_out_of_memory());
  if (rewriter->mark_roots) {
    rewriter->mark_roots(graph, needed, live, rewriter->context);
    oar_graph_mark_live(graph, needed, live);
  } else {
    oar_graph_mark_live_in_step(graph, needed, live);
  }
  return live;
}

static oar_builder builder_for(oar_graph *graph, const oar_rewriter *rewriter) {
  return (oar_builder){
      .graph = graph,
      .intercept = rewriter->rule,
      .intercept_context = rewriter->context,
      .intercepts_within = rewriter->enters_blocks ? rewriter->enters_blocks : oar_is_loop};
}

// Returns the scope in which to rebuild `op`. Whatever replaces the op inherits its source info and
// its random stream. A depth of 1 says that a rule is building, and not the user.
static oar_scope scope_of(const oar_op *op) {
  return (oar_scope){
      .source_info = op->source_info, .depth = 1, .random_stream = op->random_stream};
}

// Runs the rewriter's `finish`, and returns the first error of the whole rewrite.
static oar_error *finish_rewrite(oar_builder *b, const oar_rewriter *rewriter) {
  b->scope = (oar_scope){.depth = 1};
  if (rewriter->finish && oar_builder_ok(b)) rewriter->finish(b, rewriter->context);
  return oar_builder_take_error(b);
}

// ---- Rewriting into a new graph ----

void oar_copy_op(oar_builder *b, const oar_op *op, oar_value **value_map) {
  b->scope = scope_of(op);
  if (op->def->kind == OAR_KIND_INPUT) {
    oar_emit_input(b, op->name, &op->outputs[0]->type);
  } else if (op->def->kind == OAR_KIND_STATE) {
    oar_emit_state(b, op->state);
  } else {
    oar_op *copy = oar_pending_copy(b, op, op->inputs);
    for (size_t i = 0; copy && i < op->input_count; i++) {
      if (op->inputs[i]) copy->inputs[i] = value_map[op->inputs[i]->id];
    }
    oar_op_add_copy(b, copy, op);
  }
  for (size_t i = 0; i < op->output_count; i++) {
    value_map[op->outputs[i]->id] = oar_builder_output(b, i);
  }
}

void oar_copy_names_and_results(oar_graph *to, const oar_graph *graph,
                                oar_value *const *value_map) {
  OAR_EACH (binding, graph->names) {
    oar_value *copy = value_map[binding->value->id];
    if (copy) oar_graph_name(to, binding->name, copy);
  }
  OAR_EACH (result, graph->results) {
    oar_value *copy = value_map[(*result)->id];
    if (copy) OAR_PUSH(&to->arena, to->results, copy);
  }
}

// Copies the live ops of `graph`, and the names and results of their values.
static void copy_graph(oar_builder *b, const oar_graph *graph, const oar_rewriter *rewriter,
                       oar_arena *scratch) {
  oar_value **value_map = OAR_NEW(scratch, oar_value *, graph->value_count);
  const bool *live = find_live_ops(b, graph, rewriter, scratch);
  if (!live) return;
  OAR_EACH (op, graph->ops) {
    if (live[(*op)->index]) oar_copy_op(b, *op, value_map);
    if (!oar_builder_ok(b)) return;
  }
  oar_copy_names_and_results(b->graph, graph, value_map);
}

oar_error *oar_rewrite_copy(const oar_graph *graph, const oar_rewriter *rewriter,
                            oar_arena *persistent, oar_graph **result) {
  oar_builder b = builder_for(oar_graph_derive(graph, persistent), rewriter);
  if (!b.graph) return oar_out_of_memory();
  oar_arena scratch = {0};
  copy_graph(&b, graph, rewriter, &scratch);
  oar_arena_free(&scratch);
  oar_error *error = finish_rewrite(&b, rewriter);
  if (error) oar_graph_free(b.graph);
  *result = error ? NULL : b.graph;
  return error;
}

oar_error *oar_rewrite_and_replace(oar_graph **graph, const oar_rewriter *rewriter) {
  oar_graph *copy = NULL;
  OAR_TRY(oar_rewrite_copy(*graph, rewriter, (*graph)->persistent, &copy));
  oar_graph_free(*graph);
  *graph = copy;
  return NULL;
}

// ---- Rewriting in place ----
//
// The graph's list of ops is emptied, and the live ops are appended to it again. A value whose op
// does not come back points to its `replacement`, which its readers then take as their input.
// The body of a loop is rewritten in the same way, while the loop traces it again.

static void reappend_op(oar_builder *b, oar_op *op);

static oar_value *latest(oar_value *value) {
  return value->replacement ? value->replacement : value;
}

// An oar_block_builder that uses the old body up: its ops themselves go back into the graph.
static void reappend_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  const oar_subgraph *body = user;
  for (size_t i = 0; i < count; i++) body->arguments.items[i]->replacement = arguments[i];
  size_t first_new_id = b->graph->value_count;
  OAR_EACH (item, body->ops) {
    oar_op *op = *item;
    reappend_op(b, op);
    if (!oar_builder_ok(b)) return;
    // A value's name, which listings show, goes to its replacement unless that is an outer value.
    for (size_t i = 0; i < op->output_count; i++) {
      oar_value *value = op->outputs[i]->replacement;
      if (value && !value->name && value->id >= first_new_id) value->name = op->outputs[i]->name;
    }
  }
  OAR_EACH (result, body->results) oar_output(b, latest(*result));
}

// Puts `op` back in the graph, unless the rule replaces it. The op is checked and inferred anew
// only if that could change its types, or if it has blocks, which must be traced again. A loop
// whose body the rule does not enter keeps that body.
static void reappend_op(oar_builder *b, oar_op *op) {
  bool must_rebuild = op->def->trace_blocks != NULL;
  if (oar_is_loop(op)) must_rebuild = b->intercept && b->intercepts_within(op);
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input || !input->replacement) continue;
    if (!oar_infer_alike(input, input->replacement)) must_rebuild = true;
    op->inputs[i] = input->replacement;
  }
  if (must_rebuild && oar_is_loop(op)) {
    ((oar_subgraph *)oar_loop_body(op))->block.build = reappend_body;
  }
  b->scope = scope_of(op);
  oar_value *const *outputs =
      must_rebuild ? oar_op_add(b, oar_pending_copy(b, op, op->inputs)) : oar_op_append(b, op);
  for (size_t i = 0; outputs && i < op->output_count; i++) {
    if (outputs[i] != op->outputs[i]) op->outputs[i]->replacement = outputs[i];
  }
}

// Returns what stands for `value` after the rewrite, or NULL if the value was dead.
static oar_value *value_after_rewrite(const oar_graph *graph, oar_value *value) {
  if (value->replacement) return value->replacement;
  return oar_graph_contains(graph, value) ? value : NULL;
}

// Rebinds each name to its value's replacement, and drops the names of dead values. A value that
// ends up with several names takes the first as its primary name.
static void remap_names(oar_graph *graph) {
  size_t kept = 0;
  OAR_EACH (binding, graph->names) {
    oar_value *value = value_after_rewrite(graph, binding->value);
    if (value != binding->value) {
      oar_hash_table_put(&graph->arena, &graph->values_by_name, binding->name, value);
    }
    if (!value) continue;
    if (!value->name) value->name = binding->name;
    graph->names.items[kept++] = (oar_name_binding){.name = binding->name, .value = value};
  }
  graph->names.count = kept;
}

static void remap_results(oar_graph *graph) {
  size_t kept = 0;
  OAR_EACH (result, graph->results) {
    oar_value *value = value_after_rewrite(graph, *result);
    if (value) graph->results.items[kept++] = value;
  }
  graph->results.count = kept;
}

oar_error *oar_rewrite(oar_graph *graph, const oar_rewriter *rewriter) {
  oar_builder b = builder_for(graph, rewriter);
  oar_arena scratch = {0};
  size_t op_count = graph->ops.count;
  oar_op **ops = oar_arena_copy(&scratch, graph->ops.items, op_count, sizeof(oar_op *));
  const bool *live = find_live_ops(&b, graph, rewriter, &scratch);

  graph->ops.count = 0;
  graph->value_count = 0;
  OAR_EACH (binding, graph->names) binding->value->name = NULL;
  for (size_t i = 0; live && i < op_count && oar_builder_ok(&b); i++) {
    if (live[i]) reappend_op(&b, ops[i]);
  }
  oar_arena_free(&scratch);

  remap_names(graph);
  remap_results(graph);
  return finish_rewrite(&b, rewriter);
}
