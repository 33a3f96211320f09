// Two dataflow analyses of a loop's body, one forward and one backward, each to a fixed point.
#include "ops/primitive/loop_activity.h"

#include "framework/autodiff/backward.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/sharding.h"

// Sets a floating value's flag, and returns whether that changed it.
static bool mark(bool *flags, const oar_value *value) {
  if (flags[value->id] || !oar_is_floating(value->type.dtype)) return false;
  flags[value->id] = true;
  return true;
}

// Marks each of the first `count` values of `to` whose counterpart in `from` is marked. Returns
// whether that changed any.
static bool carry_marks(size_t count, const bool *from_flags, oar_value_list from, bool *to_flags,
                        oar_value_list to) {
  bool has_changed = false;
  for (size_t i = 0; i < count; i++) {
    if (from_flags[from.items[i]->id]) has_changed |= mark(to_flags, to.items[i]);
  }
  return has_changed;
}

static void spread_varied(const oar_subgraph *body, bool *flags) {
  OAR_EACH (item, body->ops) {
    const oar_op *op = *item;
    bool is_varied = false;
    for (size_t i = 0; i < op->input_count && !is_varied; i++) {
      is_varied = oar_is_differentiable_input(op, i) && flags[op->inputs[i]->id];
    }
    for (size_t i = 0; is_varied && i < op->output_count; i++) mark(flags, op->outputs[i]);
  }
}

static void spread_useful(const oar_subgraph *body, bool *flags) {
  for (size_t index = body->ops.count; index-- > 0;) {
    const oar_op *op = body->ops.items[index];
    bool is_useful = false;
    for (size_t i = 0; i < op->output_count; i++) is_useful |= flags[op->outputs[i]->id];
    for (size_t i = 0; is_useful && i < op->input_count; i++) {
      if (oar_is_differentiable_input(op, i)) mark(flags, op->inputs[i]);
    }
  }
}

// Whether the op's derivative is finite, whatever its inputs hold.
static bool has_finite_derivative(const oar_op *op) {
  const oar_op_def *def = op->def;
  if (def->is_view || def->kind == OAR_KIND_CAST || def->sharding.linearity == OAR_LINEAR) {
    return true;
  }
  if (def->kind != OAR_KIND_MAP) return false;
  if (def->map != OAR_MAP_multiply) return def->map == OAR_MAP_where;
  return oar_known_data(op->inputs[0]) || oar_known_data(op->inputs[1]);
}

// Whether an iteration in which only some of the active values are useful could get a NaN from the
// zero gradient of another.
static bool has_idle_op(const oar_subgraph *body, const oar_loop_activity *activity,
                        const bool *is_useful_now) {
  OAR_EACH (item, body->ops) {
    const oar_op *op = *item;
    for (size_t i = 0; i < op->output_count; i++) {
      size_t id = op->outputs[i]->id;
      bool is_idle = activity->is_varied[id] && activity->is_useful[id] && !is_useful_now[id];
      if (is_idle && !has_finite_derivative(op)) return true;
    }
  }
  return false;
}

oar_loop_activity oar_analyse_activity(oar_arena *arena, const oar_op *loop,
                                       const bool *stop_gradients, oar_value *const *output_grads) {
  const oar_subgraph *body = oar_loop_body(loop);
  size_t carried = oar_loop_of(loop).carried.count;
  bool *varied = OAR_NEW(arena, bool, body->value_count);
  bool *useful = OAR_NEW(arena, bool, body->value_count);
  bool *in_last = OAR_NEW(arena, bool, body->value_count);
  bool *before_last = OAR_NEW(arena, bool, body->value_count);
  oar_loop_activity activity = {
      .is_varied = varied, .is_useful = useful, .is_useful_in_last = in_last};
  if (arena->failed) return activity;

  for (size_t i = 0; i < body->arguments.count; i++) {
    if (!stop_gradients[OAR_LOOP_OPERANDS + i]) mark(varied, body->arguments.items[i]);
  }
  do {
    spread_varied(body, varied);
  } while (carry_marks(carried, varied, body->results, varied, body->arguments));

  for (size_t i = 0; i < loop->output_count; i++) {
    if (!output_grads[i]) continue;
    mark(in_last, body->results.items[i]);
    if (i >= carried) mark(before_last, body->results.items[i]);
  }
  spread_useful(body, in_last);
  carry_marks(carried, in_last, body->arguments, before_last, body->results);
  spread_useful(body, before_last);
  memcpy(useful, in_last, body->value_count * sizeof(bool));
  while (carry_marks(carried, useful, body->arguments, useful, body->results)) {
    spread_useful(body, useful);
  }
  activity.last_iteration_differs =
      has_idle_op(body, &activity, in_last) || has_idle_op(body, &activity, before_last);
  return activity;
}
