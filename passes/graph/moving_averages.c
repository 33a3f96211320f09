// Lowers each update that has a momentum, an exponential moving average, to arithmetic and a plain
// update:
//
//   state = (1 - momentum) * state + momentum * target
//
// Several such updates may share a state, as when one batch norm is applied twice. They are chained
// in graph order: each starts from the result of the one before, and the state is written once.
// A loop carries the averages that its body updates.
#include "framework/autodiff/recompute.h"
#include "framework/ir/emit.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/map.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/effects.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

// The chain of updates of one state.
typedef struct {
  oar_value *state;
  oar_value *current;  // The average after the updates so far, in float32 if the state is half.
  const oar_source_info *source_info;  // The source of the latest update in the chain.
} moving_average;

typedef OAR_LIST(moving_average) moving_average_list;

static moving_average *find_average(const moving_average_list *averages, const oar_value *state) {
  OAR_EACH (average, *averages) {
    if (average->state->op->state == state->op->state) return average;
  }
  return NULL;
}

// Returns whether `value` is the average's state as it was at the start of the step, or a cast of
// it.
static bool is_old_state(const moving_average *average, const oar_value *value) {
  if (value->op->def->kind == OAR_KIND_CAST) value = value->op->inputs[0];
  return value->op->state == average->state->op->state;
}

// Returns the average after one more update towards `target`.
//
// A target that is the state itself means "no update". So does the last input of a conditional
// target, where(condition, x, state). In both cases the average must stay exactly as it is, rather
// than be mixed with the old state.
static oar_value *move_towards(oar_builder *b, const moving_average *average, oar_value *target,
                               double momentum) {
  if (is_old_state(average, target)) return average->current;
  const oar_op *producer = target->op;
  if (oar_is_map(producer, OAR_MAP_where) && is_old_state(average, producer->inputs[2])) {
    oar_value *moved = move_towards(b, average, producer->inputs[1], momentum);
    return oar_where(b, producer->inputs[0], moved, average->current);
  }
  oar_value *old_part = oar_scaled(b, average->current, 1 - momentum);
  oar_value *new_part = oar_scaled(b, oar_widened(b, target), momentum);
  return oar_add(b, old_part, new_part);
}

// Starts a state's chain, unless it has one. Returns NULL on failure. The result is valid until the
// next call.
static moving_average *average_of(oar_builder *b, moving_average_list *averages, oar_value *state) {
  if (!find_average(averages, state)) {
    const moving_average start = {.state = state, .current = oar_widened(b, state)};
    if (oar_builder_ok(b)) OAR_PUSH(&b->graph->arena, *averages, start);
  }
  return oar_builder_ok(b) ? find_average(averages, state) : NULL;
}

// ---- Loops ----

static oar_interceptor chain_update;

// Whether a loop's body, or one that is nested in it, updates the loop's input `index`.
static bool updates_input(const oar_op *loop, size_t index) {
  const oar_subgraph *body = oar_loop_body(loop);
  const oar_value *argument = body->arguments.items[index - OAR_LOOP_OPERANDS];
  OAR_EACH (item, body->ops) {
    const oar_op *op = *item;
    if (op->def->kind == OAR_KIND_UPDATE && op->inputs[0] == argument) return true;
    if (!oar_is_loop(op) || !op->updates_state || oar_loop_of(op).replays) continue;
    for (size_t i = OAR_LOOP_OPERANDS; i < op->input_count; i++) {
      if (op->inputs[i] == argument && updates_input(op, i)) return true;
    }
  }
  return false;
}

typedef struct {
  const oar_op *op;
  moving_average_list *averages;
  oar_value_list states;  // Their averages are carried after the loop's own carried values.
} averaging_loop;

