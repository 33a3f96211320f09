#include "framework/optimizers/frozen.h"

#include "framework/optimizers/optimizer.h"

// How a parameter is frozen. A running statistic is never trained, so only a group can freeze it.
typedef enum { NOT_FROZEN, UNTRAINED, FROZEN_BY_GROUPS } frozenness;

static bool is_frozen_by_groups(const oar_program *program, const oar_state *state) {
  OAR_EACH (minimization, program->optimizers) {
    if (!oar_parameter_options(&minimization->options, state->name).frozen) return false;
  }
  return program->optimizers.count > 0;
}

void oar_find_frozen(oar_builder *b, const oar_program *program) {
  static const frozenness untrained = UNTRAINED, by_groups = FROZEN_BY_GROUPS;
  oar_graph *graph = b->graph;
  bool *is_updated = OAR_NEW(&graph->arena, bool, graph->value_count);
  if (!oar_builder_ok(b)) return;
  // A program that trains nothing itself may have its weights written from outside.
  bool trains = false;
  OAR_EACH (op, graph->ops) {
    if ((*op)->def->kind != OAR_KIND_UPDATE) continue;
    bool is_trainable = (*op)->inputs[0]->op->state->trainable;
    // A decomposed batch norm has the updates of its running statistics here, and they train
    // nothing.
    is_updated[(*op)->inputs[0]->id] |= is_trainable || !oar_op_attribute(*op, "momentum");
    trains |= is_trainable;
  }
  OAR_EACH (op, graph->ops) {
    const oar_state *state = (*op)->state;
    if (!state || is_updated[(*op)->outputs[0]->id] || (state->trainable && !trains)) continue;
    oar_hash_table_put(&graph->arena, &graph->frozen, state->name,
                       is_frozen_by_groups(program, state) ? &by_groups : &untrained);
  }
}

// The value whose elements an op hands on, perhaps in another type or shape, or NULL.
static const oar_value *passed_on_by(const oar_op *op) {
  switch (op->def->kind) {
    case OAR_KIND_RESHAPE:
    case OAR_KIND_SLICE:
    case OAR_KIND_BROADCAST:
    case OAR_KIND_CAST:
    case OAR_KIND_CHECK:
    case OAR_KIND_FENCE: return op->inputs[0];
    case OAR_KIND_MAP: {
      // Unrolling gates a gradient by where(taken, x, stop_gradient(x)).
      const oar_op *other = op->input_count == 3 ? op->inputs[2]->op : NULL;
      bool is_gate = other && other->def->kind == OAR_KIND_RESHAPE;
      return is_gate && other->inputs[0] == op->inputs[1] ? op->inputs[1] : NULL;
    }
    default: return NULL;
  }
}

static frozenness frozenness_of(const oar_graph *complete, const oar_value *value) {
  while (value && !value->op->state) value = passed_on_by(value->op);
  const frozenness *found =
      value ? oar_hash_table_get(&complete->frozen, value->op->state->name) : NULL;
  return found ? *found : NOT_FROZEN;
}

bool oar_is_for_frozen_layer(const oar_graph *complete, const oar_op *is_training) {
  const oar_value *weight = is_training->inputs[0], *bias = is_training->inputs[1];
  if (!weight && !bias) return frozenness_of(complete, is_training->inputs[2]) == FROZEN_BY_GROUPS;
  return (!weight || frozenness_of(complete, weight)) && (!bias || frozenness_of(complete, bias));
}
