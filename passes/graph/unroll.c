// Full loop unrolling and if-conversion, which turn control flow into straight-line code. No later
// pass, and no device, knows of blocks.
//
// A loop becomes a copy of its body for each iteration that it may run, and an `if` becomes both of
// its branches. Each copy is an instance (instance.h). Where the data decide the path, the instance
// has a predicate, and a `where` picks the results of the path that is taken.
//
// The gradient of a control-flow op is a `vjp` op, whose block holds a copy of that op. This pass
// unrolls the copy, and then differentiates the straight-line code. Common-subexpression
// elimination later merges the copy with the forward computation.
#include <string.h>

#include "framework/autodiff/backward.h"
#include "framework/ir/block.h"
#include "framework/ir/emit.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/schema.h"
#include "passes/graph/constants.h"
#include "passes/graph/instance.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/specialize_mode.h"

enum {
  MAX_UNROLLED_OPS = 1000000,
  // A scanned input is divided by one `split` op, which has an output for each iteration.
  MAX_SCAN_ITERATIONS = OAR_MAX_OUTPUTS,
};

// ---- Instances ----

// Counts the runs of one block of the program as it was written. All instances of the block share
// the counter, even those in different iterations of an outer loop, so no two runs in a step have
// the same number. The counters form a tree, as the blocks do.
typedef struct oar_block_counter {
  oar_value *runs;  // An int64 scalar, or NULL before the first instance.
  OAR_LIST(struct oar_block_counter *) nested;
} block_counter;

// Returns the counter of the next of `op`'s blocks. Every instance of the enclosing block meets its
// nested blocks in the same order, so that order identifies them.
static block_counter *next_block_counter(oar_builder *b, const oar_op *op) {
  oar_arena *arena = &b->graph->arena;
  oar_unrolled_instance *outer = op->instance;
  if (!outer) return OAR_NEW(arena, block_counter, 1);
  block_counter *parent = outer->counter;
  if (outer->nested_blocks_seen == parent->nested.count) {
    OAR_PUSH(arena, parent->nested, OAR_NEW(arena, block_counter, 1));
  }
  return oar_builder_ok(b) ? parent->nested.items[outer->nested_blocks_seen++] : NULL;
}

static oar_value *predicate_of(const oar_op *op) {
  return op->instance ? op->instance->predicate : NULL;
}

static bool is_in_vjp(const oar_op *op) { return op->instance && op->instance->is_in_vjp; }

// Returns the conjunction of two predicates, where NULL stands for true. It is written as a `where`
// so that, as with && in C, a device may skip the work for `y` when `x` is false.
static oar_value *both(oar_builder *b, oar_value *x, oar_value *y) {
  if (!x) return y;
  if (!y) return x;
  return oar_masked(b, x, y);
}

// Builds an instance of `op`'s block `block_name` on these arguments, and returns its results or
// NULL. The instance runs if `op` does and `condition`, which may be NULL, is true.
static oar_value **instantiate(oar_builder *b, const oar_op *op, const char *block_name,
                               block_counter *counter, oar_value *condition,
                               oar_value *const *arguments) {
  if (b->graph->ops.count > MAX_UNROLLED_OPS) {
    oar_fail(b, "unrolling gives over %d ops: a loop has too many iterations", MAX_UNROLLED_OPS);
  }
  oar_unrolled_instance *instance = OAR_NEW(&b->graph->arena, oar_unrolled_instance, 1);
  if (!oar_builder_ok(b)) return NULL;
  oar_value *predicate = both(b, predicate_of(op), condition);
  *instance = (oar_unrolled_instance){.predicate = predicate,
                                      .iteration = counter->runs,
                                      .is_in_vjp = is_in_vjp(op) || op->def->kind == OAR_KIND_VJP,
                                      .counter = counter};

  // Runs are counted even if nothing draws. Each instance thus adds ops, and so the limit above
  // stops a loop whose body is empty too.
  oar_value *increment = predicate ? oar_cast(b, predicate, OAR_INT64) : oar_int64(b, 1);
  counter->runs = counter->runs ? oar_add(b, counter->runs, increment) : increment;

  b->scope.instance = instance;
  oar_value **results = oar_inline_block(b, oar_block_attribute(op, block_name), arguments);
  b->scope.instance = op->instance;
  return results;
}

// ---- Gradients ----

static oar_value **copy_values(oar_builder *b, oar_value *const *values, size_t count) {
  return oar_arena_copy(&b->graph->arena, values, count, sizeof(oar_value *));
}

