#include "passes/graph/rewrite.h"

#include "framework/optimizers/frozen.h"
#include "ops/primitive/view.h"

void oar_keep_all(const oar_graph *graph, bool *needed, bool *live, void *context) {
  (void)context;
  memset(needed, true, graph->value_count);
  memset(live, true, graph->ops.count);
}

void oar_keep_nothing(const oar_graph *graph, bool *needed, bool *live, void *context) {
  (void)graph, (void)needed, (void)live, (void)context;
}

static oar_scope scope_of(const oar_op *op) {
  return (oar_scope){
      .source_info = op->source_info, .depth = 1, .random_stream = op->random_stream};
}

void oar_copy_op(oar_builder *b, const oar_op *op, oar_value **images) {
  b->scope = scope_of(op);
  if (op->def->kind == OAR_KIND_INPUT) {
    oar_emit_input(b, op->name, &op->outputs[0]->type);
  } else if (op->def->kind == OAR_KIND_STATE) {
    oar_emit_state(b, op->state);
  } else {
    oar_op *copy = oar_pending_copy(b, op, op->inputs);
    for (size_t i = 0; copy && i < op->input_count; i++) {
      if (op->inputs[i]) copy->inputs[i] = images[op->inputs[i]->id];
    }
    oar_op_add(b, copy);
  }
  for (size_t i = 0; i < op->output_count; i++) {
    images[op->outputs[i]->id] = oar_builder_output(b, i);
  }
}

// Which ops, by index, the rewriter keeps. NULL if memory ran out.
static const bool *find_live(oar_builder *b, const oar_graph *graph, const oar_rewriter *rewriter,
                             oar_arena *scratch) {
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
  return (oar_builder){.graph = graph,
                       .intercept = rewriter->rule,
                       .intercept_context = rewriter->context,
                       .intercepts_within = rewriter->enters_blocks};
}

static oar_error *finish(oar_builder *b, const oar_rewriter *rewriter) {
  b->scope = (oar_scope){.depth = 1};
  if (rewriter->finish && oar_builder_ok(b)) rewriter->finish(b, rewriter->context);
  return oar_builder_take_error(b);
}

// ---- Into a copy ----

static void copy_graph(oar_builder *b, const oar_graph *graph, const oar_rewriter *rewriter,
                       oar_arena *scratch) {
  oar_value **images = OAR_NEW(scratch, oar_value *, graph->value_count);
  const bool *live = find_live(b, graph, rewriter, scratch);
  if (!live) return;
  OAR_EACH (op, graph->ops) {
    if (live[(*op)->index]) oar_copy_op(b, *op, images);
    if (!oar_builder_ok(b)) return;
  }
  OAR_EACH (naming, graph->names) {
    oar_value *image = images[naming->value->id];
    if (image) oar_graph_name(b->graph, naming->name, image);
  }
  OAR_EACH (result, graph->results) {
    if (images[(*result)->id]) OAR_PUSH(&b->graph->arena, b->graph->results, images[(*result)->id]);
  }
}

oar_error *oar_rewrite_copy(const oar_graph *graph, const oar_rewriter *rewriter,
                            oar_arena *persistent, oar_graph **result) {
  oar_builder b = builder_for(oar_graph_derive(graph, persistent), rewriter);
  if (!b.graph) return oar_out_of_memory();
  oar_arena scratch = {0};
  copy_graph(&b, graph, rewriter, &scratch);
  oar_arena_free(&scratch);
  oar_error *error = finish(&b, rewriter);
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

// ---- In place ----

// Whether no shape rule can tell the two apart.
static bool are_alike(const oar_value *a, const oar_value *b) {
  return a->type.dtype == b->type.dtype && oar_same_shape(&a->type, &b->type) &&
         !a->symbolic_data && !b->symbolic_data && oar_known_data(a) == oar_known_data(b);
}

// An op is only built again if its inputs have become something else.
static void restore_op(oar_builder *b, oar_op *op) {
  bool is_stale = op->holds_blocks;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input || !input->replacement) continue;
    is_stale |= !are_alike(input, input->replacement);
    op->inputs[i] = input->replacement;
  }
  b->scope = scope_of(op);
  oar_value *const *outputs =
      is_stale ? oar_op_add(b, oar_pending_copy(b, op, op->inputs)) : oar_op_append(b, op);
  for (size_t i = 0; outputs && i < op->output_count; i++) {
    if (outputs[i] != op->outputs[i]) op->outputs[i]->replacement = outputs[i];
  }
}

// NULL for a value that was dropped.
static oar_value *heir_of(const oar_graph *graph, oar_value *value) {
  return value->replacement ? value->replacement : oar_graph_contains(graph, value) ? value : NULL;
}

static void pass_on_names_and_results(oar_graph *graph) {
  size_t count = 0;
  OAR_EACH (naming, graph->names) {
    oar_value *heir = heir_of(graph, naming->value);
    if (heir != naming->value) {
      oar_hash_table_put(&graph->arena, &graph->values_by_name, naming->name, heir);
    }
    if (heir && !heir->name) heir->name = naming->name;
    if (heir) graph->names.items[count++] = (oar_name_binding){naming->name, heir};
  }
  graph->names.count = count;
  count = 0;
  OAR_EACH (result, graph->results) {
    oar_value *heir = heir_of(graph, *result);
    if (heir) graph->results.items[count++] = heir;
  }
  graph->results.count = count;
}

