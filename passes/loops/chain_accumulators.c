// Within a loop's body, lets an inner loop add its terms straight to an outer sum:
//
//     sum + loop(total = zeros: total + term)      becomes      loop(total = sum: total + term)
//
// That is how the gradient of a weight comes out of a branch or a `while` in another loop. The
// first form fills and adds a whole weight in each outer iteration, even if the inner loop does not
// run. In the second, the scheduler carries the sum in place through both loops.
//
// Only inner loops with a count are changed. They are branches and gradients, so a user's own sums
// keep their order. The pass edits the bodies in place, and leaves the additions dead.
#include "ops/primitive/loop.h"
#include "ops/primitive/map.h"
#include "passes/graph/constants.h"
#include "passes/loops/passes.h"

// What is known of one body.
typedef struct {
  const oar_subgraph *body;
  size_t *use_counts;       // By value id.
  const oar_op **readers;   // By value id: an op that reads the value.
  oar_value **merged_sums;  // By the id of a dead addition's result: the value to use instead.
  // By the index of an inner loop, and then by carried value: whether its body only adds to that.
  const bool **accumulators;
} scope;

// ---- Chaining ----

// If `total` is what one or more inner loops have summed from zeros, and nothing else reads it,
// this returns the first of those loops and sets `*carried` to the sum's place in it.
static oar_op *find_start(const scope *s, const oar_value *total, size_t *carried) {
  while (s->use_counts[total->id] == 1) {
    oar_op *op = oar_block_producer(s->body, total);
    if (!op || !oar_is_loop(op)) break;
    const oar_loop loop = oar_loop_of(op);
    *carried = total->id - op->outputs[0]->id;
    if (!loop.count || *carried >= loop.carried.count) break;
    if (!s->accumulators[op->index][*carried]) break;
    total = loop.carried.items[*carried];
    if (oar_is_zeros(total)) return op;
  }
  return NULL;
}

// Starts `total` from `sum` instead of zeros, if it can.
static bool chain(const scope *s, oar_value *sum, const oar_value *total) {
  size_t carried = 0;
  oar_op *start = oar_same_shape(&sum->type, &total->type) ? find_start(s, total, &carried) : NULL;
  const oar_op *producer = oar_block_producer(s->body, sum);
  if (!start || (producer && producer->index >= start->index)) return false;
  start->inputs[OAR_LOOP_OPERANDS + carried] = sum;
  s->readers[sum->id] = start;
  return true;
}

static void chain_operands(const scope *s, const oar_op *addition) {
  const oar_value *result = addition->outputs[0];
  for (size_t i = 0; i < 2; i++) {
    oar_value *total = addition->inputs[i];
    if (!chain(s, addition->inputs[1 - i], total)) continue;
    s->merged_sums[result->id] = total;
    s->use_counts[total->id] = s->use_counts[result->id];
    s->readers[total->id] = NULL;
    return;
  }
}

static void use_merged_sums(const scope *s, oar_value **values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (values[i] && s->merged_sums[values[i]->id]) values[i] = s->merged_sums[values[i]->id];
  }
}

// ---- Finding accumulators ----

// Returns the result of adding something to `sum`, if that is all that its reader does with it.
static const oar_value *next_sum(const scope *s, const oar_value *sum) {
  const oar_op *op = s->readers[sum->id];
  if (!op) return NULL;
  if (oar_is_map(op, OAR_MAP_add) ||
      (op->def->kind == OAR_KIND_SCATTER_ADD && op->inputs[0] == sum)) {
    return oar_same_shape(&sum->type, &op->outputs[0]->type) ? op->outputs[0] : NULL;
  }
  const oar_value_span carried = oar_is_loop(op) ? oar_loop_of(op).carried : (oar_value_span){0};
  for (size_t i = 0; i < carried.count; i++) {
    if (carried.items[i] == sum && s->accumulators[op->index][i]) return op->outputs[i];
  }
  return NULL;
}

static bool is_accumulator(const scope *s, size_t carried) {
  const oar_value *sum = s->body->arguments.items[carried];
  while (sum && s->use_counts[sum->id] == 1) {
    if (sum == s->body->results.items[carried]) return true;
    sum = next_sum(s, sum);
  }
  return false;
}

// ---- The pass ----

// Edits a loop's body, from the innermost loop outwards. Returns, for each of its carried values,
// whether that is an accumulator. Returns NULL if memory ran out.
static const bool *visit_loop(const oar_op *loop, oar_arena *arena) {
  const oar_subgraph *body = oar_loop_body(loop);
  const scope s = {.body = body,
                   .use_counts = oar_count_block_uses(body, arena),
                   .readers = OAR_NEW(arena, const oar_op *, body->value_count),
                   .merged_sums = OAR_NEW(arena, oar_value *, body->value_count),
                   .accumulators = OAR_NEW(arena, const bool *, body->ops.count)};
  for (size_t index = 0; index < body->ops.count && !arena->failed; index++) {
    const oar_op *op = body->ops.items[index];
    use_merged_sums(&s, op->inputs, op->input_count);
    for (size_t i = 0; i < op->input_count; i++) {
      if (op->inputs[i]) s.readers[op->inputs[i]->id] = op;
    }
    if (oar_is_loop(op)) s.accumulators[index] = visit_loop(op, arena);
    if (oar_is_map(op, OAR_MAP_add)) chain_operands(&s, op);
  }

  size_t carried = oar_loop_of(loop).carried.count;
  bool *accumulators = OAR_NEW(arena, bool, carried);
  if (arena->failed) return NULL;
  use_merged_sums(&s, body->results.items, body->results.count);
  for (size_t i = 0; i < carried; i++) accumulators[i] = is_accumulator(&s, i);
  return accumulators;
}

oar_error *oar_chain_accumulators_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  oar_arena arena = {0};
  OAR_EACH (op, (*graph)->ops) {
    if (oar_is_loop(*op)) visit_loop(*op, &arena);
  }
  oar_error *error = arena.failed ? oar_out_of_memory() : NULL;
  oar_arena_free(&arena);
  return error;
}
