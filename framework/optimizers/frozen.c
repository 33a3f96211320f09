// Classifies parameters as frozen or not, and traces a layer's inputs back to its parameters.
#include "framework/optimizers/frozen.h"

#include "framework/optimizers/options.h"

// A running statistic is never trained, so being untrained does not show that the user wants it
// frozen. Only a parameter group shows that.
typedef enum {
  NOT_FROZEN,
  UNTRAINED,         // No update trains it.
  FROZEN_BY_GROUPS,  // Also, every optimizer has a group that freezes it.
} frozen_status;

// The inputs of an `is_training` op.
enum { WEIGHT = 0, BIAS = 1, RUNNING_STATISTIC = 2 };

static bool is_frozen_by_groups(const oar_program *program, const oar_state *state) {
  OAR_EACH (optimizer, program->optimizers) {
    if (!oar_parameter_options(&optimizer->options, state->name).frozen) return false;
  }
  return program->optimizers.count > 0;
}

void oar_find_frozen(oar_builder *b, const oar_program *program) {
  static const frozen_status untrained = UNTRAINED, by_groups = FROZEN_BY_GROUPS;
  oar_graph *graph = b->graph;
  bool *is_updated = OAR_NEW(&graph->arena, bool, graph->value_count);
  if (!oar_builder_ok(b)) return;

  bool trains_something = false;
  OAR_EACH (op, graph->ops) {
    if ((*op)->def->kind != OAR_KIND_UPDATE) continue;
    const oar_value *target = (*op)->inputs[0];
    bool is_trainable = target->op->state->trainable;
    // A decomposed batch norm shows the updates of its running statistics, which are not training.
    bool is_running_average = !is_trainable && oar_op_attribute(*op, "momentum");
    if (!is_running_average) is_updated[target->id] = true;
    if (is_trainable) trains_something = true;
  }

  OAR_EACH (op, graph->ops) {
    const oar_state *state = (*op)->state;
    if (!state || is_updated[(*op)->outputs[0]->id]) continue;
    // If a program trains nothing itself, the host may be writing its weights between steps.
    if (state->trainable && !trains_something) continue;
    oar_hash_table_put(&graph->arena, &graph->frozen, state->name,
                       is_frozen_by_groups(program, state) ? &by_groups : &untrained);
  }
}

// Returns the input whose elements an op passes on, perhaps in another type or shape, or NULL.
static const oar_value *forwarded_input(const oar_op *op) {
  switch (op->def->kind) {
    case OAR_KIND_RESHAPE:
    case OAR_KIND_SLICE:
    case OAR_KIND_BROADCAST:
    case OAR_KIND_CAST:
    case OAR_KIND_CHECK:
    case OAR_KIND_FENCE: return op->inputs[0];
    default: return NULL;
  }
}

// Returns the status of the state that a value comes from. `value` may be NULL.
static frozen_status status_of(const oar_graph *complete, const oar_value *value) {
  while (value && !value->op->state) value = forwarded_input(value->op);
  if (!value) return NOT_FROZEN;
  const frozen_status *status = oar_hash_table_get(&complete->frozen, value->op->state->name);
  return status ? *status : NOT_FROZEN;
}

static bool is_absent_or_frozen(const oar_graph *complete, const oar_value *value) {
  return !value || status_of(complete, value) != NOT_FROZEN;
}

bool oar_is_for_frozen_layer(const oar_graph *complete, const oar_op *is_training) {
  const oar_value *weight = is_training->inputs[WEIGHT], *bias = is_training->inputs[BIAS];
  if (!weight && !bias) {
    return status_of(complete, is_training->inputs[RUNNING_STATISTIC]) == FROZEN_BY_GROUPS;
  }
  return is_absent_or_frozen(complete, weight) && is_absent_or_frozen(complete, bias);
}