oar_error *oar_rewrite(oar_graph *graph, const oar_rewriter *rewriter) {
  oar_builder b = builder_for(graph, rewriter);
  oar_arena scratch = {0};
  size_t count = graph->ops.count;
  oar_op **ops = oar_arena_copy(&scratch, graph->ops.items, count, sizeof(oar_op *));
  const bool *live = find_live(&b, graph, rewriter, &scratch);
  graph->ops.count = graph->value_count = 0;
  OAR_EACH (naming, graph->names) naming->value->name = NULL;
  for (size_t i = 0; live && i < count && oar_builder_ok(&b); i++) {
    if (live[i]) restore_op(&b, ops[i]);
  }
  oar_arena_free(&scratch);
  pass_on_names_and_results(graph);
  return finish(&b, rewriter);
}

oar_error *oar_rewrite_program(const oar_program *program, const oar_rewriter *steps, size_t count,
                               oar_program **result) {
  oar_program *copy;
  OAR_TRY(oar_program_derive(program, &copy));
  OAR_EACH (item, program->optimizers) OAR_PUSH(&copy->persistent, copy->optimizers, *item);
  oar_graph *graph = NULL;
  oar_error *error = oar_rewrite_copy(program->graph, steps, &copy->persistent, &graph);
  for (size_t i = 1; i < count && !error; i++) error = oar_rewrite(graph, &steps[i]);
  if (error) oar_graph_free(graph);
  if (!error) error = oar_program_set_graph(copy, graph);
  if (error) oar_program_free(copy);
  *result = error ? NULL : copy;
  return error;
}

oar_error *oar_dce_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){0});
}

oar_value *oar_reshape_to(oar_builder *b, oar_value *x, int rank, const int64_t *shape) {
  oar_value like = {.type = {.rank = rank}};
  for (int axis = 0; axis < rank; axis++) like.type.shape[axis] = shape[axis];
  return oar_reshape_like(b, x, &like);
}

oar_value *oar_cast_under_views(oar_builder *b, oar_value *x, oar_dtype dtype) {
  // A slice may be a small part of its tensor.
  if (!x->op->def->is_view || x->op->def->kind == OAR_KIND_SLICE) return oar_cast(b, x, dtype);
  oar_value *inputs[OAR_MAX_PORTS] = {oar_cast_under_views(b, x->op->inputs[0], dtype)};
  return oar_emit_like(b, x->op, inputs);
}

oar_value *oar_matmul_in_float32(oar_builder *b, const oar_op *op) {
  oar_value *x = oar_cast_under_views(b, op->inputs[0], OAR_FLOAT32);
  return oar_matmul(b, x, oar_cast_under_views(b, op->inputs[1], OAR_FLOAT32));
}

// The type that `x`, under its views, was cast from, or OAR_ANY_DTYPE.
static oar_dtype type_before_cast(const oar_value *x) {
  while (x->op->def->is_view) x = x->op->inputs[0];
  return x->op->def->kind == OAR_KIND_CAST ? x->op->inputs[0]->type.dtype : OAR_ANY_DTYPE;
}

static oar_value *without_cast(oar_builder *b, oar_value *x) {
  if (!x->op->def->is_view) return x->op->inputs[0];
  oar_value *inputs[OAR_MAX_PORTS] = {without_cast(b, x->op->inputs[0])};
  return oar_emit_like(b, x->op, inputs);
}

oar_value *oar_matmul_of_halves(oar_builder *b, oar_value *x, oar_value *y) {
  oar_dtype half = type_before_cast(x);
  if (x->type.dtype != OAR_FLOAT32 || !oar_is_half(half) || type_before_cast(y) != half)
    return NULL;
  x = without_cast(b, x);
  return OAR_EMIT(b, "widening_matmul", OAR_INPUTS(x, without_cast(b, y)));
}

oar_value *oar_resolve_is_training(oar_builder *b, const oar_op *op,
                                   const oar_pass_context *context) {
  bool trains = context->call->training && !oar_is_for_frozen_layer(context->complete, op);
  return oar_scalar(b, OAR_BOOL, trains);
}

oar_value *oar_slice_along(oar_builder *b, oar_value *x, int axis, int64_t start, int64_t end) {
  return OAR_EMIT(
      b, "slice", OAR_INPUTS(x),
      OAR_ATTRIBUTES(OAR_INT("starts", start), OAR_INT("ends", end), OAR_INT("axes", axis)));
}

bool oar_is_uniform_constant(const oar_value *value, double *number) {
  while (value->op->def->is_view) value = value->op->inputs[0];
  const void *data = oar_known_data(value);
  if (!data || oar_element_count(&value->type) != 1) return false;
  *number = oar_load_float(value->type.dtype, data, 0);
  return true;
}
