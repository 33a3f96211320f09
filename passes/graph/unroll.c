// Turns control flow into straight-line code, which is then fused, split among replicas and given
// memory like any other.
//
// A loop becomes a copy of its body for each turn that it may take, and an `if` both its branches.
// Where the data decide the path, `where` picks the results of the one that is taken.
#include "framework/autodiff/backward.h"
#include "framework/ir/block.h"
#include "ops/primitive/reduction.h"
#include "passes/graph/instance.h"

enum { MOST_OPS = 1000000 };

// A block of the program as written. Its copies all count their runs here.
typedef struct oar_block_counter {
  oar_value *runs;  // An int64 scalar, or NULL for none yet.
  OAR_LIST(struct oar_block_counter *) inner;
} tally;

// The tally of the next block that `op` holds.
static tally *next_tally(oar_builder *b, const oar_op *op) {
  oar_arena *arena = &b->graph->arena;
  oar_unrolled_instance *outer = op->instance;
  if (!outer) return OAR_NEW(arena, tally, 1);
  tally *parent = outer->tally;
  if (outer->blocks_seen == parent->inner.count) {
    OAR_PUSH(arena, parent->inner, OAR_NEW(arena, tally, 1));
  }
  return oar_builder_ok(b) ? parent->inner.items[outer->blocks_seen++] : NULL;
}

static oar_value *taken_at(const oar_op *op) { return op->instance ? op->instance->taken : NULL; }

static bool is_repeated(const oar_op *op) { return op->instance && op->instance->repeats; }

// Either may be NULL, for true. As in C, nothing needs `y` unless `x` holds.
static oar_value *both(oar_builder *b, oar_value *x, oar_value *y) {
  return x && y ? oar_masked(b, x, y) : x ? x : y;
}

// Copies one of `op`'s blocks, which runs if `op` does and `condition`, unless NULL, holds.
static oar_value **visit(oar_builder *b, const oar_op *op, const char *name, tally *count,
                         oar_value *condition, oar_value *const *arguments) {
  if (b->graph->ops.count > MOST_OPS) {
    oar_fail(b, "unrolling gives over %d ops: a loop has too many turns", MOST_OPS);
  }
  oar_unrolled_instance *here = OAR_NEW(&b->graph->arena, oar_unrolled_instance, 1);
  if (!oar_builder_ok(b)) return NULL;
  *here = (oar_unrolled_instance){both(b, taken_at(op), condition), count->runs,
                                  is_repeated(op) || op->def->kind == OAR_KIND_VJP, count};
  // Even if nothing draws, so that the limit on ops is one on the turns of an empty loop too.
  oar_value *one = here->taken ? oar_cast(b, here->taken, OAR_INT64) : oar_int64(b, 1);
  count->runs = count->runs ? oar_add(b, count->runs, one) : one;
  b->scope.instance = here;
  oar_value **results = oar_inline_block(b, oar_block_attribute(op, name), arguments);
  b->scope.instance = op->instance;
  return results;
}

// ---- What gradients flow through ----

// A `vjp` puts an identity before whatever it differentiates for, so that is never a state.
static bool may_have_gradient(const oar_op *op, const oar_value *value) {
  return is_repeated(op) && oar_is_floating(value->type.dtype) && !value->op->state &&
         !oar_known_data(value);
}

static oar_value **copy_of(oar_builder *b, oar_value *const *values, size_t count) {
  return oar_arena_copy(&b->graph->arena, values, count, sizeof(oar_value *));
}

// The same values, whose gradients are 0 unless the condition holds, even if the block gives NaN.
static oar_value **gated(oar_builder *b, const oar_op *op, oar_value *condition,
                         oar_value *const *values, size_t count) {
  oar_value **gates = copy_of(b, values, count);
  for (size_t i = 0; condition && i < count && oar_builder_ok(b); i++) {
    if (!may_have_gradient(op, values[i])) continue;
    gates[i] = oar_where(b, condition, values[i], oar_stop_gradient(b, values[i]));
  }
  return gates;
}

