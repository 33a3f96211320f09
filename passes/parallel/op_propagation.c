// Applies an op's sharding rule. The rule follows the batch axis from a sharded input to the
// outputs, which are partial if the op contracts that axis. An op that is linear in its partial
// inputs passes them on as partial.
#include "passes/parallel/op_propagation.h"

static void set_outputs(oar_region *region, const oar_op *op, oar_sharding sharding) {
  for (size_t i = 0; i < op->output_count; i++) {
    region->values[op->outputs[i]->id].sharding = sharding;
  }
}

// ---- Ops with a sharded input -------------------------------------------------------------------

static bool is_sharded(const oar_region *region, const oar_value *value) {
  return value && oar_sharding_of(region, value).kind == OAR_SHARDED;
}

// Whether the sharded inputs after `first` have the batch just where the op will take it.
static bool other_inputs_agree(const oar_region *region, const oar_op *op, size_t first) {
  const oar_op_sharding *own = &region->op_shardings[op->index];
  for (size_t i = first + 1; i < oar_operand_count(op); i++) {
    if (!is_sharded(region, op->inputs[i])) continue;
    oar_batch_position position = oar_sharding_of(region, op->inputs[i]).position;
    if (position.axis != oar_labelled_axis(op, i, own->label)) return false;
    if (position.inner != own->inner) return false;
  }
  return true;
}

// Makes an op run sharded, as its first sharded input is. Returns false if it cannot.
static bool shard_op(oar_region *region, const oar_op *op, size_t first) {
  const oar_sharding_rule *rule = &op->def->sharding;
  oar_batch_position position = oar_sharding_of(region, op->inputs[first]).position;
  if (rule->takes_whole_batch && rule->takes_whole_batch(op, first, position.axis)) return true;
  oar_op_sharding *own = &region->op_shardings[op->index];
  *own = (oar_op_sharding){.strategy = OAR_RUNS_SHARDED, .inner = position.inner};
  if (rule->regroups) {
    const oar_type *from = &op->inputs[0]->type, *to = &op->outputs[0]->type;
    if (!oar_find_reshaped_batch(from, to, region->batch, &position)) return false;
    set_outputs(region, op, oar_sharded(position.axis, position.inner));
    return true;
  }

  own->label = rule->label(op, first, position.axis);
  if (own->label == OAR_AXIS_MIXED) return false;
  if (oar_is_contracted_axis(own->label)) {
    bool reduces = op->def->kind == OAR_KIND_REDUCE;
    set_outputs(region, op, oar_partial(reduces ? (oar_map)op->def->map : OAR_MAP_add));
  } else {
    set_outputs(region, op, oar_sharded(own->label, position.inner));
  }

  if (!other_inputs_agree(region, op, first)) return false;
  int64_t block = region->batch * position.inner;
  return !rule->keeps_blocks || rule->keeps_blocks(op, position.axis, block);
}

// ---- Ops with a partial input -------------------------------------------------------------------
//
// Outside loops, an all-reduce is put off only where that makes it no larger, and adds none. In a
// loop's body it is put off wherever it can be, because a sum that reaches a carried value is then
// all-reduced once, after the loop, and not in every iteration.

// Whether an op may take an input as a partial sum. An input that has another use might be
// all-reduced as well as the op's result. An elementwise op must not broadcast it.
static bool can_stay_partial(const oar_region *region, const oar_op *op, const oar_value *input) {
  if (!oar_is_partial_sum(oar_sharding_of(region, input))) return false;
  if (!region->is_body && region->use_counts[input->id] != 1) return false;
  return op->def->kind != OAR_KIND_MAP || oar_same_shape(&input->type, &op->outputs[0]->type);
}

// Whether an op is one of those that lead from a gradient's term to the sum that a loop carries.
// Where such an op adds a replicated operand, one shard alone contributes it.
static bool may_extend_carried_sum(const oar_op *op) {
  const oar_op_def *def = op->def;
  if (def->kind == OAR_KIND_CAST) {
    oar_dtype from = op->inputs[0]->type.dtype, to = op->outputs[0]->type.dtype;
    return oar_is_floating(from) && oar_is_floating(to) &&
           oar_dtype_size(to) > oar_dtype_size(from);
  }
  if (def->kind == OAR_KIND_MAP) return def->sharding.linearity == OAR_LINEAR;
  return def->kind == OAR_KIND_UNSLICE || def->sharding.adds_to_first_input;
}

// Whether applying the op to each shard's partial sums, and then adding up, gives the op's result.
// The all-reduce can then wait, and several sums that are added together need only one.
static bool can_run_on_partial_sums(const oar_region *region, const oar_op *op) {
  size_t operands = oar_operand_count(op), partial_sums = 0, constants = 0;
  for (size_t i = 0; i < operands; i++) {
    const oar_value *input = op->inputs[i];
    if (!input) return false;
    if (can_stay_partial(region, op, input)) partial_sums++;
    if (region->values[input->id].is_finite_constant) constants++;
  }
  if (!partial_sums) return false;
  if (region->is_body && may_extend_carried_sum(op)) return true;
  switch (op->def->sharding.linearity) {
    case OAR_LINEAR: return partial_sums == operands;
    case OAR_BILINEAR: return constants == 1;
    case OAR_NONLINEAR: break;
  }
  return false;
}

// ---- Any op -------------------------------------------------------------------------------------

bool oar_propagate_through_op(oar_region *region, const oar_op *op) {
  // An op with no sharding rule, or with an empty result, runs on the gathered batch.
  const oar_sharding_rule *rule = &op->def->sharding;
  bool has_rule = rule->label || rule->regroups;
  if (!has_rule || !oar_element_count(&op->outputs[0]->type)) return true;

  for (size_t i = 0; i < oar_operand_count(op); i++) {
    if (is_sharded(region, op->inputs[i])) return shard_op(region, op, i);
  }
  if (can_run_on_partial_sums(region, op)) {
    region->op_shardings[op->index].strategy = OAR_RUNS_ON_PARTIAL_SUMS;
    set_outputs(region, op, oar_partial(OAR_MAP_add));
  }
  return true;
}
