// Lowers `if`, `while` and `scan` to the `loop` primitive (ops/primitive/loop.h), from the
// innermost block outwards, and differentiates them.
//
// The gradient of a control-flow op is a `vjp` op, whose block holds a copy of that op. This pass
// lowers the copy, and then appends its backward pass. Common-subexpression elimination later
// merges the copy with the forward computation.
#include <string.h>

#include "framework/autodiff/backward.h"
#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/constants.h"
#include "passes/graph/match.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/specialize_mode.h"
#include "passes/loops/lower_while.h"
#include "passes/loops/number_iterations.h"
#include "passes/loops/passes.h"

typedef struct {
  const oar_pass_context *context;
  bool is_differentiated;  // The graph has a `vjp`, so its loops get residuals.
} lowering;

static oar_value **copy_values(oar_builder *b, oar_value *const *values, size_t count) {
  return oar_arena_copy(&b->graph->arena, values, count, sizeof(oar_value *));
}

static void set_outputs(const oar_op *op, oar_value *const *results, oar_value **outputs) {
  if (results) memcpy(outputs, results, op->output_count * sizeof(oar_value *));
}

// ---- if ----
//
// Each branch becomes a loop that runs once or not at all, and that carries the op's results. A
// branch that returns an operand unchanged leaves that result to the other branch, which starts
// from the operand and so can update it in place. So do both branches if either scatters into an
// operand.

typedef struct {
  const oar_op *op;
  const oar_subgraph *block;
  OAR_LIST(size_t) results;  // The results that the branch computes.
  oar_value_list carried;    // Their values before it.
  // For each of the op's results: its value before either branch, and before this one. If this
  // branch runs then the other has not, so the two are equal.
  oar_value *const *initial, *const *so_far;
} branch;

// Returns the operand for one of a block's arguments, or NULL for any other value.
static oar_value *operand_for(const oar_op *op, const oar_subgraph *block, const oar_value *value) {
  for (size_t i = 0; i < block->arguments.count; i++) {
    if (block->arguments.items[i] == value) return op->inputs[1 + i];
  }
  return NULL;
}

// Returns the operand that a block returns unchanged, or NULL.
static oar_value *returned_operand(const oar_op *op, const oar_subgraph *block, size_t result) {
  return operand_for(op, block, block->results.items[result]);
}

// Returns the operand that a block returns with some of its rows changed, or NULL.
static oar_value *scattered_operand(const oar_op *op, const oar_subgraph *block, size_t result) {
  const oar_value *value = oar_scatter_chain_start(block->results.items[result]);
  while (oar_is_built_in(value->op, "dynamic_update_slice")) {
    value = oar_scatter_chain_start(value->op->inputs[0]);
  }
  oar_value *operand = operand_for(op, block, value);
  return operand && oar_same_shape(&operand->type, &op->outputs[result]->type) ? operand : NULL;
}

static void build_branch(oar_builder *b, oar_value *const *carried, size_t count, void *user) {
  (void)count;
  const branch *self = user;
  const oar_op *op = self->op;
  oar_value **arguments = copy_values(b, op->inputs + 1, op->input_count - 1);
  for (size_t i = 0; arguments && i < op->input_count - 1; i++) {
    // An update must be given the state itself, and a shape rule the sizes themselves.
    if ((op->updates_state && arguments[i]->op->state) || arguments[i]->symbolic_data) continue;
    for (size_t k = 0; k < op->output_count; k++) {
      if (self->initial[k] == arguments[i]) arguments[i] = self->so_far[k];
    }
    for (size_t k = 0; k < self->carried.count; k++) {
      if (self->carried.items[k] == arguments[i]) arguments[i] = carried[k];
    }
  }
  oar_value **results = oar_inline_block(b, self->block, arguments);
  for (size_t i = 0; results && i < self->results.count; i++) {
    oar_output(b, results[self->results.items[i]]);
  }
}

// Lets a branch replace the `outputs` so far, but for those whose `initial` value it returns.
static void emit_branch(oar_builder *b, const lowering *pass, const oar_op *op,
                        const oar_subgraph *block, oar_value *is_taken, oar_value *const *initial,
                        oar_value **outputs) {
  branch self = {.op = op, .block = block, .initial = initial, .so_far = outputs};
  for (size_t i = 0; i < op->output_count; i++) {
    // A loop runs only if a result is read, so a branch with updates must give them all.
    if (!op->updates_state && returned_operand(op, block, i) == initial[i]) continue;
    OAR_PUSH(&b->graph->arena, self.results, i);
    OAR_PUSH(&b->graph->arena, self.carried, outputs[i]);
  }
  if (!self.results.count) return;
  const oar_loop loop = {
      .length = 1, .count = oar_cast(b, is_taken, OAR_INT64), .carried = oar_span_of(self.carried)};
  oar_value *const *results =
      oar_emit_numbered_loop(b, &loop, pass->is_differentiated, build_branch, &self);
  for (size_t i = 0; results && i < self.results.count; i++) {
    outputs[self.results.items[i]] = results[i];
  }
}

