#include "framework/autodiff/backward.h"

#include "framework/autodiff/recompute.h"
#include "framework/ir/emit.h"
#include "framework/ir/widening.h"

// What a sweep knows about one value.
typedef struct {
  bool wanted;   // It is, or depends on, one of the xs.
  bool stopped;  // Nothing flows through it.
  OAR_LIST(oar_value *) terms;
} slot;

// One backward sweep over the ops that were added since `start`.
typedef struct {
  oar_builder *b;
  oar_arena arena;
  oar_graph_savepoint start, end;
  slot *slots;
  const oar_op **stand_ins;  // By index: the op whose values a VJP reads. See recompute.h.
} sweep;

static void run_sweep(oar_builder *b, oar_graph_savepoint start, oar_value_span ys,
                      oar_value *const *seeds, oar_value_span xs, oar_value_span stops,
                      oar_value **gradients);

// NULL for a value that can have no gradient in this sweep.
static slot *slot_of(const sweep *s, const oar_value *value) {
  if (!value || !oar_is_floating(value->type.dtype)) return NULL;
  if (value->id < s->start.value_count || value->id >= s->end.value_count) return NULL;
  return &s->slots[value->id - s->start.value_count];
}

static bool is_wanted(const sweep *s, const oar_value *value) {
  const slot *found = slot_of(s, value);
  return found && found->wanted;
}

static bool passes_gradients(const oar_op *op, size_t input) {
  return !op->def->no_gradient && oar_port_at(op->def->inputs, input)->use != OAR_PORT_ATTRIBUTE;
}

static void spread_wanted(sweep *s) {
  for (size_t index = s->start.op_count; index < s->end.op_count; index++) {
    const oar_op *op = s->b->graph->ops.items[index];
    bool wanted = false;
    for (size_t i = 0; i < op->input_count; i++) {
      wanted |= passes_gradients(op, i) && is_wanted(s, op->inputs[i]);
    }
    for (size_t i = 0; wanted && i < op->output_count; i++) {
      slot *output = slot_of(s, op->outputs[i]);
      if (output && !output->stopped) output->wanted = true;
    }
  }
}

static void contribute(sweep *s, oar_value *value, oar_value *gradient) {
  if (!gradient || !is_wanted(s, value)) return;
  if (!oar_graph_contains(s->b->graph, gradient)) {
    oar_fail(s->b, "its VJP gave a value of another program");
  } else if (gradient->type.dtype != value->type.dtype) {
    oar_fail(s->b, "the gradient of a %s value is %s", oar_dtype_name(value->type.dtype),
             oar_dtype_name(gradient->type.dtype));
  } else if (!OAR_PUSH(&s->arena, slot_of(s, value)->terms, oar_sum_like(s->b, gradient, value))) {
    oar_fail_with(s->b, oar_out_of_memory());
  }
}

// The sum of what has flowed back to a value, or NULL.
static oar_value *total_of(sweep *s, const oar_value *value) {
  slot *found = slot_of(s, value);
  if (!found || !found->terms.count) return NULL;
  if (found->terms.count > 1) {
    found->terms.items[0] =
        OAR_EMIT(s->b, "add_n", .inputs = found->terms.items, .input_count = found->terms.count);
    found->terms.count = 1;
  }
  return found->terms.items[0];
}

// The VJP of a composite that has none: builds its decomposition again and sweeps over that. The
// passes later merge the copy with the forward computation.
static void vjp_by_decomposition(sweep *s, const oar_vjp_args *args, oar_value **input_grads) {
  oar_builder *b = s->b;
  oar_graph_savepoint start = oar_graph_take_savepoint(b->graph);
  oar_op *copy = oar_pending_copy(b, args->op, args->inputs);
  oar_value **xs = OAR_NEW(&b->graph->arena, oar_value *, args->input_count);
  oar_value **ys = OAR_NEW(&b->graph->arena, oar_value *, args->output_count);
  if (!oar_builder_ok(b)) return;
  for (size_t i = 0; i < args->input_count; i++) {
    // An input of its own for each port, even where one value is passed twice.
    if (!args->stop_gradients[i]) xs[i] = copy->inputs[i] = oar_identity(b, args->inputs[i]);
  }
  if (oar_builder_ok(b) && !copy->updates_state) oar_emit_decomposition(b, copy, ys);
  if (copy->updates_state && oar_op_add_without_updates(b, copy)) {
    memcpy(ys, b->last_outputs, args->output_count * sizeof(oar_value *));
  }
  run_sweep(b, start, (oar_value_span){ys, args->output_count}, args->output_grads,
            (oar_value_span){xs, args->input_count}, (oar_value_span){0}, input_grads);
}

// The half type that an op's VJP is widened from, or OAR_ANY_DTYPE. One that only moves elements
// has no need.
static oar_dtype half_type_of_vjp(const oar_op *op) {
  switch (op->def->kind) {
    case OAR_KIND_MAP:
    case OAR_KIND_REDUCE:
    case OAR_KIND_MATMUL:
    case OAR_KIND_GATHER:
    case OAR_KIND_WINDOW: return oar_half_type_of(op);
    default: return op->def->widens ? oar_half_type_of(op) : OAR_ANY_DTYPE;
  }
}

