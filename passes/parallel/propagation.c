#include "passes/parallel/propagation.h"
#include "passes/graph/constants.h"

#include <math.h>

int oar_split_axis(const oar_op *op, const oar_op_plan *plan, size_t input) {
  const oar_type *type = &op->inputs[input]->type;
  for (int axis = 0; axis < type->rank; axis++) {
    if (type->shape[axis] != 1 && op->def->sharding.label(op, input, axis) == plan->label)
      return axis;
  }
  return -1;
}

// A reshape keeps the batch's place among the elements, which must fall within one axis.
static bool reshape_split(const oar_op *op, oar_split from, int64_t batch, oar_split *to) {
  const oar_type *result = &op->outputs[0]->type;
  int64_t inner = from.inner * oar_extents_around(&op->inputs[0]->type, from.axis).inner;
  for (int axis = 0; axis < result->rank; axis++) {
    oar_axis_extents around = oar_extents_around(result, axis);
    *to = (oar_split){axis, inner / around.inner};
    if (inner % around.inner == 0 && around.size % (batch * to->inner) == 0) return true;
  }
  return false;
}

// Decides how an op runs whose input `lead` is split. False if it cannot run by samples.
static bool plan_by_samples(const oar_batch_plan *plan, const oar_op *op, size_t lead) {
  const oar_sharding_rule *rule = &op->def->sharding;
  oar_split split = plan->values[op->inputs[lead]->id].split;
  oar_op_plan *own = &plan->ops[op->index];
  oar_value_plan *result = &plan->values[op->outputs[0]->id];
  *own = (oar_op_plan){.runs = OAR_BY_SAMPLES, .inner = split.inner};
  *result = (oar_value_plan){.spread = OAR_SPLIT};
  if (rule->regroups) return reshape_split(op, split, plan->batch, &result->split);

  own->label = rule->label(op, lead, split.axis);
  if (own->label == OAR_AXIS_MIXED) return false;
  if (oar_is_contracted_axis(own->label)) {
    oar_map fold = op->def->kind == OAR_KIND_REDUCE ? (oar_map)op->def->map : OAR_MAP_add;
    *result = (oar_value_plan){.spread = OAR_PARTIAL, .fold = fold};
  } else {
    result->split = (oar_split){.axis = own->label, .inner = split.inner};
  }

  // The other split inputs must be split alike.
  for (size_t i = 0; i < oar_operand_count(op); i++) {
    if (i == lead || !op->inputs[i]) continue;
    const oar_value_plan *input = &plan->values[op->inputs[i]->id];
    if (input->spread != OAR_SPLIT) continue;
    if (input->split.axis != oar_split_axis(op, own, i)) return false;
    if (input->split.inner != split.inner) return false;
  }
  return !rule->keeps_blocks || rule->keeps_blocks(op, split.axis, plan->batch * split.inner);
}

// Only a sum that has no other reader stays partial, so that nothing is exchanged twice.
static bool is_private_sum(const oar_batch_plan *plan, const size_t *reads,
                           const oar_value *value) {
  const oar_value_plan *own = &plan->values[value->id];
  return own->spread == OAR_PARTIAL && own->fold == OAR_MAP_add && reads[value->id] == 1;
}

// Whether the op of the shards' sum is the sum of the op of each, and no larger.
static bool passes_terms(const oar_batch_plan *plan, const size_t *reads, const oar_op *op) {
  size_t sums = 0, factors = 0, given = oar_operand_count(op);
  for (size_t i = 0; i < given; i++) {
    if (!op->inputs[i]) return false;
    double number;
    sums += is_private_sum(plan, reads, op->inputs[i]) &&
            (op->def->kind != OAR_KIND_MAP ||
             oar_same_shape(&op->inputs[i]->type, &op->outputs[0]->type));
    factors += oar_is_uniform_constant(op->inputs[i], &number) && isfinite(number);
  }
  if (!sums) return false;
  switch (op->def->sharding.linearity) {
    case OAR_NONLINEAR: return false;
    case OAR_LINEAR: return sums == given;
    case OAR_BILINEAR: return factors == 1;
  }
  return false;
}