static void lower_if(oar_builder *b, const lowering *pass, const oar_op *op, oar_value **outputs) {
  const oar_subgraph *then_branch = oar_block_attribute(op, "then_branch");
  const oar_subgraph *else_branch = oar_block_attribute(op, "else_branch");
  oar_value *condition = op->inputs[0];
  const bool *known = oar_known_data(condition);
  if (known) {
    set_outputs(op, oar_inline_block(b, *known ? then_branch : else_branch, op->inputs + 1),
                outputs);
    return;
  }
  for (size_t i = 0; i < op->output_count; i++) {
    outputs[i] = returned_operand(op, then_branch, i);
    if (!outputs[i]) outputs[i] = returned_operand(op, else_branch, i);
    if (!outputs[i]) outputs[i] = scattered_operand(op, then_branch, i);
    if (!outputs[i]) outputs[i] = scattered_operand(op, else_branch, i);
    if (!outputs[i]) outputs[i] = oar_full_like(b, op->outputs[i], 0);
  }
  oar_value *const *initial = copy_values(b, outputs, op->output_count);
  if (!oar_builder_ok(b)) return;
  emit_branch(b, pass, op, then_branch, condition, initial, outputs);
  emit_branch(b, pass, op, else_branch, oar_not(b, condition), initial, outputs);
}

// ---- scan ----

static void build_scan_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  const oar_subgraph *body = user;
  oar_value **results = oar_inline_block(b, body, arguments);
  for (size_t i = 0; results && i < body->results.count; i++) oar_output(b, results[i]);
}

static void lower_scan(oar_builder *b, const lowering *pass, const oar_op *op,
                       oar_value **outputs) {
  size_t carried = (size_t)oar_int_attribute(op, "carried");
  size_t varying = carried + (size_t)oar_int_attribute(op, "scanned");
  int axis = (int)oar_int_attribute(op, "axis");
  oar_value_list scanned = {0};
  for (size_t i = carried; i < varying; i++) {
    OAR_PUSH(&b->graph->arena, scanned, oar_move_axis(b, op->inputs[i], axis, 0));
  }
  const oar_loop loop = {
      .length = op->inputs[carried]->type.shape[axis],
      .reverse = oar_flag_attribute(op, "reverse"),
      .carried = {.items = op->inputs, .count = carried},
      .scanned = oar_span_of(scanned),
      .invariants = {.items = op->inputs + varying, .count = op->input_count - varying}};
  oar_value *const *results = oar_emit_numbered_loop(
      b, &loop, pass->is_differentiated, build_scan_body, (void *)oar_block_attribute(op, "body"));
  for (size_t i = 0; results && i < op->output_count; i++) {
    outputs[i] = i < carried ? results[i] : oar_move_axis(b, results[i], 0, axis);
  }
}

// ---- vjp ----

// The inputs of a `vjp` are the gradients of its block's results, and then the block's arguments.
// Its outputs are the gradients of the first arguments.
static void differentiate_block(oar_builder *b, const oar_op *op, oar_value **outputs) {
  size_t result_count = (size_t)oar_int_attribute(op, "given");
  oar_graph_savepoint start = oar_graph_take_savepoint(b->graph);
  oar_value **result_gradients = copy_values(b, op->inputs, result_count);
  oar_value **arguments = copy_values(b, op->inputs + result_count, op->input_count - result_count);
  if (!oar_builder_ok(b)) return;

  // The gradient of an unused result is zeros, which need not be added in at every iteration.
  for (size_t i = 0; i < result_count; i++) {
    if (oar_is_zeros(result_gradients[i])) result_gradients[i] = NULL;
  }
  // The identities give each argument a gradient of its own, even if one value is passed twice.
  for (size_t i = 0; i < op->output_count; i++) arguments[i] = oar_identity(b, arguments[i]);

  oar_value **results = oar_inline_block(b, oar_block_attribute(op, "body"), arguments);
  const oar_value_span ys = {.items = results, .count = result_count};
  const oar_value_span xs = {.items = arguments, .count = op->output_count};
  oar_append_backward_since(b, start, ys, result_gradients, xs, outputs);
  for (size_t i = 0; i < op->output_count; i++) {
    if (!outputs[i]) outputs[i] = oar_full_like(b, arguments[i], 0);
  }
}

