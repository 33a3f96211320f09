// Divides a loop's iterations into ranges, and builds the forward loop of each.
#include "ops/primitive/loop_range.h"

#include "framework/ir/emit.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/shorthands.h"

// A loop that stops early carries the number that marks its iterations.
static oar_value *iterations_taken(oar_builder *b, const oar_op *op) {
  OAR_EACH (part, oar_loop_body(op)->ops) {
    if (!oar_marks_iteration(*part)) continue;
    size_t counter = (*part)->inputs[0]->id;  // The varying arguments are a block's first values.
    return oar_sub(b, op->outputs[counter], oar_loop_of(op).carried.items[counter]);
  }
  return oar_fail(b, "a bug in Oarlock: a loop does not count its iterations");
}

oar_loop_range oar_whole_range(oar_builder *b, const oar_op *loop) {
  const oar_loop whole = oar_loop_of(loop);
  return (oar_loop_range){.length = whole.length,
                          .count = whole.stops_early ? iterations_taken(b, loop) : whole.count,
                          .outputs = loop->outputs};
}

oar_value *oar_rows_in_range(oar_builder *b, const oar_loop_range *range, oar_value *rows) {
  if (!rows) return NULL;
  if (range->position) {
    return OAR_EMIT(b, "gather", OAR_INPUTS(rows, oar_expand_dims(b, range->position, 0)));
  }
  if (range->length == rows->type.shape[0]) return rows;
  return oar_slice_range(b, rows, 0, range->first_row, range->first_row + range->length);
}

static void build_same_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  const oar_subgraph *body = user;
  oar_value **results = oar_inline_block(b, body, arguments);
  for (size_t i = 0; results && i < body->results.count; i++) oar_output(b, results[i]);
}

// Sets a range's outputs, from a forward loop that starts with the carried values `initial`.
static void emit_range(oar_builder *b, const oar_op *op, oar_value *const *initial,
                       oar_loop_range *range) {
  oar_arena *arena = &b->graph->arena;
  oar_loop loop = oar_loop_of(op);
  oar_value_list scanned = {0};
  OAR_EACH (rows, loop.scanned) OAR_PUSH(arena, scanned, oar_rows_in_range(b, range, *rows));
  loop.length = range->length;
  loop.count = range->count;
  loop.stops_early = false;
  loop.carried.items = initial;
  loop.scanned = oar_span_of(scanned);
  oar_value *const *own = oar_emit_loop(b, &loop, build_same_body, (void *)oar_loop_body(op));
  if (!own) return;

  oar_value **outputs = oar_arena_copy(arena, own, op->output_count, sizeof(oar_value *));
  for (size_t i = loop.carried.count; i < op->output_count && oar_builder_ok(b); i++) {
    oar_value *known = oar_rows_in_range(b, range, oar_stop_gradient(b, op->outputs[i]));
    outputs[i] = OAR_EMIT(b, "straight_through", OAR_INPUTS(own[i], known));
  }
  range->outputs = outputs;
}

oar_loop_range oar_peel_last_iteration(oar_builder *b, const oar_op *loop, oar_loop_range *rest) {
  oar_loop_range last = {.length = 1};
  if (rest->count) {
    last.count = oar_minimum(b, rest->count, oar_int64(b, 1));
    last.position = rest->count = oar_sub(b, rest->count, last.count);
  } else {
    rest->length--;
    last.first_row = oar_loop_of(loop).reverse ? rest->first_row++ : rest->length;
  }
  emit_range(b, loop, oar_loop_of(loop).carried.items, rest);
  if (oar_builder_ok(b)) emit_range(b, loop, rest->outputs, &last);
  return last;
}