// Returns this turn's operands, and leaves the next turn's. Those that stay the same are handed on
// through identities, so that their gradients add up turn by turn and not all at the end. Half
// types are handed on in float32, so that the sum is rounded once.
static oar_value **take_turn(oar_builder *b, const oar_op *op, oar_value **operands,
                             size_t varying) {
  oar_value **own = copy_of(b, operands, op->input_count);
  for (size_t i = varying; i < op->input_count && oar_builder_ok(b); i++) {
    if (!may_have_gradient(op, operands[i])) continue;
    oar_value *wide = oar_widened(b, operands[i]);
    own[i] = oar_cast(b, wide, op->inputs[i]->type.dtype);
    operands[i] = oar_identity(b, wide);
  }
  return own;
}

static void unroll_vjp(oar_builder *b, const oar_op *op, oar_value **outputs) {
  size_t given = (size_t)oar_int_attribute(op, "given");
  oar_graph_savepoint start = oar_graph_take_savepoint(b->graph);
  oar_value **seeds = copy_of(b, op->inputs, given);
  oar_value **xs = copy_of(b, op->inputs + given, op->input_count - given);
  if (!oar_builder_ok(b)) return;
  for (size_t i = 0; i < given; i++) {
    double number;  // The zeros of an unused result need not be added at every turn.
    if (oar_is_uniform_constant(seeds[i], &number) && number == 0) seeds[i] = NULL;
  }
  for (size_t i = 0; i < op->output_count; i++) xs[i] = oar_identity(b, xs[i]);
  oar_value **ys = visit(b, op, "body", next_tally(b, op), NULL, xs);
  oar_append_backward_since(b, start, (oar_value_span){ys, given}, seeds,
                            (oar_value_span){xs, op->output_count}, outputs);
  for (size_t i = 0; i < op->output_count; i++) {
    if (!outputs[i]) outputs[i] = oar_full_like(b, xs[i], 0);
  }
}

// ---- Branches and loops ----

static bool is_known(const oar_value *condition, bool truth) {
  const bool *known = condition ? oar_known_data(condition) : NULL;
  return known && *known == truth;
}

static void unroll_if(oar_builder *b, const oar_op *op, oar_value **outputs) {
  static const char *const names[] = {"then_branch", "else_branch"};
  oar_value *condition = op->inputs[0], **results[2] = {0};
  for (int i = 0; i < 2; i++) {
    tally *count = next_tally(b, op);
    if (is_known(condition, i)) continue;
    oar_value *taken = is_known(condition, !i) ? NULL : i ? oar_not(b, condition) : condition;
    results[i] = visit(b, op, names[i], count, taken,
                       gated(b, op, taken, op->inputs + 1, op->input_count - 1));
  }
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    if (results[0] && results[1]) {
      outputs[i] = oar_where(b, condition, results[0][i], results[1][i]);
    } else if (results[0] || results[1]) {
      outputs[i] = (results[0] ? results[0] : results[1])[i];
    }
  }
}

static void require_end(oar_builder *b, const oar_op *op, oar_value *goes_on) {
  oar_value *ended = goes_on ? oar_not(b, goes_on) : oar_scalar(b, OAR_BOOL, false);
  oar_value *checked = oar_check(b, oar_int64(b, oar_int_attribute(op, "max_iterations")), ended,
                                 "max_iterations", "is reached, and the condition still holds");
  OAR_EMIT(b, "keep", OAR_INPUTS(checked));
}

static void unroll_while(oar_builder *b, const oar_op *op, oar_value **outputs) {
  size_t carried = op->output_count;
  tally *tests = next_tally(b, op), *turns = next_tally(b, op);
  oar_value **operands = copy_of(b, op->inputs, op->input_count);
  oar_value *goes_on = NULL;  // For certain.
  for (int64_t turn = 0; oar_builder_ok(b); turn++) {
    oar_value **holds = visit(b, op, "condition", tests, goes_on, operands);
    if (!holds || is_known(*holds, false)) break;
    if (!is_known(*holds, true)) goes_on = both(b, goes_on, *holds);
    if (turn == oar_int_attribute(op, "max_iterations")) {
      require_end(b, op, goes_on);
      break;
    }
    oar_value **own = gated(b, op, goes_on, take_turn(b, op, operands, carried), op->input_count);
    oar_value **next = visit(b, op, "body", turns, goes_on, own);
    for (size_t i = 0; next && i < carried; i++) {
      operands[i] = goes_on ? oar_where(b, goes_on, next[i], operands[i]) : next[i];
    }
  }
  if (oar_builder_ok(b)) memcpy(outputs, operands, carried * sizeof(oar_value *));
}

