// Reverse-mode differentiation in two sweeps. A forward sweep marks the values that require a
// gradient. A backward sweep then applies each op's VJP and accumulates the results.
#include "framework/autodiff/backward.h"

#include <string.h>

#include "framework/autodiff/recompute.h"
#include "framework/ir/emit.h"
#include "framework/ir/widening.h"

// What a backward pass knows about one floating value.
typedef struct {
  bool requires_grad;           // The value is one of the xs, or depends on one.
  bool is_stop;                 // No gradient flows back through the value.
  OAR_LIST(oar_value *) terms;  // The contributions to its gradient, one from each reader.
} gradient_info;

// One backward pass, over the ops between two savepoints.
typedef struct {
  oar_builder *b;
  oar_arena arena;
  oar_graph_savepoint start, end;
  gradient_info *values;  // Indexed by value id - start.value_count.
  // For each op, indexed by op->index - start.op_count, the op whose inputs and outputs its VJP
  // reads: the op itself, or its recomputed copy. See recompute.h.
  const oar_op **forward_ops;
} backward_pass;

// ---- Which values require gradients ----

// Returns NULL for a value that can have no gradient in this pass.
static gradient_info *info_of(const backward_pass *pass, const oar_value *value) {
  if (!value || !oar_is_floating(value->type.dtype)) return NULL;
  if (value->id < pass->start.value_count || value->id >= pass->end.value_count) return NULL;
  return &pass->values[value->id - pass->start.value_count];
}

static bool requires_grad(const backward_pass *pass, const oar_value *value) {
  const gradient_info *info = info_of(pass, value);
  return info && info->requires_grad;
}

bool oar_is_differentiable_input(const oar_op *op, size_t index) {
  if (!op->inputs[index] || op->def->no_gradient) return false;
  return oar_port_at(op->def->inputs, index)->use != OAR_PORT_ATTRIBUTE;
}

static bool input_requires_grad(const backward_pass *pass, const oar_op *op, size_t index) {
  return oar_is_differentiable_input(op, index) && requires_grad(pass, op->inputs[index]);
}

static bool any_input_requires_grad(const backward_pass *pass, const oar_op *op) {
  for (size_t i = 0; i < op->input_count; i++) {
    if (input_requires_grad(pass, op, i)) return true;
  }
  return false;
}

static void mark_requires_grad(backward_pass *pass, oar_value_span xs, oar_value_span stops) {
  for (size_t i = 0; i < stops.count; i++) {
    gradient_info *stop = info_of(pass, stops.items[i]);
    if (stop) stop->is_stop = true;
  }
  for (size_t i = 0; i < xs.count; i++) {
    gradient_info *x = info_of(pass, xs.items[i]);
    if (x) x->requires_grad = true;
  }
  for (size_t index = pass->start.op_count; index < pass->end.op_count; index++) {
    const oar_op *op = pass->b->graph->ops.items[index];
    if (!any_input_requires_grad(pass, op)) continue;
    for (size_t i = 0; i < op->output_count; i++) {
      gradient_info *output = info_of(pass, op->outputs[i]);
      if (output && !output->is_stop) output->requires_grad = true;
    }
  }
}

// ---- Accumulating gradients ----

// Adds a term to a value's gradient. A VJP may give the term in a broadcast shape.
static void accumulate(backward_pass *pass, oar_value *value, oar_value *gradient) {
  oar_builder *b = pass->b;
  if (!gradient || !requires_grad(pass, value)) return;
  if (!oar_graph_contains(b->graph, gradient)) {
    oar_fail(b, "the op's VJP gave a value of another program");
    return;
  }
  if (gradient->type.dtype != value->type.dtype) {
    oar_fail(b, "the gradient of a %s value must have that type too, but is %s",
             oar_dtype_name(value->type.dtype), oar_dtype_name(gradient->type.dtype));
    return;
  }
  gradient_info *info = info_of(pass, value);
  oar_value *term = oar_sum_like(b, gradient, value);
  if (!OAR_PUSH(&pass->arena, info->terms, term)) oar_fail_with(b, oar_out_of_memory());
}

// Returns the sum of the terms that have reached a value, or NULL if none has.
static oar_value *total_gradient(backward_pass *pass, const oar_value *value) {
  gradient_info *info = info_of(pass, value);
  if (!info || !info->terms.count) return NULL;
  if (info->terms.count > 1) {
    info->terms.items[0] =
        OAR_EMIT(pass->b, "add_n", .inputs = info->terms.items, .input_count = info->terms.count);
    info->terms.count = 1;
  }
  return info->terms.items[0];
}

// ---- The VJP of one op ----