// Returns whether a gradient may flow back to an operand of `op`. A state needs none, because
// unroll_vjp() puts an identity on each value whose gradient is wanted.
static bool may_have_gradient(const oar_op *op, const oar_value *operand) {
  if (!is_in_vjp(op) || !oar_is_floating(operand->type.dtype)) return false;
  return !operand->op->state && !oar_known_data(operand);
}

// Returns values equal to `values`, whose gradients are 0 where `condition` is false. Without this,
// an instance that is not taken could still send back NaNs, since 0 * NaN is NaN.
static oar_value **mask_gradients(oar_builder *b, const oar_op *op, oar_value *condition,
                                  oar_value *const *values, size_t count) {
  oar_value **masked = copy_values(b, values, count);
  if (!condition) return masked;
  for (size_t i = 0; i < count && oar_builder_ok(b); i++) {
    if (!may_have_gradient(op, values[i])) continue;
    masked[i] = oar_where(b, condition, values[i], oar_stop_gradient(b, values[i]));
  }
  return masked;
}

// Returns the arguments of one iteration of a loop, and leaves in `operands` those for the next.
//
// The operands from `first_invariant` on, such as weights, are the same in every iteration. Each is
// handed on through an identity, so that its gradient is accumulated iteration by iteration, and
// not in one sum of all the terms at the end. A half type is handed on as float32, so that the
// accumulated gradient is rounded only once.
static oar_value **iteration_arguments(oar_builder *b, const oar_op *op, oar_value **operands,
                                       size_t first_invariant) {
  oar_value **arguments = copy_values(b, operands, op->input_count);
  for (size_t i = first_invariant; i < op->input_count && oar_builder_ok(b); i++) {
    if (!may_have_gradient(op, operands[i])) continue;
    oar_value *wide = oar_widened(b, operands[i]);
    arguments[i] = oar_cast(b, wide, op->inputs[i]->type.dtype);
    operands[i] = oar_identity(b, wide);
  }
  return arguments;
}

// The inputs of a `vjp` are the gradients of its block's results, and then the block's arguments.
// Its outputs are the gradients of the first arguments.
static void unroll_vjp(oar_builder *b, const oar_op *op, oar_value **outputs) {
  size_t result_count = (size_t)oar_int_attribute(op, "given");
  oar_graph_savepoint start = oar_graph_take_savepoint(b->graph);
  oar_value **result_gradients = copy_values(b, op->inputs, result_count);
  oar_value **arguments = copy_values(b, op->inputs + result_count, op->input_count - result_count);
  if (!oar_builder_ok(b)) return;

  // The gradient of an unused result is zeros, which need not be added in at every iteration.
  for (size_t i = 0; i < result_count; i++) {
    double number;
    if (oar_is_uniform_constant(result_gradients[i], &number) && number == 0) {
      result_gradients[i] = NULL;
    }
  }
  // The identities give each argument a gradient of its own, even if one value is passed twice.
  for (size_t i = 0; i < op->output_count; i++) arguments[i] = oar_identity(b, arguments[i]);

  oar_value **results = instantiate(b, op, "body", next_block_counter(b, op), NULL, arguments);
  const oar_value_span ys = {.items = results, .count = result_count};
  const oar_value_span xs = {.items = arguments, .count = op->output_count};
  oar_append_backward_since(b, start, ys, result_gradients, xs, outputs);
  for (size_t i = 0; i < op->output_count; i++) {
    if (!outputs[i]) outputs[i] = oar_full_like(b, arguments[i], 0);
  }
}

// ---- if ----

// Returns whether a bool scalar is known at compile time to be `truth`.
static bool is_known_to_be(const oar_value *condition, bool truth) {
  const bool *known = condition ? oar_known_data(condition) : NULL;
  return known && *known == truth;
}

// Builds the branch that runs when the op's condition is `when`, and returns its results. Returns
// NULL if the condition is known to rule the branch out.
static oar_value **unroll_branch(oar_builder *b, const oar_op *op, const char *block_name,
                                 bool when) {
  oar_value *condition = op->inputs[0];
  // A branch that is ruled out still takes its counter, to keep the order of the blocks.
  block_counter *counter = next_block_counter(b, op);
  if (is_known_to_be(condition, !when)) return NULL;
  oar_value *is_taken = NULL;
  if (!is_known_to_be(condition, when)) is_taken = when ? condition : oar_not(b, condition);
  oar_value **arguments = mask_gradients(b, op, is_taken, op->inputs + 1, op->input_count - 1);
  return instantiate(b, op, block_name, counter, is_taken, arguments);
}