// The slices of `x`, which still have the axis. Their gradients are joined by one `concat`.
static oar_value *const *slices_of(oar_builder *b, oar_value *x, int64_t axis) {
  OAR_EMIT(b, "split", OAR_INPUTS(x),
           OAR_ATTRIBUTES(OAR_INT("sections", x->type.shape[axis]), OAR_INT("axis", axis)));
  return b->last_outputs;
}

static void unroll_scan(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_arena *arena = &b->graph->arena;
  size_t carried = (size_t)oar_int_attribute(op, "carried");
  size_t varying = carried + (size_t)oar_int_attribute(op, "scanned");
  const oar_attribute *axis = oar_op_attribute(op, "axis");
  size_t length = (size_t)op->inputs[carried]->type.shape[axis->i];
  if (length > OAR_MAX_OUTPUTS) {
    oar_fail(b, "would take %zu turns, and %d is the most", length, OAR_MAX_OUTPUTS);
    return;
  }
  tally *turns = next_tally(b, op);
  oar_value **operands = copy_of(b, op->inputs, op->input_count);
  oar_value *const **slices = OAR_NEW(arena, oar_value *const *, varying);
  oar_value **stacks = OAR_NEW(arena, oar_value *, op->output_count * length);
  for (size_t i = carried; length && i < varying && oar_builder_ok(b); i++) {
    slices[i] = slices_of(b, op->inputs[i], axis->i);
  }
  for (size_t turn = 0; turn < length && oar_builder_ok(b); turn++) {
    size_t at = oar_flag_attribute(op, "reverse") ? length - 1 - turn : turn;
    for (size_t i = carried; i < varying; i++) {
      operands[i] = OAR_EMIT(b, "squeeze", OAR_INPUTS(slices[i][at]), OAR_ATTRIBUTES(*axis));
    }
    oar_value **next = visit(b, op, "body", turns, NULL, take_turn(b, op, operands, varying));
    for (size_t i = 0; next && i < op->output_count; i++) {
      if (i < carried) operands[i] = next[i];
      if (i >= carried) stacks[i * length + at] = oar_expand_dims(b, next[i], axis->i);
    }
  }
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    outputs[i] = i < carried ? operands[i]
                 : length    ? OAR_EMIT(b, "concat", .inputs = &stacks[i * length],
                                        .input_count = length, OAR_ATTRIBUTES(*axis))
                             : oar_full_like(b, op->outputs[i], 0);
  }
}

// Counters, and conditions on them, are worked out on the way. A loop that only counts then has
// exactly its turns.
static bool settle_scalars(oar_builder *b, const oar_op *op, oar_value **outputs) {
  if (op->output_count != 1 || op->outputs[0]->type.rank || !op->input_count) return false;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && !oar_known_data(op->inputs[i])) return false;
  }
  if (oar_is_composite(op->def)) {
    oar_emit_decomposition(b, op, outputs);
    return true;
  }
  outputs[0] = oar_sum_between_casts(b, op);
  if (!outputs[0]) outputs[0] = oar_fold_constant(b, op);
  return outputs[0] != NULL;
}

// An input that is not fed leaves sizes open. Then the op is either pruned, or refused for that.
static bool is_bound(const oar_op *op) {
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input) continue;
    if (!oar_type_is_static(&input->type) || (input->symbolic_data && !oar_known_data(input))) {
      return false;
    }
  }
  return true;
}

static bool unroll(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  if (op->def->kind == OAR_KIND_IS_TRAINING) {
    outputs[0] = oar_resolve_is_training(b, op, context);
    return true;
  }
  if (!op->holds_blocks) return settle_scalars(b, op, outputs);
  if (!is_bound(op)) return false;
  switch (op->def->kind) {
    case OAR_KIND_IF: unroll_if(b, op, outputs); break;
    case OAR_KIND_WHILE: unroll_while(b, op, outputs); break;
    case OAR_KIND_SCAN: unroll_scan(b, op, outputs); break;
    case OAR_KIND_VJP: unroll_vjp(b, op, outputs); break;
    default: oar_emit_decomposition(b, op, outputs);
  }
  return true;
}

oar_error *oar_unroll_pass(oar_graph **graph, const oar_pass_context *context) {
  oar_pass_context copy = *context;
  OAR_TRY(oar_rewrite(*graph, &(oar_rewriter){.rule = unroll, .context = &copy}));
  return oar_predicate_instances(graph);
}
