// Backpropagation through time. The reverse loop's body is built in three steps: copy the forward
// body, append its backward pass, and make every reader of a forward value read that value's
// residual instead. The forward ops then die, except those that have no residual, which are thereby
// recomputed.
//
// The reverse loop carries the gradients of the carried values and the running sums of the
// invariants' gradients. It stacks the gradients of the scanned rows.
//
// The last iteration may need other gradients than the rest, as when nothing reads the final value
// of a carry. It is then peeled: it gets a reverse loop of its own, so that a NaN in the values
// that it computes in vain reaches no gradient. See loop_range.h.
#include "ops/primitive/loop_gradient.h"

#include "framework/autodiff/backward.h"
#include "framework/ir/emit.h"
#include "framework/ir/widening.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/loop_activity.h"
#include "ops/primitive/loop_range.h"
#include "ops/primitive/loop_residuals.h"
#include "ops/primitive/shorthands.h"

// Carried values that take turns, as in a swap, would have every iteration peeled.
enum { MAX_PEELED_ITERATIONS = 4 };

// ---- The gradient of a range of iterations ----

typedef struct {
  const oar_op *op;  // The forward loop, with its residuals.
  oar_loop loop;
  const oar_subgraph *body;
  oar_loop_range range;
  // For each output, NULL where there is none. That of a carried value is for the end of the range.
  oar_value **output_grads;
  const bool *is_varied, *is_useful;  // See loop_activity.h.

  // By forward argument, from the ranges so far: the sum of an invariant's gradient, or the rows of
  // a scanned tensor's. For a carried value, it is what has passed through ranges that did not run.
  oar_value **totals;
} loop_gradient;

static bool has_gradient(const loop_gradient *g, size_t argument) {
  size_t id = g->body->arguments.items[argument]->id;
  return g->is_varied[id] && g->is_useful[id];
}

// Whether the reverse loop carries a gradient for a carried value. It does even if the body ignores
// the value, since a loop that runs no iteration passes the final gradient straight through.
static bool carries_gradient(const loop_gradient *g, size_t carried) {
  const oar_value *argument = g->body->arguments.items[carried];
  return g->is_varied[argument->id] && (g->is_useful[argument->id] || g->output_grads[carried]);
}

// ---- The reverse loop's body ----

// The gradient of an operand that is neither carried nor scanned is summed in a carried value.
static size_t first_invariant(const loop_gradient *g) {
  return g->loop.carried.count + g->loop.scanned.count;
}

// The arguments of the reverse loop's body, in their order.
typedef struct {
  oar_value **result_grads;  // By forward result. The carried ones come first among the arguments.
  oar_value **sums;          // By forward argument: an invariant's gradient so far.
  oar_value *const *rows;    // The forward loop's scanned rows.
  oar_value *const *residuals;  // A row of each of its stacked outputs.
} reverse_arguments;

static reverse_arguments sort_arguments(oar_builder *b, const loop_gradient *g,
                                        oar_value *const *next) {
  size_t carried = g->loop.carried.count;
  reverse_arguments sorted = {
      .result_grads = OAR_NEW(&b->graph->arena, oar_value *, g->op->output_count),
      .sums = OAR_NEW(&b->graph->arena, oar_value *, g->body->arguments.count)};
  if (!oar_builder_ok(b)) return sorted;
  for (size_t i = 0; i < carried; i++) {
    if (carries_gradient(g, i)) sorted.result_grads[i] = *next++;
  }
  for (size_t i = first_invariant(g); i < g->body->arguments.count; i++) {
    if (has_gradient(g, i)) sorted.sums[i] = *next++;
  }
  sorted.rows = next;
  sorted.residuals = sorted.rows + g->loop.scanned.count;
  next = sorted.residuals + (g->op->output_count - carried);
  for (size_t i = carried; i < g->op->output_count; i++) {
    if (g->output_grads[i]) sorted.result_grads[i] = *next++;
  }
  return sorted;
}