static void unroll_if(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value **then_results = unroll_branch(b, op, "then_branch", true);
  oar_value **else_results = unroll_branch(b, op, "else_branch", false);
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    if (then_results && else_results) {
      outputs[i] = oar_where(b, op->inputs[0], then_results[i], else_results[i]);
    } else if (then_results) {
      outputs[i] = then_results[i];
    } else if (else_results) {
      outputs[i] = else_results[i];
    }
  }
}

// ---- while ----

// Fails the step if the loop is still running after its last unrolled iteration. `is_running` is
// NULL if it certainly is.
static void check_loop_has_ended(oar_builder *b, oar_value *is_running, int64_t max_iterations) {
  oar_value *has_ended = is_running ? oar_not(b, is_running) : oar_scalar(b, OAR_BOOL, false);
  oar_value *checked = oar_check(b, oar_int64(b, max_iterations), has_ended, "max_iterations",
                                 "is reached, and the condition still holds");
  OAR_EMIT(b, "keep", OAR_INPUTS(checked));
}

// Unrolls until the condition is known to be false, or else to `max_iterations`. Once the condition
// has been false at run time, the remaining iterations leave the carried values as they are.
static void unroll_while(oar_builder *b, const oar_op *op, oar_value **outputs) {
  size_t carried = op->output_count;
  int64_t max_iterations = oar_int_attribute(op, "max_iterations");
  block_counter *condition_counter = next_block_counter(b, op);
  block_counter *body_counter = next_block_counter(b, op);
  oar_value **operands = copy_values(b, op->inputs, op->input_count);
  oar_value *is_running = NULL;  // Whether every condition so far was true. NULL if that is known.
  for (int64_t iteration = 0; oar_builder_ok(b); iteration++) {
    oar_value **condition =
        instantiate(b, op, "condition", condition_counter, is_running, operands);
    if (!condition || is_known_to_be(condition[0], false)) break;
    if (!is_known_to_be(condition[0], true)) is_running = both(b, is_running, condition[0]);
    if (iteration == max_iterations) {
      check_loop_has_ended(b, is_running, max_iterations);
      break;
    }

    oar_value **arguments = iteration_arguments(b, op, operands, carried);
    arguments = mask_gradients(b, op, is_running, arguments, op->input_count);
    oar_value **results = instantiate(b, op, "body", body_counter, is_running, arguments);
    for (size_t i = 0; results && i < carried; i++) {
      operands[i] = is_running ? oar_where(b, is_running, results[i], operands[i]) : results[i];
    }
  }
  if (oar_builder_ok(b)) memcpy(outputs, operands, carried * sizeof(oar_value *));
}

// ---- scan ----

// Returns the slices of `x` along an axis, each of which keeps that axis with size 1. One `split`
// makes them all, so that one `concat` joins their gradients.
static oar_value *const *split_into_slices(oar_builder *b, oar_value *x, int64_t axis) {
  OAR_EMIT(b, "split", OAR_INPUTS(x),
           OAR_ATTRIBUTES(OAR_INT("sections", x->type.shape[axis]), OAR_INT("axis", axis)));
  return b->last_outputs;
}

// Joins the slices that the iterations have given for `output`.
static oar_value *join_slices(oar_builder *b, oar_value *output, oar_value **slices, size_t length,
                              const oar_attribute *axis) {
  if (!length) return oar_full_like(b, output, 0);
  return OAR_EMIT(b, "concat", .inputs = slices, .input_count = length, OAR_ATTRIBUTES(*axis));
}