// An op with no sharding rule, or with nothing to split, runs once on the gathered batch. So does
// everything if the batch is one sample, whose axis could not be told from others.
static bool must_run_once(const oar_batch_plan *plan, const oar_op *op) {
  const oar_sharding_rule *rule = &op->def->sharding;
  bool has_rule = rule->label || rule->regroups;
  return plan->batch == 1 || !has_rule || !oar_element_count(&op->outputs[0]->type);
}

static void plan_op(oar_builder *b, const oar_batch_plan *plan, const size_t *reads,
                    const oar_op *op) {
  if (must_run_once(plan, op)) return;
  for (size_t i = 0; i < oar_operand_count(op); i++) {
    const oar_value *input = oar_op_input(op, i);
    if (!input || plan->values[input->id].spread != OAR_SPLIT) continue;
    if (plan_by_samples(plan, op, i)) return;
    b->scope.source_info = op->source_info;
    oar_fail(b, "mixes samples in a way that cannot be split among replicas or micro-batches");
    return;
  }
  if (!passes_terms(plan, reads, op)) return;
  plan->ops[op->index].runs = OAR_BY_TERMS;
  plan->values[op->outputs[0]->id] = (oar_value_plan){OAR_PARTIAL, .fold = OAR_MAP_add};
}

static void plan_input(const oar_batch_plan *plan, const oar_graph *complete, const oar_op *op) {
  int axis = oar_batch_axis(complete, op->name);
  if (axis < 0 || !oar_element_count(&op->outputs[0]->type)) return;
  plan->ops[op->index] = (oar_op_plan){OAR_BY_SAMPLES, axis, 1};
  plan->values[op->outputs[0]->id] = (oar_value_plan){OAR_SPLIT, {axis, 1}};
}

static void need(oar_batch_plan *plan, const oar_value *value, bool whole, int exchanges_ahead) {
  oar_value_plan *own = &plan->values[value->id];
  bool exchanges = whole && own->spread != OAR_WHOLE;
  own->is_exchanged |= exchanges;
  int *ahead = &plan->ops[value->op->index].exchanges_ahead;
  *ahead = (int)oar_max(*ahead, exchanges_ahead + exchanges);
  plan->most_exchanges = (int)oar_max(plan->most_exchanges, *ahead);
}

// Each op runs as late as it can. A loss's label count is then exchanged before the forward pass,
// and each micro-batch goes forward and backward in one piece.
static void plan_exchanges(oar_batch_plan *plan, const oar_graph *graph) {
  OAR_EACH (result, graph->results) need(plan, *result, true, 0);
  for (size_t index = graph->ops.count; index-- > 0;) {
    const oar_op *op = graph->ops.items[index];
    const oar_op_plan *own = &plan->ops[index];
    for (size_t i = 0; i < op->input_count; i++) {
      if (!op->inputs[i]) continue;
      bool is_partial = plan->values[op->inputs[i]->id].spread == OAR_PARTIAL;
      bool whole = own->runs == OAR_ONCE || (own->runs == OAR_BY_SAMPLES && is_partial);
      need(plan, op->inputs[i], whole, own->exchanges_ahead);
    }
  }
}

void oar_plan_batch(oar_builder *b, const oar_graph *graph, const oar_pass_context *context,
                    oar_batch_plan *plan) {
  oar_arena *arena = &b->graph->arena;
  *plan = (oar_batch_plan){context->call->shard.batch,
                           OAR_NEW(arena, oar_value_plan, graph->value_count),
                           OAR_NEW(arena, oar_op_plan, graph->ops.count)};
  const size_t *reads = oar_count_uses(graph, arena);
  OAR_EACH (op, graph->ops) {
    if (!oar_builder_ok(b)) return;
    if ((*op)->def->kind == OAR_KIND_INPUT) {
      plan_input(plan, context->complete, *op);
    } else {
      plan_op(b, plan, reads, *op);
    }
  }
  if (oar_builder_ok(b)) plan_exchanges(plan, graph);
}
