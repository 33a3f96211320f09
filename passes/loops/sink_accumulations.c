// Sinks sums over the iterations out of a loop. An accumulator is a carried value that the body
// only adds terms to, as the gradient of a weight is. The loop stacks what the terms are made of,
// and the sum is taken afterwards:
//
//   sum of a[t] b[t]                       is one matmul, whose K runs over the iterations too
//   sum of scatter_add(zeros, i[t], g[t])  is one scatter_add
//   sum of f(x[t]), where f is linear      is f of the sum of x[t]
//   sum of x[t]                            is a reduction of the stack
//
// That saves reading and writing the accumulator in each iteration, and it rounds less, since
// kernels sum in blocks. A term whose stacks would take too much memory stays in the loop.
#include "framework/ir/emit.h"
#include "ops/primitive/map.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/constants.h"
#include "passes/graph/effects.h"
#include "passes/graph/views.h"
#include "passes/loops/batching.h"
#include "passes/loops/loop_editor.h"
#include "passes/loops/passes.h"

enum {
  // The new stacks may be this many times what the loop scans and stacks anyway.
  MAX_GROWTH = 2,
  // A term of this size costs no more to stack than to add.
  MAX_STACKED_TERM_ELEMENTS = 1024,
  MAX_LINEAR_DEPTH = 256,  // This bounds the recursion.
};

enum { TABLE, INDICES, UPDATES };  // The inputs of a scatter_add.

// How to sum a value over the iterations. These are the rows of the table above.
typedef enum { NOT_SUMMABLE, BY_MATMUL, BY_SCATTER, BY_LINEARITY, BY_REDUCTION } summation;

// What the pass knows of one of the body's values.
typedef struct {
  summation method;
  int depth;              // The longest chain of linear ops that ends here.
  bool is_operand;        // A matmul that can be summed will stack it.
  bool stacks_terms;      // Its sum reduces a stack that nothing else needs.
  const oar_op *reader;   // Its last reader.
  size_t visit, charged;  // The last term whose search has summed it, and has stacked it.
  oar_value *sum;
} value_info;

typedef struct {
  size_t accumulator;  // The index of a carried value.
  const oar_op *add;
  const oar_value *value, *rest;  // The add's operands. `rest` leads back to the accumulator.
  bool is_sunk;
} term;

typedef struct {
  oar_loop_editor *e;
  value_info *values;  // By id.
  bool *needed;        // By id: the loop must compute the value even if every term is sunk.
  OAR_LIST(term) terms;

  // The search of the current term.
  size_t visit;
  OAR_LIST(const oar_value *) to_stack;
  double new_bytes;    // What it adds to each iteration's stacks.
  double table_bytes;  // The results of its scatters, which the loop would no longer need.
} sinker;

// ---- Finding the terms ----

// Follows a carried value through additions, each of which is its only use, to the body's result.
// Lists their terms and returns true if that is possible.
static bool find_terms(sinker *self, size_t index) {
  const oar_loop_editor *e = self->e;
  const oar_value *sum = oar_body_argument(e, index);
  // A sum in a half type rounds at each step, which no reduction would.
  if (!oar_is_floating(sum->type.dtype) || oar_is_half(sum->type.dtype)) return false;
  size_t first = self->terms.count;
  while (sum != oar_body_result(e, index) && e->use_counts[sum->id] == 1) {
    const oar_op *add = self->values[sum->id].reader;
    if (!add || !oar_is_map(add, OAR_MAP_add)) break;
    const oar_value *other = add->inputs[add->inputs[0] == sum ? 1 : 0];
    OAR_PUSH(e->scratch, self->terms,
             (term){.accumulator = index, .add = add, .value = other, .rest = sum});
    sum = add->outputs[0];
  }
  bool is_accumulator = sum == oar_body_result(e, index) && e->use_counts[sum->id] == 1;
  if (!is_accumulator) self->terms.count = first;
  return is_accumulator;
}

