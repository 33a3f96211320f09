// Threads the counters of iterations through a loop, as further carried values.
#include "passes/loops/number_iterations.h"

#include "framework/ir/emit.h"
#include "ops/primitive/loop_residuals.h"

// The VJP of a user's op may draw although the op does not.
static bool may_draw(const oar_op *op) {
  if (op->is_random || !op->output_count) return op->is_random;
  return op->outputs[0]->graph->registry->find_built_in(op->def->type) != op->def;
}

// The counter of a nested body, as two values of the outer one.
typedef struct {
  const oar_value *first;  // A `first_iteration`, which an inner loop carries.
  const oar_value *next;   // What that has become when the inner loop ends.
} nested_counter;

typedef struct {
  const oar_op *op;
  size_t carried;  // The loop's own carried values. Its counter and the nested ones follow them.
  OAR_LIST(nested_counter) nested;
} numbered_loop;

static bool is_listed(const numbered_loop *self, const oar_value *first) {
  OAR_EACH (counter, self->nested) {
    if (counter->first == first) return true;
  }
  return false;
}

// A gradient may repeat some of an inner loop's iterations, from the same start. Those do not
// count.
static void find_nested_counters(oar_builder *b, numbered_loop *self) {
  const oar_op_def *first_iteration = b->graph->registry->find_built_in("first_iteration");
  OAR_EACH (item, oar_loop_body(self->op)->ops) {
    const oar_op *inner = *item;
    if (!oar_is_loop(inner)) continue;
    const oar_value_span carried = oar_loop_of(inner).carried;
    for (size_t i = 0; i < carried.count; i++) {
      if (carried.items[i]->op->def != first_iteration || is_listed(self, carried.items[i]))
        continue;
      OAR_PUSH(&b->graph->arena, self->nested,
               (nested_counter){.first = carried.items[i], .next = inner->outputs[i]});
    }
  }
}

static void build_numbered_body(oar_builder *b, oar_value *const *arguments, size_t count,
                                void *user) {
  const numbered_loop *self = user;
  const oar_subgraph *body = oar_loop_body(self->op);
  oar_value *const *counters = arguments + self->carried;
  size_t end = self->carried + 1 + self->nested.count;
  oar_value_list own = {0};
  oar_append_values(b, &own, (oar_value_span){.items = arguments, .count = self->carried});
  oar_append_values(b, &own, (oar_value_span){.items = arguments + end, .count = count - end});
  oar_value **copies = OAR_NEW(&b->graph->arena, oar_value *, body->value_count);
  if (!oar_builder_ok(b)) return;
  for (size_t i = 0; i < self->nested.count; i++) {
    copies[self->nested.items[i].first->id] = counters[1 + i];
  }

  OAR_EMIT(b, "mark_iteration", OAR_INPUTS(counters[0]));
  if (!oar_clone_block(b, body, own.items, copies)) return;
  for (size_t i = 0; i < self->carried; i++) oar_output(b, copies[body->results.items[i]->id]);
  oar_output(b, oar_add(b, counters[0], oar_int64(b, 1)));
  OAR_EACH (counter, self->nested) oar_output(b, copies[counter->next->id]);
  for (size_t i = self->carried; i < body->results.count; i++) {
    oar_output(b, copies[body->results.items[i]->id]);
  }
}

// Adds a numbered copy of a loop. Its counters follow its own carried values.
static oar_value *const *emit_numbered_copy(oar_builder *b, const oar_op *op) {
  oar_loop loop = oar_loop_of(op);
  numbered_loop self = {.op = op, .carried = loop.carried.count};
  find_nested_counters(b, &self);
  oar_value_list carried = {0};
  oar_append_values(b, &carried, loop.carried);
  for (size_t i = 0; i < 1 + self.nested.count; i++) {
    OAR_PUSH(&b->graph->arena, carried, OAR_EMIT(b, "first_iteration"));
  }
  loop.carried = oar_span_of(carried);
  return oar_emit_loop(b, &loop, build_numbered_body, &self);
}

oar_value *const *oar_emit_numbered_loop(oar_builder *b, const oar_loop *loop,
                                         bool is_differentiated, oar_block_builder *build,
                                         void *user) {
  oar_value *const *results = oar_emit_loop(b, loop, build, user);
  if (!results) return NULL;
  const oar_op *op = results[0]->op;
  if (loop->stops_early || oar_is_or_holds(op, may_draw)) results = emit_numbered_copy(b, op);
  if (results && is_differentiated) results = oar_emit_loop_with_residuals(b, results[0]->op);

  oar_value **outputs = OAR_NEW(&b->graph->arena, oar_value *, op->output_count);
  if (!results || !outputs) return NULL;
  size_t carried = loop->carried.count;
  size_t counters = oar_loop_of(results[0]->op).carried.count - carried;
  for (size_t i = 0; i < op->output_count; i++)
    outputs[i] = results[i < carried ? i : i + counters];
  return outputs;
}