static void build_replay(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)arguments, (void)count;
  const oar_op *op = user;
  oar_value **gradients = OAR_NEW(&b->graph->arena, oar_value *, op->output_count);
  if (gradients) differentiate_block(b, op, gradients);
  for (size_t i = 0; gradients && i < op->output_count; i++) oar_output(b, gradients[i]);
}

// The forward pass has updated the running averages already. A gradient that would do so again is
// put in a loop of one iteration that says that it only replays.
static void lower_vjp(oar_builder *b, const lowering *pass, const oar_op *op, oar_value **outputs) {
  if (!op->updates_state) {
    differentiate_block(b, op, outputs);
    return;
  }
  oar_value_list zeros = {0};
  for (size_t i = 0; i < op->output_count; i++) {
    OAR_PUSH(&b->graph->arena, zeros, oar_full_like(b, op->outputs[i], 0));
  }
  const oar_loop replay = {.length = 1, .carried = oar_span_of(zeros), .replays = true};
  set_outputs(op,
              oar_emit_numbered_loop(b, &replay, pass->is_differentiated, build_replay, (void *)op),
              outputs);
}

// ---- The pass ----

// Folds an op that gives a scalar from constants, so that a condition on sizes or on the mode is
// known by the time of its `if`.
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

// An input that is not fed leaves sizes dynamic, and an op that depends on them cannot be lowered.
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

// A composite with no VJP is differentiated through its decomposition. In a block it is decomposed
// first, so that its inner values can be residuals. The reverse loop would compute them again.
static bool hides_residuals(const oar_builder *b, const lowering *self, const oar_op *op) {
  const oar_op_def *def = op->def;
  if (!self->is_differentiated || !b->is_in_block || def->kind != OAR_KIND_COMPOSITE) return false;
  return !def->vjp && !def->no_gradient && !op->updates_state && has_static_inputs(op);
}

static bool lower_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  const lowering *self = context;
  // The mode is resolved first, so that only one branch of an `if` on it is built. A layer's
  // own mode depends on its parameters, which a `vjp` hides until its block is inlined.
  if (op->def->kind == OAR_KIND_IS_TRAINING && oar_has_constant_inputs(op)) {
    outputs[0] = oar_resolve_is_training(b, op, self->context);
    return true;
  }
  if (hides_residuals(b, self, op)) {
    oar_emit_decomposition(b, op, outputs);
    return true;
  }
  if (!op->holds_blocks) {
    return fold_scalar(b, op, outputs) || oar_resolve_constant_where(b, op, outputs);
  }
  if (!has_static_inputs(op)) return false;
  switch (op->def->kind) {
    case OAR_KIND_IF: lower_if(b, self, op, outputs); break;
    case OAR_KIND_WHILE: oar_lower_while(b, op, self->is_differentiated, outputs); break;
    case OAR_KIND_SCAN: lower_scan(b, self, op, outputs); break;
    case OAR_KIND_VJP: lower_vjp(b, self, op, outputs); break;
    case OAR_KIND_LOOP: return false;
    default:
      // A composite such as `lstm` has its blocks in its decomposition. No device could run any
      // other op that has blocks.
      if (oar_is_composite(op->def)) {
        oar_emit_decomposition(b, op, outputs);
      } else {
        oar_fail(b, "%s has blocks, but no rule to lower them", op->def->type);
      }
  }
  return true;
}

static bool has_vjp(oar_op *const *ops, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const oar_op *op = ops[i];
    if (op->def->kind == OAR_KIND_VJP) return true;
    for (size_t k = 0; op->holds_blocks && k < oar_attribute_count(op->def); k++) {
      const oar_subgraph *block = oar_subgraph_of(&op->attributes[k]);
      if (block && has_vjp(block->ops.items, block->ops.count)) return true;
    }
  }
  return false;
}

oar_error *oar_lower_control_flow_pass(oar_graph **graph, const oar_pass_context *context) {
  lowering self = {.context = context,
                   .is_differentiated = has_vjp((*graph)->ops.items, (*graph)->ops.count)};
  const oar_rewriter rewriter = {
      .rule = lower_op, .context = &self, .enters_blocks = oar_enter_all_blocks};
  return oar_rewrite(*graph, &rewriter);
}