static void find_accumulators(sinker *self) {
  const oar_loop_editor *e = self->e;
  OAR_EACH (op, e->body->ops) {
    for (size_t i = 0; i < (*op)->input_count; i++) {
      if ((*op)->inputs[i]) self->values[(*op)->inputs[i]->id].reader = *op;
    }
  }
  for (size_t i = 0; i < e->body->results.count; i++) {
    bool is_accumulator = i < e->loop.carried.count && find_terms(self, i);
    if (!is_accumulator) self->needed[oar_body_result(e, i)->id] = true;
  }
  oar_mark_needed_in_body(e, self->needed);
}

// ---- Choosing how to sum each value ----

static bool is_zeros_in_body(const oar_loop_editor *e, const oar_value *value) {
  value = oar_under_views(value);
  if (e->varies[value->id]) return false;
  return oar_is_zeros(e->is_argument[value->id] ? e->invariants[value->id] : value);
}

static bool can_contract(const sinker *self, const oar_op *op) {
  const oar_loop_editor *e = self->e;
  if (op->def->kind != OAR_KIND_MATMUL || self->needed[op->outputs[0]->id]) return false;
  const oar_value *x = op->inputs[0], *y = op->inputs[1];
  return e->varies[x->id] && e->varies[y->id] && oar_can_batch(op, e->varies);
}

static bool gains_from_contraction(const sinker *self, const oar_op *op) {
  if (!can_contract(self, op)) return false;
  const oar_value *x = op->inputs[0], *y = op->inputs[1];
  int64_t rows = x->type.rank > 1 ? x->type.shape[x->type.rank - 2] : 1;
  int64_t columns = y->type.rank > 1 ? y->type.shape[y->type.rank - 1] : 1;
  return oar_matmul_gains_from_rows(self->e->context->target, x->type.shape[x->type.rank - 1], rows,
                                    columns);
}

static value_info *source_of(const sinker *self, const oar_value *operand) {
  return &self->values[oar_stack_source(self->e, operand)->id];
}

// A matmul that gains nothing itself leaves the loop too, if that takes no new stack. No sum over
// the batch then keeps a CPU from giving each thread its own samples for the whole loop.
static bool is_contractible(const sinker *self, const oar_op *op) {
  if (!can_contract(self, op)) return false;
  for (int i = 0; i < 2; i++) {
    bool has_stack = oar_has_stack(self->e, oar_stack_source(self->e, op->inputs[i]));
    if (!has_stack && !source_of(self, op->inputs[i])->is_operand) return false;
  }
  return true;
}

static bool is_sparse(const oar_loop_editor *e, const oar_op *op) {
  return op->def->kind == OAR_KIND_SCATTER_ADD && is_zeros_in_body(e, op->inputs[TABLE]) &&
         oar_is_stackable(op->inputs[INDICES]) && oar_is_stackable(op->inputs[UPDATES]);
}

// The gradient of a half type is rounded to that type, and widened again to be summed. Returns the
// value before the rounding, if that is a matmul or a scatter, or else NULL.
static const oar_value *before_rounding(const sinker *self, const oar_op *op) {
  if (op->def->kind != OAR_KIND_CAST) return NULL;
  const oar_op *rounding = oar_body_producer(self->e, op->inputs[0]);
  if (!rounding || rounding->def->kind != OAR_KIND_CAST) return NULL;
  const oar_value *x = rounding->inputs[0];
  summation method = self->values[x->id].method;
  bool is_round_trip =
      oar_is_half(op->inputs[0]->type.dtype) && x->type.dtype == op->outputs[0]->type.dtype;
  return is_round_trip && (method == BY_MATMUL || method == BY_SCATTER) ? x : NULL;
}