// Returns what a carried argument was in the forward iteration.
static oar_value *restore_carried(oar_builder *b, const loop_gradient *g,
                                  oar_value *const *residuals, size_t index) {
  size_t carried = g->loop.carried.count;
  const oar_value *argument = g->body->arguments.items[index];
  for (size_t i = carried; i < g->op->output_count; i++) {
    const oar_value *result = g->body->results.items[i];
    if (result == argument) return residuals[i - carried];
    if (result->op->def->kind == OAR_KIND_RESHAPE && !result->op->def->no_gradient &&
        result->op->inputs[0] == argument) {
      return oar_reshape_like(b, residuals[i - carried], g->loop.carried.items[index]);
    }
  }
  return oar_fail(b, "a bug in Oarlock: a carried value has no residual");
}

// Returns the forward body's arguments. An identity gives each active one a gradient of its own,
// which `xs` asks for.
static oar_value **forward_arguments(oar_builder *b, const loop_gradient *g,
                                     const reverse_arguments *reverse, oar_value **xs) {
  size_t carried = g->loop.carried.count, count = g->body->arguments.count;
  oar_value **arguments =
      oar_arena_copy(&b->graph->arena, g->loop.carried.items, count, sizeof(oar_value *));
  for (size_t i = 0; i < count && oar_builder_ok(b); i++) {
    if (i < carried) {
      arguments[i] = restore_carried(b, g, reverse->residuals, i);
    } else if (i < first_invariant(g)) {
      arguments[i] = reverse->rows[i - carried];
    }
    if (has_gradient(g, i)) arguments[i] = xs[i] = oar_identity(b, arguments[i]);
  }
  return arguments;
}

// Makes the ops since `start` read residuals in place of the copies of the forward body's values.
static void read_residuals(oar_builder *b, const loop_gradient *g, oar_graph_savepoint start,
                           oar_value *const *copies, oar_value *const *residuals) {
  oar_graph *graph = b->graph;
  size_t first_id = start.value_count, carried = g->loop.carried.count;
  oar_value **stored = OAR_NEW(&graph->arena, oar_value *, graph->value_count - first_id);
  if (!oar_builder_ok(b)) return;
  for (size_t i = carried; i < g->op->output_count; i++) {
    const oar_value *copy = copies[g->body->results.items[i]->id];
    if (copy->id >= first_id && !copy->symbolic_data) {
      stored[copy->id - first_id] = residuals[i - carried];
    }
  }
  for (size_t index = start.op_count; index < graph->ops.count; index++) {
    oar_op *op = graph->ops.items[index];
    for (size_t i = 0; i < op->input_count; i++) {
      const oar_value *input = op->inputs[i];
      if (input && input->id >= first_id && stored[input->id - first_id]) {
        op->inputs[i] = stored[input->id - first_id];
      }
    }
  }
}

static void output_gradients(oar_builder *b, const loop_gradient *g,
                             const reverse_arguments *reverse, oar_value *const *grads) {
  size_t carried = g->loop.carried.count;
  for (size_t i = 0; i < carried; i++) {
    if (!carries_gradient(g, i)) continue;
    oar_output(b, grads[i] ? grads[i] : oar_full_like(b, reverse->result_grads[i], 0));
  }
  for (size_t i = first_invariant(g); i < g->body->arguments.count; i++) {
    oar_value *sum = reverse->sums[i];
    if (sum) oar_output(b, grads[i] ? oar_add(b, sum, oar_widened(b, grads[i])) : sum);
  }
  for (size_t i = carried; i < first_invariant(g); i++) {
    if (!has_gradient(g, i)) continue;
    oar_output(b, grads[i] ? grads[i] : oar_full_like(b, reverse->rows[i - carried], 0));
  }
}