// Differentiates a composite that has no VJP of its own, by building its decomposition and
// differentiating that. Common-subexpression elimination later merges this second forward
// computation with the first.
static void vjp_by_decomposition(oar_builder *b, const oar_vjp_args *args,
                                 oar_value **input_grads) {
  oar_graph_savepoint start = oar_graph_take_savepoint(b->graph);
  oar_op *copy = oar_pending_copy(b, args->op, args->inputs);
  oar_value **xs = OAR_NEW(&b->graph->arena, oar_value *, args->input_count);
  oar_value **ys = OAR_NEW(&b->graph->arena, oar_value *, args->output_count);
  if (!oar_builder_ok(b)) return;

  // Give each port a value of its own, so that a value that is passed twice gets two gradients.
  for (size_t i = 0; i < args->input_count; i++) {
    if (args->stop_gradients[i]) continue;
    xs[i] = oar_identity(b, args->inputs[i]);
    copy->inputs[i] = xs[i];
  }
  if (!oar_builder_ok(b)) return;

  if (copy->updates_state) {
    oar_value *const *outputs = oar_op_add_without_updates(b, copy);
    if (outputs) memcpy(ys, outputs, args->output_count * sizeof(oar_value *));
  } else {
    oar_emit_decomposition(b, copy, ys);
  }
  oar_append_backward_since(b, start, (oar_value_span){.items = ys, .count = args->output_count},
                            args->output_grads,
                            (oar_value_span){.items = xs, .count = args->input_count}, input_grads);
}

// Whether the op is on half types, and has its VJP computed in float32.
static bool needs_widened_vjp(const oar_op *op) {
  return (op->def->widens || op->def->widens_vjp) && oar_half_type_of(op) != OAR_ANY_DTYPE;
}

// Runs the VJP on a float32 copy of the op, so that it reads results that were never rounded. Each
// gradient is rounded once, after its broadcast is undone. Common-subexpression elimination later
// merges the copy with the forward computation.
static void widened_vjp(backward_pass *pass, const oar_vjp_args *args, oar_value **input_grads) {
  oar_builder *b = pass->b;
  oar_op *copy = oar_pending_widened_copy(b, args->op);
  oar_value **output_grads = OAR_NEW(&pass->arena, oar_value *, args->output_count);
  if (!copy || !output_grads) return;
  copy->name = NULL;
  copy->created_inputs = 0;

  oar_vjp_args wide = *args;
  wide.op = copy;
  wide.inputs = copy->inputs;
  wide.outputs = oar_op_add(b, copy);
  wide.output_grads = output_grads;
  for (size_t i = 0; i < args->output_count; i++) {
    output_grads[i] = oar_widened(b, args->output_grads[i]);
  }
  if (oar_builder_ok(b)) copy->def->vjp(b, &wide, input_grads);

  for (size_t i = 0; i < args->input_count; i++) {
    if (args->stop_gradients[i] || !input_grads[i]) continue;
    oar_value *total = oar_sum_like(b, input_grads[i], args->inputs[i]);
    input_grads[i] = oar_cast(b, total, args->inputs[i]->type.dtype);
  }
}

// A VJP may rely on a gradient for every floating output, so unused outputs get zeros.
static void fill_unused_with_zeros(oar_builder *b, const oar_op *op, oar_value **output_grads) {
  for (size_t i = 0; i < op->output_count; i++) {
    if (output_grads[i] || !oar_is_floating(op->outputs[i]->type.dtype)) continue;
    output_grads[i] = oar_full_like(b, op->outputs[i], 0);
  }
}

// Computes the gradients of an op's inputs from those of its outputs, and accumulates them.
static void apply_vjp(backward_pass *pass, const oar_op *op, oar_value **output_grads) {
  oar_builder *b = pass->b;
  bool *stop_gradients = OAR_NEW(&pass->arena, bool, op->input_count);
  oar_value **input_grads = OAR_NEW(&pass->arena, oar_value *, op->input_count);
  if (!stop_gradients || !input_grads) return;
  for (size_t i = 0; i < op->input_count; i++) {
    stop_gradients[i] = !input_requires_grad(pass, op, i);
  }

  if (op->def->recomputes) oar_recompute(b, op, pass->start.op_count, pass->forward_ops);
  const oar_op *forward = pass->forward_ops[op->index - pass->start.op_count];
  const oar_vjp_args args = {
      .op = forward,
      .inputs = forward->inputs,
      .outputs = forward->outputs,
      .output_grads = output_grads,
      .stop_gradients = stop_gradients,
      .input_count = op->input_count,
      .output_count = op->output_count,
  };
  if (op->def->vjp) {
    if (!op->def->vjp_skips_unused) fill_unused_with_zeros(b, op, output_grads);
    if (needs_widened_vjp(op)) {
      widened_vjp(pass, &args, input_grads);
    } else if (oar_builder_ok(b)) {
      op->def->vjp(b, &args, input_grads);
    }
  } else if (op->def->decompose) {
    vjp_by_decomposition(b, &args, input_grads);
  } else {
    oar_fail(b, "a gradient is needed, but %s has no VJP", op->def->type);
  }

  for (size_t i = 0; i < op->input_count && oar_builder_ok(b); i++) {
    if (!stop_gradients[i]) accumulate(pass, op->inputs[i], input_grads[i]);
  }
}