// Whether an op is linear in its varying inputs, taken together.
static bool is_linear(const oar_loop_editor *e, const oar_op *op) {
  size_t operands = oar_operand_count(op), varying = 0, zeros = 0;
  for (size_t i = 0; i < operands; i++) {
    if (!op->inputs[i]) return false;
    varying += e->varies[op->inputs[i]->id] ? 1 : 0;
    zeros += is_zeros_in_body(e, op->inputs[i]) ? 1 : 0;
  }
  // Nothing that is invariant is built outside a loop that may not run.
  if (varying < operands && !oar_loop_is_static(&e->loop)) return false;
  if (op->def->is_view || op->def->kind == OAR_KIND_UNSLICE) return true;
  if (op->def->kind == OAR_KIND_MATMUL || oar_is_map(op, OAR_MAP_multiply)) return varying == 1;
  if (oar_is_map(op, OAR_MAP_divide)) return !e->varies[op->inputs[1]->id];
  return op->def->sharding.linearity == OAR_LINEAR && varying + zeros == operands;
}

// Whether the op is linear in values that can be summed. If so, fills in what follows from theirs.
static bool follows_from_inputs(sinker *self, const oar_op *op) {
  if (!is_linear(self->e, op)) return false;
  int depth = 0;
  bool stacks_terms = false;
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i] || !self->e->varies[op->inputs[i]->id]) continue;
    const value_info *input = &self->values[op->inputs[i]->id];
    if (input->method == NOT_SUMMABLE) return false;
    if (input->depth > depth) depth = input->depth;
    stacks_terms |= input->stacks_terms;
  }
  // It is better to stack a reduction's result than its input.
  if (depth == MAX_LINEAR_DEPTH || (stacks_terms && op->def->kind == OAR_KIND_REDUCE)) return false;
  value_info *result = &self->values[op->outputs[0]->id];
  result->depth = depth + 1;
  result->stacks_terms = stacks_terms;
  return true;
}

// Only scatters are sunk from a loop that may stop short of its length. They can afford to work on
// all the rows, if those are fewer than the table's.
static summation choose_method(sinker *self, const oar_value *value) {
  const oar_loop_editor *e = self->e;
  oar_dtype dtype = value->type.dtype;
  if (!e->varies[value->id] || !oar_is_floating(dtype) || oar_is_half(dtype)) return NOT_SUMMABLE;
  bool is_static = oar_loop_is_static(&e->loop);
  const oar_op *op = oar_body_producer(e, value);
  if (op && !self->needed[value->id] && op->output_count == 1) {
    if (is_static && is_contractible(self, op)) return BY_MATMUL;
    if (is_sparse(e, op)) return BY_SCATTER;
    if (before_rounding(self, op) || follows_from_inputs(self, op)) return BY_LINEARITY;
  }
  if (!is_static || !oar_is_stackable(value)) return NOT_SUMMABLE;
  value_info *info = &self->values[value->id];
  info->stacks_terms = !oar_has_stack(e, value) && !info->is_operand;
  bool is_small = oar_element_count(&value->type) <= MAX_STACKED_TERM_ELEMENTS;
  return is_small || !info->stacks_terms ? BY_REDUCTION : NOT_SUMMABLE;
}

static void choose_methods(sinker *self) {
  const oar_loop_editor *e = self->e;
  OAR_EACH (op, e->body->ops) {
    if (!gains_from_contraction(self, *op)) continue;
    for (int i = 0; i < 2; i++) source_of(self, (*op)->inputs[i])->is_operand = true;
  }
  OAR_EACH (argument, e->body->arguments) {
    self->values[(*argument)->id].method = choose_method(self, *argument);
  }
  OAR_EACH (op, e->body->ops) {
    for (size_t i = 0; i < (*op)->output_count; i++) {
      self->values[(*op)->outputs[i]->id].method = choose_method(self, (*op)->outputs[i]);
    }
  }
}

// ---- Choosing the terms ----