static void build_averaging_body(oar_builder *b, oar_value *const *arguments, size_t count,
                                 void *user) {
  const averaging_loop *self = user;
  size_t carried = oar_loop_of(self->op).carried.count, added = self->states.count;
  oar_value_list own = {0};
  for (size_t i = 0; i < count; i++) {
    if (i >= carried && i < carried + added) {
      find_average(self->averages, self->states.items[i - carried])->current = arguments[i];
    } else {
      OAR_PUSH(&b->graph->arena, own, arguments[i]);
    }
  }
  b->intercept = chain_update;
  oar_value **results = oar_inline_block(b, oar_loop_body(self->op), own.items);
  if (!results) return;
  for (size_t i = 0; i < carried; i++) oar_output(b, results[i]);
  OAR_EACH (state, self->states) oar_output(b, find_average(self->averages, *state)->current);
  for (size_t i = carried; i < self->op->output_count; i++) oar_output(b, results[i]);
}

static void carry_averages(oar_builder *b, const oar_op *op, moving_average_list *averages,
                           oar_value **outputs) {
  oar_loop loop = oar_loop_of(op);
  size_t own_count = loop.carried.count;
  averaging_loop self = {.op = op, .averages = averages};
  oar_value_list carried = {0};
  oar_append_values(b, &carried, loop.carried);
  for (size_t i = OAR_LOOP_OPERANDS; i < op->input_count; i++) {
    if (!op->inputs[i]->op->state || !updates_input(op, i)) continue;
    const moving_average *average = average_of(b, averages, op->inputs[i]);
    if (!average) return;
    OAR_PUSH(&b->graph->arena, self.states, op->inputs[i]);
    OAR_PUSH(&b->graph->arena, carried, average->current);
  }
  loop.carried = oar_span_of(carried);
  oar_value *const *results = oar_emit_loop(b, &loop, build_averaging_body, &self);
  if (!results) return;
  for (size_t i = 0; i < own_count; i++) outputs[i] = *results++;
  OAR_EACH (state, self.states) find_average(averages, *state)->current = *results++;
  for (size_t i = own_count; i < op->output_count; i++) outputs[i] = *results++;
}

static void drop_replayed_updates(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *const *results = oar_op_add_without_updates(b, oar_pending_copy(b, op, op->inputs));
  if (results) memcpy(outputs, results, op->output_count * sizeof(oar_value *));
}

// ---- The pass ----

// Removes an update that has a momentum, and adds it to its state's chain.
static bool chain_update(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  if (oar_is_loop(op) && op->updates_state) {
    if (oar_loop_of(op).replays) {
      drop_replayed_updates(b, op, outputs);
    } else {
      carry_averages(b, op, context, outputs);
    }
    return true;
  }
  if (!oar_is_moving_average(op)) return false;
  moving_average *average = average_of(b, context, op->inputs[0]);
  if (!average) return true;
  average->current = move_towards(b, average, op->inputs[1], oar_float_attribute(op, "momentum"));
  average->source_info = op->source_info;
  return true;
}

// The rule enters a loop's body by itself, once the loop carries the averages.
static bool enters_no_block(const oar_op *op) {
  (void)op;
  return false;
}

// Fails if a plain update writes a state that also holds a moving average.
static void refuse_conflicting_updates(oar_builder *b, const moving_average_list *averages) {
  OAR_EACH (item, b->graph->ops) {
    const oar_op *op = *item;
    if (op->def->kind != OAR_KIND_UPDATE) continue;
    const moving_average *average = find_average(averages, op->inputs[0]);
    if (!average) continue;
    b->scope.source_info = average->source_info;
    oar_fail(b, "keeps an average in \"%s\", which \"%s\" updates too", average->state->op->name,
             op->source_info->name);
  }
}

static void emit_plain_updates(oar_builder *b, void *context) {
  const moving_average_list *averages = context;
  refuse_conflicting_updates(b, averages);
  OAR_EACH (average, *averages) {
    if (is_old_state(average, average->current)) continue;
    b->scope.source_info = average->source_info;
    oar_update(b, average->state, oar_cast_like(b, average->current, average->state));
  }
}

oar_error *oar_moving_averages_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  moving_average_list averages = {0};
  const oar_rewriter rewriter = {.rule = chain_update,
                                 .enters_blocks = enters_no_block,
                                 .finish = emit_plain_updates,
                                 .context = &averages};
  return oar_rewrite(*graph, &rewriter);
}
