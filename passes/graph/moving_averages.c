// Lowers each update that has a momentum, an exponential moving average, to arithmetic and a plain
// update:
//
//   state = (1 - momentum) * state + momentum * target
//
// Several such updates may share a state, as when one batch norm is applied twice. They are chained
// in graph order: each starts from the result of the one before, and the state is written once.
#include "framework/ir/emit.h"
#include "ops/primitive/scalar_maps.h"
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
// A target that is the state itself means "no update". An update on a conditional path has the
// target where(condition, x, state), whose last input means the same. In both cases the average
// must stay exactly as it is, rather than be mixed with the old state.
static oar_value *move_towards(oar_builder *b, const moving_average *average, oar_value *target,
                               double momentum) {
  if (is_old_state(average, target)) return average->current;
  const oar_op *producer = target->op;
  bool is_where = producer->def->kind == OAR_KIND_MAP && producer->def->map == OAR_MAP_where;
  if (is_where && is_old_state(average, producer->inputs[2])) {
    oar_value *moved = move_towards(b, average, producer->inputs[1], momentum);
    return oar_where(b, producer->inputs[0], moved, average->current);
  }
  oar_value *old_part = oar_scaled(b, average->current, 1 - momentum);
  oar_value *new_part = oar_scaled(b, oar_widened(b, target), momentum);
  return oar_add(b, old_part, new_part);
}

// Removes an update that has a momentum, and adds it to its state's chain.
static bool chain_update(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)outputs;
  if (!oar_is_moving_average(op)) return false;
  moving_average_list *averages = context;
  oar_value *state = op->inputs[0];
  if (!find_average(averages, state)) {
    const moving_average start = {.state = state, .current = oar_widened(b, state)};
    if (!OAR_PUSH(&b->graph->arena, *averages, start)) return true;
  }
  moving_average *average = find_average(averages, state);
  average->current = move_towards(b, average, op->inputs[1], oar_float_attribute(op, "momentum"));
  average->source_info = op->source_info;
  return true;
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
  const oar_rewriter rewriter = {
      .rule = chain_update, .finish = emit_plain_updates, .context = &averages};
  return oar_rewrite(*graph, &rewriter);
}