static void plan_stack(sinker *self, const oar_value *value) {
  const oar_loop_editor *e = self->e;
  OAR_PUSH(e->scratch, self->to_stack, value);
  const oar_value *source = oar_stack_source(e, value);
  value_info *info = &self->values[source->id];
  if (oar_has_stack(e, source) || info->charged == self->visit) return;
  info->charged = self->visit;
  self->new_bytes += (double)oar_byte_count(&source->type);
}

static void plan_sum(sinker *self, const oar_value *value) {
  value_info *info = &self->values[value->id];
  if (info->visit == self->visit) return;
  info->visit = self->visit;
  const oar_op *op = value->op;
  switch (info->method) {
    case BY_MATMUL:
      plan_stack(self, op->inputs[0]);
      plan_stack(self, op->inputs[1]);
      break;
    case BY_SCATTER:
      plan_stack(self, op->inputs[INDICES]);
      plan_stack(self, op->inputs[UPDATES]);
      self->table_bytes += (double)oar_byte_count(&value->type);
      break;
    case BY_LINEARITY:
      if (before_rounding(self, op)) plan_sum(self, before_rounding(self, op));
      for (size_t i = 0; i < op->input_count; i++) {
        if (op->inputs[i]) plan_sum(self, op->inputs[i]);
      }
      break;
    case BY_REDUCTION: plan_stack(self, value); break;
    case NOT_SUMMABLE: break;
  }
}

// Sinks each term that fits in what the earlier ones have left of the budget, or whose stacks are
// no larger than the table that it scatters to. Returns whether any does.
static bool choose_terms(sinker *self) {
  oar_loop_editor *e = self->e;
  bool is_static = oar_loop_is_static(&e->loop), has_found = false;
  double budget = MAX_GROWTH * (double)oar_stacked_row_bytes(e);
  OAR_EACH (t, self->terms) {
    if (self->values[t->value->id].method == NOT_SUMMABLE) continue;
    self->visit++;
    self->to_stack.count = 0;
    self->new_bytes = self->table_bytes = 0;
    plan_sum(self, t->value);
    if (is_static && self->new_bytes <= budget) {
      budget -= self->new_bytes;
    } else if (!self->table_bytes || self->new_bytes * (double)e->loop.length > self->table_bytes) {
      continue;
    }
    OAR_EACH (value, self->to_stack) oar_request_stack(e, *value);
    e->replacements[t->add->outputs[0]->id] = t->rest;
    t->is_sunk = has_found = true;
  }
  return has_found;
}

// ---- Building the sums ----

// Merges the first axis of the stack of a matmul's operand into its K axis. If that takes a copy,
// the copy keeps the order that the elements have in memory.
static oar_value *join_along_k(const oar_loop_editor *e, const oar_value *operand, int k_axis) {
  oar_value *stack = e->stacks[operand->id];
  oar_type joined = operand->type;
  joined.shape[k_axis] *= e->loop.length;
  int last = joined.rank - 1;
  bool is_transposed = last > 0 && oar_view_in_body(e, operand).strides[last] > 1;
  if (is_transposed) {
    stack = oar_swap_axes(e->b, stack, -2);
    int64_t columns = joined.shape[last];
    joined.shape[last] = joined.shape[last - 1];
    joined.shape[last - 1] = columns;
    k_axis = k_axis == last ? last - 1 : last;
  }
  oar_value *moved = oar_move_axis(e->b, stack, 0, k_axis);
  oar_value *result = oar_reshape_to(e->b, moved, joined.rank, joined.shape);
  return is_transposed ? oar_swap_axes(e->b, result, -2) : result;
}

static oar_value *sum_by_matmul(const oar_loop_editor *e, const oar_op *op) {
  const oar_value *x = op->inputs[0], *y = op->inputs[1];
  oar_value *operands[2] = {join_along_k(e, x, x->type.rank - 1)};
  operands[1] = join_along_k(e, y, (int)oar_max(y->type.rank - 2, 0));
  return oar_emit_like(e->b, op, operands);
}