// Runs the VJP on a float32 copy of the op, so that it reads results that were never rounded. Each
// gradient is rounded once, after its broadcast is undone. The passes later merge the copy with the
// forward computation.
static void widened_vjp(sweep *s, const oar_vjp_args *args, oar_value **input_grads) {
  oar_builder *b = s->b;
  oar_op *copy = oar_pending_widened_copy(b, args->op);
  oar_value **output_grads = OAR_NEW(&s->arena, oar_value *, args->output_count);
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

static void apply_vjp(sweep *s, const oar_op *op, oar_value **output_grads) {
  oar_builder *b = s->b;
  bool *stop_gradients = OAR_NEW(&s->arena, bool, op->input_count);
  oar_value **input_grads = OAR_NEW(&s->arena, oar_value *, op->input_count);
  if (!stop_gradients || !input_grads) return;
  bool needed = false;
  for (size_t i = 0; i < op->input_count; i++) {
    stop_gradients[i] = !passes_gradients(op, i) || !is_wanted(s, op->inputs[i]);
    needed |= !stop_gradients[i];
  }
  if (!needed) return;

  if (op->def->recomputes) oar_recompute(b, op, s->start.op_count, s->stand_ins);
  const oar_op *seen = s->stand_ins[op->index - s->start.op_count];
  const oar_vjp_args args = {seen,           seen->inputs,    seen->outputs,   output_grads,
                             stop_gradients, op->input_count, op->output_count};
  if (op->def->vjp) {
    for (size_t i = 0; i < op->output_count && !op->def->recomputes; i++) {
      if (output_grads[i] || !oar_is_floating(op->outputs[i]->type.dtype)) continue;
      output_grads[i] = oar_full_like(b, op->outputs[i], 0);
    }
    if (half_type_of_vjp(op)) {
      widened_vjp(s, &args, input_grads);
    } else if (oar_builder_ok(b)) {
      op->def->vjp(b, &args, input_grads);
    }
  } else if (op->def->decompose) {
    vjp_by_decomposition(s, &args, input_grads);
  } else {
    oar_fail(b, "a gradient is needed, but %s has no VJP", op->def->type);
  }
  for (size_t i = 0; i < op->input_count && oar_builder_ok(b); i++) {
    if (!stop_gradients[i]) contribute(s, op->inputs[i], input_grads[i]);
  }
}

static void step_back(sweep *s, const oar_op *op) {
  oar_value **output_grads = OAR_NEW(&s->arena, oar_value *, op->output_count);
  if (!output_grads) return;
  oar_scope outer = oar_enter_rule(s->b, op);
  s->b->scope.random_stream =
      ~op->random_stream;  // A VJP that draws does not repeat its op's numbers.
  bool reached = false;
  for (size_t i = 0; i < op->output_count; i++) {
    oar_value *total = total_of(s, op->outputs[i]);
    if (total && !slot_of(s, op->outputs[i])->stopped) output_grads[i] = total;
    reached |= output_grads[i] != NULL;
  }
  if (reached) apply_vjp(s, op, output_grads);
  oar_leave_rule(s->b, outer);
}

static void run_sweep(oar_builder *b, oar_graph_savepoint start, oar_value_span ys,
                      oar_value *const *seeds, oar_value_span xs, oar_value_span stops,
                      oar_value **gradients) {
  if (!oar_builder_ok(b)) return;
  sweep s = {.b = b, .start = start, .end = oar_graph_take_savepoint(b->graph)};
  s.slots = OAR_NEW(&s.arena, slot, s.end.value_count - start.value_count);
  s.stand_ins = oar_arena_copy(&s.arena, b->graph->ops.items + start.op_count,
                               s.end.op_count - start.op_count, sizeof(oar_op *));
  if (s.slots && s.stand_ins) {
    for (size_t i = 0; i < stops.count; i++) {
      if (slot_of(&s, stops.items[i])) slot_of(&s, stops.items[i])->stopped = true;
    }
    for (size_t i = 0; i < xs.count; i++) {
      if (slot_of(&s, xs.items[i])) slot_of(&s, xs.items[i])->wanted = true;
    }
    spread_wanted(&s);
    for (size_t i = 0; i < ys.count; i++) contribute(&s, ys.items[i], seeds[i]);
    for (size_t index = s.end.op_count; index-- > start.op_count && oar_builder_ok(b);) {
      step_back(&s, b->graph->ops.items[index]);
    }
    for (size_t i = 0; i < xs.count; i++) gradients[i] = total_of(&s, xs.items[i]);
  }
  if (s.arena.failed) oar_fail_with(b, oar_out_of_memory());
  oar_arena_free(&s.arena);
}

void oar_append_backward(oar_builder *b, oar_value *y, oar_value *y_gradient, oar_value_span xs,
                         oar_value_span stops, oar_value **gradients) {
  run_sweep(b, (oar_graph_savepoint){0}, (oar_value_span){&y, 1}, &y_gradient, xs, stops,
            gradients);
}

void oar_append_backward_since(oar_builder *b, oar_graph_savepoint start, oar_value_span ys,
                               oar_value *const *seeds, oar_value_span xs, oar_value **gradients) {
  run_sweep(b, start, ys, seeds, xs, (oar_value_span){0}, gradients);
}

void oar_mark_gradient_paths(const oar_graph *graph, const oar_value *y, bool *reached) {
  reached[y->id] = true;
  for (size_t index = y->op->index + 1; index-- > 0;) {
    const oar_op *op = graph->ops.items[index];
    bool flows = false;
    for (size_t i = 0; i < op->output_count; i++) flows |= reached[op->outputs[i]->id];
    for (size_t i = 0; flows && i < op->input_count; i++) {
      const oar_value *input = op->inputs[i];
      if (!input || !passes_gradients(op, i)) continue;
      reached[input->id] |= oar_is_floating(input->type.dtype);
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