// ---- The backward sweep ----

// Every reader of the op's outputs comes later in the graph, so their gradients are complete.
static void backpropagate_through(backward_pass *pass, const oar_op *op) {
  oar_value **output_grads = OAR_NEW(&pass->arena, oar_value *, op->output_count);
  if (!output_grads) return;
  oar_scope outer = oar_enter_rule(pass->b, op);
  // A VJP that draws random numbers must not repeat those of its op.
  pass->b->scope.random_stream = ~op->random_stream;

  bool has_gradient = false;
  for (size_t i = 0; i < op->output_count; i++) {
    oar_value *total = total_gradient(pass, op->outputs[i]);
    if (!total || info_of(pass, op->outputs[i])->is_stop) continue;
    output_grads[i] = total;
    has_gradient = true;
  }
  if (has_gradient && any_input_requires_grad(pass, op)) apply_vjp(pass, op, output_grads);
  oar_leave_rule(pass->b, outer);
}

static void differentiate(oar_builder *b, oar_graph_savepoint start, oar_value_span ys,
                          oar_value *const *seeds, oar_value_span xs, oar_value_span stops,
                          oar_value **gradients) {
  if (!oar_builder_ok(b)) return;
  backward_pass pass = {.b = b, .start = start, .end = oar_graph_take_savepoint(b->graph)};
  pass.values = OAR_NEW(&pass.arena, gradient_info, pass.end.value_count - start.value_count);
  pass.forward_ops = oar_arena_copy(&pass.arena, b->graph->ops.items + start.op_count,
                                    pass.end.op_count - start.op_count, sizeof(oar_op *));
  if (pass.values && pass.forward_ops) {
    mark_requires_grad(&pass, xs, stops);
    for (size_t i = 0; i < ys.count; i++) accumulate(&pass, ys.items[i], seeds[i]);
    for (size_t index = pass.end.op_count; index-- > start.op_count && oar_builder_ok(b);) {
      backpropagate_through(&pass, b->graph->ops.items[index]);
    }
    for (size_t i = 0; i < xs.count; i++) gradients[i] = total_gradient(&pass, xs.items[i]);
  }
  if (pass.arena.failed) oar_fail_with(b, oar_out_of_memory());
  oar_arena_free(&pass.arena);
}

void oar_append_backward(oar_builder *b, oar_value *y, oar_value *y_gradient, oar_value_span xs,
                         oar_value_span stops, oar_value **gradients) {
  const oar_graph_savepoint empty_graph = {0};
  const oar_value_span ys = {.items = &y, .count = 1};
  differentiate(b, empty_graph, ys, &y_gradient, xs, stops, gradients);
}

void oar_append_backward_since(oar_builder *b, oar_graph_savepoint start, oar_value_span ys,
                               oar_value *const *seeds, oar_value_span xs, oar_value **gradients) {
  const oar_value_span no_stops = {0};
  differentiate(b, start, ys, seeds, xs, no_stops, gradients);
}

// ---- Reachability and names ----

static bool is_any_output_reached(const oar_op *op, const bool *reached) {
  for (size_t i = 0; i < op->output_count; i++) {
    if (reached[op->outputs[i]->id]) return true;
  }
  return false;
}

void oar_mark_gradient_paths(const oar_graph *graph, const oar_value *y, bool *reached) {
  reached[y->id] = true;
  for (size_t index = y->op->index + 1; index-- > 0;) {
    const oar_op *op = graph->ops.items[index];
    if (!is_any_output_reached(op, reached)) continue;
    for (size_t i = 0; i < op->input_count; i++) {
      const oar_value *input = op->inputs[i];
      if (!oar_is_differentiable_input(op, i)) continue;
      if (oar_is_floating(input->type.dtype)) reached[input->id] = true;
    }
  }
}

void oar_name_gradient(oar_builder *b, const oar_value *x, oar_value *gradient) {
  if (!gradient || !x->name) return;
  const char *name = oar_arena_printf(b->graph->persistent, "%s@grad", x->name);
  for (int n = 1; name && oar_hash_table_get(&b->graph->values_by_name, name); n++) {
    name = oar_arena_printf(b->graph->persistent, "%s@grad_%d", x->name, n);
  }
  if (name) oar_graph_name(b->graph, name, gradient);
}
