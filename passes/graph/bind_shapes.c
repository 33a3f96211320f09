// Checks a call's feeds against the inputs, and gives the open sizes the feeds' numbers. The
// shape rules that they reach then run again. A size that no feed decides stays open.
#include <inttypes.h>

#include "base/suggest.h"
#include "framework/ir/name_log.h"
#include "passes/graph/rewrite.h"

typedef struct {
  oar_size symbol;
  int64_t number;
  const char *input;  // That decided it.
} binding;

typedef struct {
  oar_arena arena;
  OAR_LIST(binding) bindings;
} binder;

static const binding *binding_of(const binder *self, oar_size symbol) {
  OAR_EACH (item, self->bindings) {
    if (item->symbol == symbol) return item;
  }
  return NULL;
}

static const oar_value *input_named(const oar_graph *graph, const char *name) {
  const oar_value *value = oar_hash_table_get(&graph->values_by_name, name);
  bool is_input = value && value->op->def->kind == OAR_KIND_INPUT;
  return is_input && strcmp(value->op->name, name) == 0 ? value : NULL;
}

int oar_batch_axis(const oar_graph *complete, const char *name) {
  const oar_value *input = input_named(complete, name);
  if (!input) return -1;
  int found = -1;
  for (int axis = 0; axis < input->type.rank; axis++) {
    const char *size = oar_value_size_name(input, axis);
    if (!size || strcmp(size, "batch") != 0) continue;
    if (found >= 0) return -1;
    found = axis;
  }
  return found;
}

int64_t oar_fed_batch(const oar_graph *complete, const oar_call *call) {
  for (size_t i = 0; i < call->feed_count; i++) {
    const oar_feed *feed = &call->feeds[i];
    int axis = oar_batch_axis(complete, feed->name);
    if (axis >= 0 && axis < feed->rank && feed->shape) return oar_max(feed->shape[axis], 0);
  }
  return 0;
}

static oar_error *no_such_input(const oar_graph *graph, const char *name) {
  OAR_TRY(oar_check_name_not_logged(graph, name));
  oar_suggestion suggestion = {name};
  OAR_EACH (op, graph->ops) {
    if ((*op)->def->kind == OAR_KIND_INPUT) oar_suggestion_consider(&suggestion, (*op)->name);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "no input is named \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

static oar_error *bind_feed(binder *self, const oar_value *input, const oar_feed *feed) {
  oar_type fed;
  OAR_TRY(oar_type_of_feed(feed, &fed));
  if (fed.dtype != input->type.dtype) {
    return oar_errorf(OAR_ERROR_DATA, "takes %s, but was fed %s", oar_dtype_name(input->type.dtype),
                      oar_dtype_name(fed.dtype));
  }
  if (!oar_shapes_may_match(&fed, &input->type)) {
    return oar_errorf(OAR_ERROR_DATA, "takes shape %s, but was fed %s",
                      oar_value_shape_phrase(input).text,
                      oar_shape_phrase(fed.shape, fed.rank).text);
  }
  for (int axis = 0; axis < fed.rank; axis++) {
    binding here = {input->type.shape[axis], fed.shape[axis], feed->name};
    if (!oar_is_symbol(here.symbol)) continue;
    const binding *earlier = binding_of(self, here.symbol);
    if (!earlier && !OAR_PUSH(&self->arena, self->bindings, here)) return oar_out_of_memory();
    if (!earlier || earlier->number == here.number) continue;
    return oar_errorf(OAR_ERROR_DATA, "was fed %s, but %s is %" PRId64 " in \"%s\"",
                      oar_shape_phrase(fed.shape, fed.rank).text,
                      oar_symbol_text(&input->graph->sizes, here.symbol), earlier->number,
                      earlier->input);
  }
  return NULL;
}

static oar_error *bind_feeds(binder *self, const oar_graph *complete, const oar_call *call) {
  for (size_t i = 0; i < call->feed_count; i++) {
    const oar_feed *feed = &call->feeds[i];
    const oar_value *input = input_named(complete, feed->name);
    if (!input) return no_such_input(complete, feed->name);
    for (size_t j = 0; j < i; j++) {
      if (strcmp(call->feeds[j].name, feed->name) != 0) continue;
      return oar_errorf(OAR_ERROR_ARGUMENT, "input \"%s\" is fed twice", feed->name);
    }
    OAR_TRY(oar_error_prefix(bind_feed(self, input, feed), "input \"%s\"", feed->name));
  }
  return NULL;
}

static bool bind_input(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  if (op->def->kind != OAR_KIND_INPUT) return false;
  oar_type type = op->outputs[0]->type;
  for (int axis = 0; axis < type.rank; axis++) {
    const binding *bound = binding_of(context, type.shape[axis]);
    if (bound) type.shape[axis] = bound->number;
  }
  if (oar_same_shape(&type, &op->outputs[0]->type)) return false;
  if (!oar_type_fits(&type)) oar_fail(b, "the shape is too large");
  outputs[0] = oar_emit_input(b, op->name, &type);
  return true;
}

oar_error *oar_bind_shapes_pass(oar_graph **graph, const oar_pass_context *context) {
  binder self = {0};
  const oar_rewriter rewriter = {.mark_roots = oar_keep_all, .rule = bind_input, .context = &self};
  oar_error *error = bind_feeds(&self, context->complete, context->call);
  if (!error) error = oar_rewrite(*graph, &rewriter);
  oar_arena_free(&self.arena);
  return error;
}
