// Turns the updates that have a momentum into plain ones. Several may move one state, as when a
// batch norm is applied twice: each starts from where the one before it ended.
#include "ops/primitive/shorthands.h"
#include "passes/graph/rewrite.h"

typedef struct {
  oar_value *state, *value;
  const oar_source_info *source_info;  // Of the last update that moved it.
} average;

typedef OAR_LIST(average) averages;

bool oar_is_moving_average(const oar_op *op) {
  return op->def->kind == OAR_KIND_UPDATE && oar_op_attribute(op, "momentum");
}

static average *average_of(const averages *all, const oar_value *state) {
  OAR_EACH (item, *all) {
    if (item->state->op->state == state->op->state) return item;
  }
  return NULL;
}

// Whether `value` is the state as it stands, perhaps widened.
static bool is_state_of(const average *own, const oar_value *value) {
  if (value->op->def->kind == OAR_KIND_CAST) value = value->op->inputs[0];
  return value->op->state == own->state->op->state;
}

// A target that is the state itself, at least where a condition fails, leaves the average alone.
static oar_value *moved(oar_builder *b, const average *from, oar_value *target, double momentum) {
  const oar_op *op = target->op;
  if (is_state_of(from, target)) return from->value;
  if (op->def->kind == OAR_KIND_MAP && op->def->map == OAR_MAP_where &&
      is_state_of(from, op->inputs[2])) {
    return oar_where(b, op->inputs[0], moved(b, from, op->inputs[1], momentum), from->value);
  }
  oar_value *kept = oar_scaled(b, from->value, 1 - momentum);
  return oar_add(b, kept, oar_scaled(b, oar_widened(b, target), momentum));
}

static bool gather_averages(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)outputs;
  if (!oar_is_moving_average(op)) return false;
  averages *all = context;
  oar_value *state = op->inputs[0];
  if (!average_of(all, state)) {
    const average start = {state, oar_widened(b, state)};
    if (!OAR_PUSH(&b->graph->arena, *all, start)) return true;
  }
  average *own = average_of(all, state);
  own->value = moved(b, own, op->inputs[1], oar_float_attribute(op, "momentum"));
  own->source_info = op->source_info;
  return true;
}

static void update_averages(oar_builder *b, void *context) {
  const averages *all = context;
  OAR_EACH (op, b->graph->ops) {
    const average *rival =
        (*op)->def->kind == OAR_KIND_UPDATE ? average_of(all, (*op)->inputs[0]) : NULL;
    if (!rival) continue;
    b->scope.source_info = rival->source_info;
    oar_fail(b, "keeps an average in \"%s\", which \"%s\" updates too", rival->state->op->name,
             (*op)->source_info->name);
  }
  OAR_EACH (item, *all) {
    if (is_state_of(item, item->value)) continue;
    b->scope.source_info = item->source_info;
    oar_update(b, item->state, oar_cast_like(b, item->value, item->state));
  }
}

oar_error *oar_moving_averages_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  averages all = {0};
  const oar_rewriter rewriter = {
      .rule = gather_averages, .finish = update_averages, .context = &all};
  return oar_rewrite(*graph, &rewriter);
}
