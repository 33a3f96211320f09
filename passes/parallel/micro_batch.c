#include "passes/parallel/micro_batch.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/views.h"

enum { DEEPEST_RECOMPUTED = 6 };

oar_axis_extents oar_around_samples(const oar_type *type, oar_split split, int64_t held) {
  oar_axis_extents around = oar_extents_around(type, split.axis);
  return (oar_axis_extents){around.outer * (around.size / (held * split.inner)), held,
                            split.inner * around.inner};
}

static oar_type resized(oar_type type, int axis, int64_t held, int64_t count) {
  type.shape[axis] = type.shape[axis] / held * count;
  return type;
}

oar_value *oar_cut_samples(oar_builder *b, oar_value *x, oar_split split, int64_t held,
                           int64_t first, int64_t count) {
  if (!x || count == held) return x;
  if (x->type.shape[split.axis] == held * split.inner) {
    return oar_slice_range(b, x, split.axis, first * split.inner, (first + count) * split.inner);
  }
  oar_axis_extents around = oar_around_samples(&x->type, split, held);
  oar_type part = resized(x->type, split.axis, held, count);
  x = oar_reshape_to(b, x, 3, (int64_t[]){around.outer, held, around.inner});
  return oar_reshape_to(b, oar_slice_range(b, x, 1, first, first + count), part.rank, part.shape);
}

static oar_type part_type(const oar_shard *s, const oar_type *whole, int axis) {
  return resized(*whole, axis, s->plan->batch, s->count);
}

// The shard's part of a whole value. Random bits, and maps of them, are made for its samples alone.
static oar_value *part_of_whole(const oar_shard *s, oar_value *x, oar_split split, int depth) {
  oar_builder *b = s->b;
  if (!x) return NULL;
  const oar_op *op = x->op;
  oar_axis_extents around = oar_around_samples(&x->type, split, s->plan->batch);
  if (op->def->kind == OAR_KIND_RANDOM_BITS && around.outer == 1) {
    oar_type part = part_type(s, &x->type, split.axis);
    int64_t start = oar_int_attribute(op, "start") + s->first * around.inner;
    return OAR_EMIT(
        b, "random_bits", OAR_INPUTS(op->inputs[0], op->inputs[1]),
        OAR_ATTRIBUTES(OAR_INTS("shape", part.shape, (size_t)part.rank), OAR_INT("start", start)));
  }
  bool maps = op->def->kind == OAR_KIND_MAP || op->def->kind == OAR_KIND_CAST;
  if (!maps || depth == DEEPEST_RECOMPUTED) {
    return oar_cut_samples(b, x, split, s->plan->batch, s->first, s->count);
  }
  oar_value *inputs[3];
  for (size_t i = 0; i < op->input_count; i++) {
    inputs[i] = op->inputs[i];
    oar_split own = {split.axis - (x->type.rank - inputs[i]->type.rank), split.inner};
    if (own.axis < 0 || inputs[i]->type.shape[own.axis] == 1) continue;
    inputs[i] = part_of_whole(s, inputs[i], own, depth + 1);
  }
  return oar_emit_like(b, op, inputs);
}

static oar_value *operand(const oar_shard *s, const oar_op *op, size_t index) {
  const oar_value *input = op->inputs[index];
  if (!input) return NULL;
  const oar_op_plan *own = &s->plan->ops[op->index];
  oar_spread spread = s->plan->values[input->id].spread;
  if (spread == (own->runs == OAR_BY_TERMS ? OAR_PARTIAL : OAR_SPLIT)) return s->parts[input->id];
  oar_value *whole = s->wholes[input->id];
  if (own->runs == OAR_BY_TERMS) return whole;
  int axis = oar_split_axis(op, own, index);
  if (axis >= 0) return part_of_whole(s, whole, (oar_split){axis, own->inner}, 0);
  bool is_added_once =
      op->def->sharding.accumulates && index == 0 && oar_is_contracted_axis(own->label);
  return is_added_once && !s->leads ? oar_full_like(s->b, whole, 0) : whole;
}

static oar_row_map rows_of(const oar_shard *s, const oar_op *op) {
  const oar_op_plan *own = &s->plan->ops[op->index];
  if (oar_split_axis(op, own, (size_t)op->def->checked_input) != 0) return (oar_row_map){0};
  return (oar_row_map){s->first * own->inner, s->count * own->inner,
                       (s->plan->batch - s->count) * own->inner};
}

void oar_shard_op(const oar_shard *s, const oar_op *op) {
  oar_builder *b = s->b;
  const oar_value *output = op->outputs[0];
  const oar_value_plan *result = &s->plan->values[output->id];
  b->scope.source_info = op->source_info;
  if (op->def->sharding.regroups && result->spread == OAR_SPLIT) {
    oar_type part = part_type(s, &output->type, result->split.axis);
    s->parts[output->id] = oar_reshape_to(b, s->parts[op->inputs[0]->id], part.rank, part.shape);
    return;
  }
  oar_op *draft = oar_pending_copy(b, op, op->inputs);
  if (!draft) return;
  for (size_t i = 0; i < op->input_count; i++) draft->inputs[i] = operand(s, op, i);
  if (result->spread == OAR_SPLIT && op->def->sharding.resize) {
    const oar_axis_shard shard = {
        .axis = result->split.axis, .batch = s->plan->batch, .samples = s->count};
    op->def->sharding.resize(b, op, shard, draft);
  }
  if (op->def->explain) draft->rows = rows_of(s, op);
  if (oar_builder_ok(b)) oar_op_add(b, draft);
  s->parts[output->id] = oar_builder_output(b, 0);
}