// A scan's inputs are the carried values, the scanned tensors, and then the invariant values. Its
// outputs are the final carried values, and then the body's other results, stacked.
static void unroll_scan(oar_builder *b, const oar_op *op, oar_value **outputs) {
  size_t carried = (size_t)oar_int_attribute(op, "carried");
  size_t first_invariant = carried + (size_t)oar_int_attribute(op, "scanned");
  const oar_attribute *axis = oar_op_attribute(op, "axis");
  bool is_reversed = oar_flag_attribute(op, "reverse");
  size_t length = (size_t)op->inputs[carried]->type.shape[axis->i];
  if (length > MAX_SCAN_ITERATIONS) {
    oar_fail(b, "scan has %zu iterations; the limit is %d", length, MAX_SCAN_ITERATIONS);
    return;
  }

  oar_arena *arena = &b->graph->arena;
  block_counter *counter = next_block_counter(b, op);
  oar_value **operands = copy_values(b, op->inputs, op->input_count);
  // Both are indexed by the input or output, and then by the position along the axis.
  oar_value *const **input_slices = OAR_NEW(arena, oar_value *const *, first_invariant);
  oar_value **output_slices = OAR_NEW(arena, oar_value *, op->output_count * length);
  for (size_t i = carried; length && i < first_invariant && oar_builder_ok(b); i++) {
    input_slices[i] = split_into_slices(b, op->inputs[i], axis->i);
  }

  for (size_t iteration = 0; iteration < length && oar_builder_ok(b); iteration++) {
    size_t position = is_reversed ? length - 1 - iteration : iteration;
    for (size_t i = carried; i < first_invariant; i++) {
      oar_value *slice = input_slices[i][position];
      operands[i] = OAR_EMIT(b, "squeeze", OAR_INPUTS(slice), OAR_ATTRIBUTES(*axis));
    }
    oar_value **arguments = iteration_arguments(b, op, operands, first_invariant);
    oar_value **results = instantiate(b, op, "body", counter, NULL, arguments);
    if (!results) continue;
    for (size_t i = 0; i < carried; i++) operands[i] = results[i];
    for (size_t i = carried; i < op->output_count; i++) {
      output_slices[i * length + position] = oar_expand_dims(b, results[i], axis->i);
    }
  }

  if (!oar_builder_ok(b)) return;
  for (size_t i = 0; i < carried; i++) outputs[i] = operands[i];
  for (size_t i = carried; i < op->output_count; i++) {
    outputs[i] = join_slices(b, op->outputs[i], &output_slices[i * length], length, axis);
  }
}

// ---- The pass ----

// Folds an op that gives a scalar from constants. Loop counters, and conditions on them, are thus
// known as unrolling goes, and a loop that only counts gets exactly its iterations.
static bool fold_scalar(oar_builder *b, const oar_op *op, oar_value **outputs) {
  bool gives_scalar = op->output_count == 1 && !op->outputs[0]->type.rank;
  if (!gives_scalar || !op->input_count || !oar_has_constant_inputs(op)) return false;
  if (oar_is_composite(op->def)) {
    oar_emit_decomposition(b, op, outputs);
    return true;
  }
  outputs[0] = oar_sum_between_casts(b, op);
  if (!outputs[0]) outputs[0] = oar_fold_constant(b, op);
  return outputs[0] != NULL;
}

// An input that is not fed leaves sizes dynamic, and an op that depends on them cannot be unrolled.
// Either that op turns out to be dead, or the check_feeds pass reports the input.
static bool has_static_inputs(const oar_op *op) {
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input) continue;
    bool holds_dynamic_sizes = input->symbolic_data && !oar_known_data(input);
    if (holds_dynamic_sizes || !oar_type_is_static(&input->type)) return false;
  }
  return true;
}

static bool unroll_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  // The mode is resolved first, so that only one branch of an `if` on it is built.
  if (op->def->kind == OAR_KIND_IS_TRAINING) {
    outputs[0] = oar_resolve_is_training(b, op, context);
    return true;
  }
  if (!op->holds_blocks) return fold_scalar(b, op, outputs);
  if (!has_static_inputs(op)) return false;
  switch (op->def->kind) {
    case OAR_KIND_IF: unroll_if(b, op, outputs); break;
    case OAR_KIND_WHILE: unroll_while(b, op, outputs); break;
    case OAR_KIND_SCAN: unroll_scan(b, op, outputs); break;
    case OAR_KIND_VJP: unroll_vjp(b, op, outputs); break;
    default:
      // A composite such as `lstm` has its blocks in its decomposition. No device could run any
      // other op that has blocks.
      if (oar_is_composite(op->def)) {
        oar_emit_decomposition(b, op, outputs);
      } else {
        oar_fail(b, "%s has blocks, but no rule to unroll them", op->def->type);
      }
  }
  return true;
}

oar_error *oar_unroll_pass(oar_graph **graph, const oar_pass_context *context) {
  const oar_rewriter rewriter = {.rule = unroll_op, .context = (void *)context};
  OAR_TRY(oar_rewrite(*graph, &rewriter));
  return oar_predicate_instances(graph);
}