// Returns the stack of a value, with zeros in the rows that no iteration has reached.
static oar_value *reached_rows(const oar_loop_editor *e, const oar_value *value) {
  oar_builder *b = e->b;
  oar_value *stack = e->stacks[value->id];
  if (!e->loop.count || !stack) return stack;
  oar_value *positions = OAR_EMIT(b, "arange", OAR_ATTRIBUTES(OAR_INT("start", e->loop.length)));
  int64_t shape[OAR_MAX_RANK] = {e->loop.length};
  for (int axis = 1; axis < stack->type.rank; axis++) shape[axis] = 1;
  oar_value *is_reached = oar_greater(b, e->loop.count, positions);
  return oar_masked(b, oar_reshape_to(b, is_reached, stack->type.rank, shape), stack);
}

static oar_value *sum_by_scatter(const oar_loop_editor *e, const oar_op *op) {
  oar_value *inputs[OAR_MAX_PORTS] = {[TABLE] = oar_full_like(e->b, op->outputs[0], 0)};
  inputs[INDICES] = reached_rows(e, op->inputs[INDICES]);
  inputs[UPDATES] =
      oar_move_axis(e->b, reached_rows(e, op->inputs[UPDATES]), 0, oar_axis_attribute(op));
  return oar_emit_checking_stack(e->b, op, inputs);
}

static oar_value *sum_of(sinker *self, const oar_value *value);

static oar_value *sum_by_linearity(sinker *self, const oar_op *op) {
  const oar_loop_editor *e = self->e;
  if (before_rounding(self, op)) return sum_of(self, before_rounding(self, op));
  oar_value **inputs = OAR_NEW(&e->b->graph->arena, oar_value *, op->input_count);
  for (size_t i = 0; inputs && i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (input) inputs[i] = e->varies[input->id] ? sum_of(self, input) : e->invariants[input->id];
  }
  return oar_emit_like(e->b, op, inputs);
}

static oar_value *sum_of(sinker *self, const oar_value *value) {
  const oar_loop_editor *e = self->e;
  value_info *info = &self->values[value->id];
  if (info->sum || !oar_builder_ok(e->b)) return info->sum;
  e->b->scope.source_info = value->op->source_info;
  switch (info->method) {
    case BY_MATMUL: info->sum = sum_by_matmul(e, value->op); break;
    case BY_SCATTER: info->sum = sum_by_scatter(e, value->op); break;
    case BY_LINEARITY: info->sum = sum_by_linearity(self, value->op); break;
    case BY_REDUCTION:
      info->sum = OAR_EMIT(e->b, "sum", OAR_INPUTS(e->stacks[value->id]),
                           OAR_ATTRIBUTES(OAR_INT("axis", 0)));
      break;
    case NOT_SUMMABLE: break;
  }
  return info->sum;
}

// ---- The pass ----

static bool sink_accumulations(oar_loop_editor *e, oar_value **outputs) {
  if (e->loop.stops_early) return false;
  sinker self = {.e = e,
                 .values = OAR_NEW(e->scratch, value_info, e->body->value_count),
                 .needed = OAR_NEW(e->scratch, bool, e->body->value_count)};
  if (e->scratch->failed) return false;
  find_accumulators(&self);
  if (!self.terms.count) return false;
  choose_methods(&self);
  if (!choose_terms(&self)) return false;

  oar_apply_edits(e, outputs);
  OAR_EACH (t, self.terms) {
    if (!t->is_sunk || !oar_builder_ok(e->b)) continue;
    oar_value **total = &outputs[t->accumulator], *sum = sum_of(&self, t->value);
    e->b->scope.source_info = t->add->source_info;
    *total =
        oar_is_zeros(*total) ? oar_broadcast_like(e->b, sum, *total) : oar_add(e->b, *total, sum);
  }
  return true;
}

oar_error *oar_sink_accumulations_pass(oar_graph **graph, const oar_pass_context *context) {
  return oar_rewrite_loops(*graph, context, sink_accumulations);
}
