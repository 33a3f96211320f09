// Queries on the tables of a sharded graph, and the geometry of a batch within a tensor.
#include "passes/parallel/sharding.h"

#include "ops/primitive/loop.h"

bool oar_is_read_locally(oar_sharding given, oar_sharding wanted) {
  if (given.kind != wanted.kind) return false;
  switch (given.kind) {
    case OAR_SHARDED:
      return given.position.axis == wanted.position.axis &&
             given.position.inner == wanted.position.inner;
    case OAR_PARTIAL: return given.reduction == wanted.reduction;
    case OAR_REPLICATED: break;
  }
  return false;
}

int oar_labelled_axis(const oar_op *op, size_t input, int label) {
  const oar_type *type = &op->inputs[input]->type;
  for (int axis = 0; axis < type->rank; axis++) {
    if (type->shape[axis] == 1) continue;  // A broadcast axis serves every shard as it is.
    if (op->def->sharding.label(op, input, axis) == label) return axis;
  }
  return -1;
}

static oar_sharding input_of_sharded_loop(const oar_region *body, const oar_op *op, size_t input) {
  if (input == OAR_LOOP_COUNT) return oar_replicated();
  const oar_value *argument = body->arguments.items[input - OAR_LOOP_OPERANDS];
  int scanned_axes = op->inputs[input]->type.rank - argument->type.rank;
  return oar_shift_axes(oar_sharding_of(body, argument), scanned_axes);
}

static oar_sharding input_of_sharded_op(const oar_op_sharding *own, const oar_op *op,
                                        size_t input) {
  int axis = oar_labelled_axis(op, input, own->label);
  if (axis >= 0) return oar_sharded(axis, own->inner);
  // The tensor that a scatter adds to must count once in the total, and not once in each shard.
  bool is_added_to =
      op->def->sharding.adds_to_first_input && input == 0 && oar_is_contracted_axis(own->label);
  return is_added_to ? oar_partial(OAR_MAP_add) : oar_replicated();
}

oar_sharding oar_input_sharding(const oar_region *region, const oar_op *op, size_t input) {
  const oar_op_sharding *own = &region->op_shardings[op->index];
  const oar_sharding_rule *rule = &op->def->sharding;
  const oar_sharding given = oar_sharding_of(region, op->inputs[input]);
  switch (own->strategy) {
    case OAR_RUNS_SHARDED:
      if (own->body) return input_of_sharded_loop(own->body, op, input);
      return given.kind == OAR_SHARDED ? given : input_of_sharded_op(own, op, input);
    case OAR_RUNS_ON_PARTIAL_SUMS: {
      if (rule->linearity == OAR_BILINEAR) return given;
      bool is_indices = rule->adds_to_first_input && input == (size_t)op->def->checked_input;
      return is_indices ? oar_replicated() : oar_partial(OAR_MAP_add);
    }
    case OAR_RUNS_REPLICATED: break;
  }
  return oar_replicated();
}

oar_axis_extents oar_extents_around_batch(const oar_type *type, oar_batch_position position,
                                          int64_t samples) {
  oar_axis_extents around_axis = oar_extents_around(type, position.axis);
  int64_t outer_within_axis = around_axis.size / (samples * position.inner);
  return (oar_axis_extents){.outer = around_axis.outer * outer_within_axis,
                            .size = samples,
                            .inner = position.inner * around_axis.inner};
}

// A reshape keeps the distance between samples in row-major order.
bool oar_find_reshaped_batch(const oar_type *from, const oar_type *to, int64_t batch,
                             oar_batch_position *position) {
  int64_t sample_stride = oar_extents_around_batch(from, *position, batch).inner;
  for (int axis = 0; axis < to->rank; axis++) {
    oar_axis_extents around_axis = oar_extents_around(to, axis);
    if (sample_stride % around_axis.inner != 0) continue;
    int64_t inner = sample_stride / around_axis.inner;
    if (around_axis.size % (batch * inner) != 0) continue;
    *position = (oar_batch_position){.axis = axis, .inner = inner};
    return true;
  }
  return false;
}
