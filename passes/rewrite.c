#include "passes/rewrite.h"

#include "ops/view.h"

static void choose_results(const oar_graph *graph, bool *needed, bool *live, void *context) {
  (void)context;
  OAR_EACH (result, graph->results) needed[(*result)->id] = true;
  OAR_EACH (op, graph->ops) live[(*op)->index] = oar_is_effect(*op);
}

void oar_choose_all(const oar_graph *graph, bool *needed, bool *live, void *context) {
  (void)context;
  memset(needed, true, graph->value_count);
  memset(live, true, graph->ops.count);
}

void oar_choose_nothing(const oar_graph *graph, bool *needed, bool *live, void *context) {
  (void)graph, (void)needed, (void)live, (void)context;
}

void oar_copy_op(oar_builder *b, const oar_op *op, oar_value **images) {
  b->scope = (oar_scope){.origin = op->origin, .depth = 1, .site = op->site};
  if (op->def->kind == OAR_KIND_INPUT) {
    oar_emit_input(b, op->name, &op->outputs[0]->type);
  } else if (op->def->kind == OAR_KIND_STATE) {
    oar_emit_state(b, op->state);
  } else {
    oar_op *copy = oar_op_redraft(b, op, op->inputs);
    for (size_t i = 0; copy && i < op->input_count; i++) {
      if (op->inputs[i]) copy->inputs[i] = images[op->inputs[i]->id];
    }
    oar_op_add(b, copy);
  }
  for (size_t i = 0; i < op->output_count; i++) {
    images[op->outputs[i]->id] = oar_builder_output(b, i);
  }
}

static void copy_graph(oar_builder *b, const oar_graph *graph, const oar_rewriter *rewriter,
                       oar_arena *scratch) {
  bool *needed = OAR_NEW(scratch, bool, graph->value_count);
  bool *live = OAR_NEW(scratch, bool, graph->ops.count);
  oar_value **images = OAR_NEW(scratch, oar_value *, graph->value_count);
  if (!needed || !live || !images) {
    oar_fail_with(b, oar_out_of_memory());
    return;
  }
  (rewriter->choose ? rewriter->choose : choose_results)(graph, needed, live, rewriter->context);
  oar_graph_mark_live(graph, needed, live);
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
  b->scope = (oar_scope){.depth = 1};
  if (rewriter->finish && oar_builder_ok(b)) rewriter->finish(b, rewriter->context);
}

oar_error *oar_rewrite(const oar_graph *graph, const oar_rewriter *rewriter, oar_arena *lasting,
                       oar_graph **result) {
  oar_builder b = {.graph = oar_graph_derive(graph, lasting),
                   .intercept = rewriter->rule,
                   .intercept_context = rewriter->context,
                   .intercepts_within = rewriter->enters};
  if (!b.graph) return oar_out_of_memory();
  oar_arena scratch = {0};
  copy_graph(&b, graph, rewriter, &scratch);
  oar_arena_free(&scratch);
  oar_error *error = oar_builder_take_error(&b);
  if (error) oar_graph_free(b.graph);
  *result = error ? NULL : b.graph;
  return error;
}

oar_error *oar_rewrite_program(const oar_program *program, const oar_rewriter *steps, size_t count,
                               oar_program **result) {
  oar_program *copy;
  OAR_TRY(oar_program_derive(program, &copy));
  OAR_EACH (item, program->minimizations) OAR_PUSH(&copy->lasting, copy->minimizations, *item);
  oar_graph *graph = NULL;
  oar_error *error = NULL;
  for (size_t i = 0; i < count && !error; i++) {
    oar_graph *next = NULL;
    error = oar_rewrite(graph ? graph : program->graph, &steps[i], &copy->lasting, &next);
    oar_graph_free(graph);
    graph = next;
  }
  if (!error) error = oar_program_adopt(copy, graph);
  if (error) oar_program_free(copy);
  *result = error ? NULL : copy;
  return error;
}

oar_error *oar_prune_pass(const oar_graph *graph, const oar_pass_context *context,
                          oar_graph **result) {
  return oar_rewrite(graph, &(oar_rewriter){0}, context->lasting, result);
}

oar_value *oar_emit_like(oar_builder *b, const oar_op *op, oar_value *const *inputs) {
  oar_op_add(b, oar_op_redraft(b, op, inputs));
  return oar_builder_output(b, 0);
}

oar_value *oar_reshape_to(oar_builder *b, oar_value *x, int rank, const int64_t *shape) {
  oar_value like = {.type = {.rank = rank}};
  for (int axis = 0; axis < rank; axis++) like.type.shape[axis] = shape[axis];
  return oar_reshape_like(b, x, &like);
}

oar_value *oar_cast_under_views(oar_builder *b, oar_value *x, oar_dtype dtype) {
  // A slice may be a small part of its tensor.
  if (!oar_is_view(x->op) || x->op->def->kind == OAR_KIND_SLICE) return oar_cast(b, x, dtype);
  oar_value *inputs[OAR_MAX_PORTS] = {oar_cast_under_views(b, x->op->inputs[0], dtype)};
  return oar_emit_like(b, x->op, inputs);
}

oar_value *oar_slice_along(oar_builder *b, oar_value *x, int axis, int64_t start, int64_t end) {
  return OAR_EMIT(
      b, "slice", OAR_INPUTS(x),
      OAR_ATTRIBUTES(OAR_INT("starts", start), OAR_INT("ends", end), OAR_INT("axes", axis)));
}

bool oar_is_uniform_constant(const oar_value *value, double *number) {
  while (oar_is_view(value->op)) value = value->op->inputs[0];
  const void *data = oar_known_data(value);
  if (!data || oar_element_count(&value->type) != 1) return false;
  *number = oar_load_float(value->type.dtype, data, 0);
  return true;
}