static void build_reverse_body(oar_builder *b, oar_value *const *arguments, size_t count,
                               void *user) {
  (void)count;
  const loop_gradient *g = user;
  oar_arena *arena = &b->graph->arena;
  size_t argument_count = g->body->arguments.count, result_count = g->op->output_count;
  const reverse_arguments reverse = sort_arguments(b, g, arguments);
  oar_value **xs = OAR_NEW(arena, oar_value *, argument_count);
  oar_value **ys = OAR_NEW(arena, oar_value *, result_count);
  oar_value **seeds = OAR_NEW(arena, oar_value *, result_count);
  oar_value **grads = OAR_NEW(arena, oar_value *, argument_count);
  if (!oar_builder_ok(b)) return;

  oar_graph_savepoint start = oar_graph_take_savepoint(b->graph);
  oar_value **copies = oar_clone_block(b, g->body, forward_arguments(b, g, &reverse, xs), NULL);
  if (!copies) return;
  for (size_t i = 0; i < result_count; i++) {
    ys[i] = copies[g->body->results.items[i]->id];
    if (g->range.length > 1 || g->output_grads[i]) seeds[i] = reverse.result_grads[i];
  }
  oar_append_backward_since(b, start, (oar_value_span){.items = ys, .count = result_count}, seeds,
                            (oar_value_span){.items = xs, .count = argument_count}, grads);
  output_gradients(b, g, &reverse, grads);
  read_residuals(b, g, start, copies, reverse.residuals);
}

// ---- The reverse loop ----

static oar_value *const *emit_reverse_loop(oar_builder *b, loop_gradient *g) {
  oar_arena *arena = &b->graph->arena;
  size_t carried_count = g->loop.carried.count;
  oar_value *const *operands = g->loop.carried.items;
  oar_value_list carried = {0}, scanned = {0};
  for (size_t i = 0; i < carried_count; i++) {
    if (!carries_gradient(g, i)) continue;
    oar_value *last = g->output_grads[i];
    OAR_PUSH(arena, carried, last ? last : oar_full_like(b, operands[i], 0));
  }
  // A half type's gradient is summed in float32, and so is rounded only once.
  for (size_t i = first_invariant(g); i < g->body->arguments.count; i++) {
    if (!has_gradient(g, i)) continue;
    oar_value *sum = g->totals[i];
    OAR_PUSH(arena, carried, sum ? sum : oar_full_like(b, oar_widened(b, operands[i]), 0));
  }

  OAR_EACH (rows, g->loop.scanned) OAR_PUSH(arena, scanned, oar_rows_in_range(b, &g->range, *rows));
  for (size_t i = carried_count; i < g->op->output_count; i++) {
    OAR_PUSH(arena, scanned, g->range.outputs[i]);
  }
  for (size_t i = carried_count; i < g->op->output_count; i++) {
    oar_value *rows = g->output_grads[i];
    if (rows) OAR_PUSH(arena, scanned, oar_rows_in_range(b, &g->range, rows));
  }

  const oar_loop reverse = {.length = g->range.length,
                            .count = g->range.count,
                            .reverse = !g->loop.reverse,
                            .carried = oar_span_of(carried),
                            .scanned = oar_span_of(scanned)};
  return oar_emit_loop(b, &reverse, build_reverse_body, g);
}

static bool has_any_gradient(const loop_gradient *g) {
  for (size_t i = 0; i < g->body->arguments.count; i++) {
    if (i < g->loop.carried.count ? carries_gradient(g, i) : has_gradient(g, i)) return true;
  }
  return false;
}

// Joins the gradient of a range of a scanned tensor's rows to that of the later iterations.
// Either may be NULL, for zeros.
static oar_value *join_rows(oar_builder *b, const loop_gradient *g, oar_value *scanned,
                            oar_value *earlier, oar_value *later) {
  bool reverse = g->loop.reverse;
  int64_t start = reverse ? 0 : g->range.first_row + g->range.length;
  int64_t end = reverse ? g->range.first_row : g->loop.length;
  if (start == end || (!earlier && !later)) return earlier;
  if (!earlier) earlier = oar_full_like(b, oar_rows_in_range(b, &g->range, scanned), 0);
  if (!later) later = oar_full_like(b, oar_slice_range(b, scanned, 0, start, end), 0);
  return reverse ? oar_concat_pair(b, later, earlier, 0) : oar_concat_pair(b, earlier, later, 0);
}

