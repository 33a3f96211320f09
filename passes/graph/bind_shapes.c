// Shape specialization: checks the call's feeds against the inputs, and replaces each dynamic size,
// such as "batch", by the number that the feeds give it.
//
// Only the inputs are rewritten here. The builder then runs the shape rule of every op that a
// changed input reaches, which propagates the numbers and reports sizes that do not fit. A dynamic
// size that no feed decides stays dynamic.
#include <inttypes.h>
#include <string.h>

#include "base/suggest.h"
#include "framework/ir/name_log.h"
#include "ops/primitive/shape_inference.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

// The number that the feeds give one dynamic size.
typedef struct {
  oar_size symbol;
  int64_t number;
  const char *input_name;  // The first input whose feed gave the number, for messages.
} size_binding;

typedef struct {
  oar_arena arena;
  OAR_LIST(size_binding) bindings;
} binder;

static const size_binding *find_binding(const binder *self, oar_size symbol) {
  OAR_EACH (binding, self->bindings) {
    if (binding->symbol == symbol) return binding;
  }
  return NULL;
}

static oar_error *no_such_input(const oar_graph *graph, const char *name) {
  OAR_TRY(oar_check_name_not_logged(graph, name));
  oar_suggestion suggestion = {.name = name};
  OAR_EACH (op, graph->ops) {
    if ((*op)->def->kind == OAR_KIND_INPUT) oar_suggestion_consider(&suggestion, (*op)->name);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "no input is named \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

static oar_error *check_fed_type(const oar_value *input, const oar_type *fed) {
  if (fed->dtype != input->type.dtype) {
    return oar_errorf(OAR_ERROR_DATA, "takes %s, but was fed %s", oar_dtype_name(input->type.dtype),
                      oar_dtype_name(fed->dtype));
  }
  if (!oar_shapes_may_match(fed, &input->type)) {
    return oar_errorf(OAR_ERROR_DATA, "takes shape %s, but was fed %s",
                      oar_value_shape_phrase(input).text,
                      oar_shape_phrase(fed->shape, fed->rank).text);
  }
  return NULL;
}

// Binds the dynamic sizes of one input. Each must agree with what earlier feeds have bound.
static oar_error *bind_feed(binder *self, const oar_value *input, const oar_feed *feed) {
  oar_type fed;
  OAR_TRY(oar_type_of_feed(feed, &fed));
  OAR_TRY(check_fed_type(input, &fed));
  for (int axis = 0; axis < fed.rank; axis++) {
    const size_binding binding = {
        .symbol = input->type.shape[axis], .number = fed.shape[axis], .input_name = feed->name};
    if (!oar_is_symbol(binding.symbol)) continue;
    const size_binding *earlier = find_binding(self, binding.symbol);
    if (!earlier) {
      if (!OAR_PUSH(&self->arena, self->bindings, binding)) return oar_out_of_memory();
    } else if (earlier->number != binding.number) {
      return oar_errorf(OAR_ERROR_DATA, "was fed %s, but %s is %" PRId64 " in \"%s\"",
                        oar_shape_phrase(fed.shape, fed.rank).text,
                        oar_symbol_text(&input->graph->sizes, binding.symbol), earlier->number,
                        earlier->input_name);
    }
  }
  return NULL;
}

// Feeds are looked up in the complete graph, because a call may feed inputs that it does not need.
static oar_error *bind_feeds(binder *self, const oar_graph *complete, const oar_call *call) {
  for (size_t i = 0; i < call->feed_count; i++) {
    const oar_feed *feed = &call->feeds[i];
    const oar_value *input = oar_find_fed_input(complete, feed->name);
    if (!input) return no_such_input(complete, feed->name);
    for (size_t j = 0; j < i; j++) {
      if (strcmp(call->feeds[j].name, feed->name) == 0) {
        return oar_errorf(OAR_ERROR_ARGUMENT, "input \"%s\" is fed twice", feed->name);
      }
    }
    OAR_TRY(oar_error_prefix(bind_feed(self, input, feed), "input \"%s\"", feed->name));
  }
  return NULL;
}

static bool specialize_input(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  if (op->def->kind != OAR_KIND_INPUT) return false;
  const binder *self = context;
  oar_type type = op->outputs[0]->type;
  for (int axis = 0; axis < type.rank; axis++) {
    const size_binding *binding = find_binding(self, type.shape[axis]);
    if (binding) type.shape[axis] = binding->number;
  }
  if (oar_same_shape(&type, &op->outputs[0]->type)) return false;
  if (!oar_type_fits(&type)) oar_fail(b, "the shape is too large");
  outputs[0] = oar_emit_input(b, op->name, &type);
  return true;
}

oar_error *oar_bind_shapes_pass(oar_graph **graph, const oar_pass_context *context) {
  binder self = {0};
  // Unused ops stay too, since the extract_call pass has kept some for their shape rules alone.
  const oar_rewriter rewriter = {
      .mark_roots = oar_keep_all, .rule = specialize_input, .context = &self};
  oar_error *error = bind_feeds(&self, context->complete, context->call);
  if (!error) error = oar_rewrite(*graph, &rewriter);
  oar_arena_free(&self.arena);
  return error;
}