// Either may be NULL, for zeros.
static oar_value *add_gradients(oar_builder *b, oar_value *x, oar_value *y) {
  if (x && y) return oar_add(b, x, y);
  return x ? x : y;
}

// Adds the range's gradients to the totals, and moves those of the carried values to its start.
static void differentiate_range(oar_builder *b, loop_gradient *g, oar_loop_range range,
                                const oar_loop_activity *activity) {
  g->range = range;
  g->is_varied = activity->is_varied;
  g->is_useful = range.length == 1 ? activity->is_useful_in_last : activity->is_useful;
  oar_value *const *next =
      oar_builder_ok(b) && has_any_gradient(g) ? emit_reverse_loop(b, g) : NULL;
  if (!oar_builder_ok(b)) return;
  bool always_runs = !range.count && range.length > 0;
  for (size_t i = 0; i < g->loop.carried.count; i++) {
    oar_value *gradient = next && carries_gradient(g, i) ? *next++ : NULL;
    g->output_grads[i] = has_gradient(g, i) ? gradient : NULL;
    // The rest is zeros unless the range was empty, and then so are the earlier ranges.
    if (!g->output_grads[i] && !always_runs)
      g->totals[i] = add_gradients(b, g->totals[i], gradient);
  }
  for (size_t i = first_invariant(g); i < g->body->arguments.count; i++) {
    if (next && has_gradient(g, i)) g->totals[i] = *next++;
  }
  for (size_t i = g->loop.carried.count; i < first_invariant(g); i++) {
    oar_value *rows = next && has_gradient(g, i) ? *next++ : NULL;
    g->totals[i] = join_rows(b, g, g->op->inputs[OAR_LOOP_OPERANDS + i], rows, g->totals[i]);
  }
}

// Where the data decide the count, joining the ranges' rows would take time for the loop's whole
// length. Only the loops of a gradient have such rows.
static bool can_peel(const loop_gradient *g, const oar_loop_range *range) {
  if (!range->count || range->length < 2) return range->length >= 2;
  for (size_t i = g->loop.carried.count; i < g->op->output_count; i++) {
    if (g->output_grads[i]) return false;
  }
  return !g->loop.scanned.count && !g->loop.reverse;
}

// Differentiates the peeled iterations, from the last one back, and then all the others.
static void differentiate_ranges(oar_builder *b, loop_gradient *g, const bool *stop_gradients) {
  oar_loop_range rest = oar_whole_range(b, g->op);
  for (int peeled = 0; oar_builder_ok(b); peeled++) {
    const oar_loop_activity activity =
        oar_analyse_activity(&b->graph->arena, g->op, stop_gradients, g->output_grads);
    if (!activity.last_iteration_differs || peeled == MAX_PEELED_ITERATIONS ||
        !can_peel(g, &rest)) {
      differentiate_range(b, g, rest, &activity);
      return;
    }
    differentiate_range(b, g, oar_peel_last_iteration(b, g->op, &rest), &activity);
  }
}

void oar_loop_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  if (!oar_loop_of(op).has_residuals) {
    oar_value *const *outputs = oar_emit_loop_with_residuals(b, op);
    if (!outputs) return;
    op = outputs[0]->op;
  }
  oar_arena *arena = &b->graph->arena;
  const oar_subgraph *body = oar_loop_body(op);
  loop_gradient g = {.op = op,
                     .loop = oar_loop_of(op),
                     .body = body,
                     .output_grads = OAR_NEW(arena, oar_value *, op->output_count),
                     .totals = OAR_NEW(arena, oar_value *, body->arguments.count)};
  if (!oar_builder_ok(b)) return;
  memcpy(g.output_grads, args->output_grads, args->output_count * sizeof(oar_value *));
  differentiate_ranges(b, &g, args->stop_gradients);
  for (size_t i = 0; i < body->arguments.count; i++) {
    oar_value *gradient = g.totals[i];
    if (i < g.loop.carried.count) gradient = add_gradients(b, gradient, g.output_grads[i]);
    input_grads[OAR_LOOP_OPERANDS + i] = oar_cast_like(b, gradient, body->arguments.items[i]);
  }
}
