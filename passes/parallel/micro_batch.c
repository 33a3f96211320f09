// A local op is a copy of the global op with local inputs. The op's sharding rule rewrites any
// attributes that spell out the batch's size, and replicated inputs are sliced to match.
#include "passes/parallel/micro_batch.h"

#include "framework/ir/emit.h"
#include "framework/ir/pending_op.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/views.h"

// How many elementwise ops deep shard_of_replicated() looks for random bits.
enum { MAX_RECOMPUTED_DEPTH = 6 };

// The type of `count` samples of a tensor that holds `samples` of them along `axis`.
static oar_type with_sample_count(oar_type type, int axis, int64_t samples, int64_t count) {
  type.shape[axis] = type.shape[axis] / samples * count;
  return type;
}

oar_value *oar_slice_samples(oar_builder *b, oar_value *x, oar_batch_position position,
                             int64_t samples, int64_t first, int64_t count) {
  if (!x || count == samples) return x;
  int64_t end = first + count;
  bool batch_leads_its_axis = x->type.shape[position.axis] == samples * position.inner;
  if (batch_leads_its_axis) {
    return oar_slice_range(b, x, position.axis, first * position.inner, end * position.inner);
  }

  // The samples recur along the axis, so they are first given an axis of their own.
  const oar_axis_extents around = oar_extents_around_batch(&x->type, position, samples);
  const oar_type sliced = with_sample_count(x->type, position.axis, samples, count);
  x = oar_reshape_to(b, x, 3, (int64_t[]){around.outer, samples, around.inner});
  x = oar_slice_range(b, x, 1, first, end);
  return oar_reshape_to(b, x, sliced.rank, sliced.shape);
}

static oar_type local_type(const oar_micro_batch *m, const oar_type *global, int axis) {
  return with_sample_count(*global, axis, m->sharding->batch, m->count);
}

// ---- Inputs -------------------------------------------------------------------------------------

// The micro-batch's run of a `random_bits` op's words. Philox is counter-based, so starting further
// along the stream gives the very bits that these samples have in the global batch.
static oar_value *local_random_bits(const oar_micro_batch *m, const oar_op *op, int axis,
                                    int64_t words_per_sample) {
  const oar_type type = local_type(m, &op->outputs[0]->type, axis);
  int64_t start = oar_int_attribute(op, "start") + m->first * words_per_sample;
  return OAR_EMIT(
      m->b, "random_bits", OAR_INPUTS(op->inputs[0], op->inputs[1]),
      OAR_ATTRIBUTES(OAR_INTS("shape", type.shape, (size_t)type.rank), OAR_INT("start", start)));
}

// The micro-batch's shard of a replicated value. In general that is a slice. But a dropout mask is
// replicated too, since it depends on no input, and no replica should compute all of it. So the
// slice is pushed up through elementwise ops, and random bits are drawn for these samples alone.
static oar_value *shard_of_replicated(const oar_micro_batch *m, oar_value *x,
                                      oar_batch_position position, int depth) {
  if (!x) return NULL;
  const oar_op *op = x->op;
  const oar_axis_extents around = oar_extents_around_batch(&x->type, position, m->sharding->batch);
  if (op->def->kind == OAR_KIND_RANDOM_BITS && around.outer == 1) {
    return local_random_bits(m, op, position.axis, around.inner);
  }
  bool is_elementwise = op->def->kind == OAR_KIND_MAP || op->def->kind == OAR_KIND_CAST;
  if (!is_elementwise || depth == MAX_RECOMPUTED_DEPTH) {
    return oar_slice_samples(m->b, x, position, m->sharding->batch, m->first, m->count);
  }

  oar_value *inputs[OAR_MAX_PORTS];
  for (size_t i = 0; i < op->input_count; i++) {
    oar_value *input = op->inputs[i];
    // Broadcasting aligns shapes at their last axes.
    const oar_batch_position in_input = {.axis = position.axis - (x->type.rank - input->type.rank),
                                         .inner = position.inner};
    bool is_broadcast = in_input.axis < 0 || input->type.shape[in_input.axis] == 1;
    inputs[i] = is_broadcast ? input : shard_of_replicated(m, input, in_input, depth + 1);
  }
  return oar_emit_like(m->b, op, inputs);
}

static oar_value *input_of_sharded_op(const oar_micro_batch *m, const oar_op *op, size_t index) {
  size_t id = op->inputs[index]->id;
  if (m->sharding->values[id].kind == OAR_SHARDED) return m->local[id];

  const oar_op_sharding *own = &m->sharding->ops[op->index];
  oar_value *replicated = m->replicated[id];
  int axis = oar_sharded_input_axis(op, own, index);
  if (axis >= 0) {
    const oar_batch_position position = {.axis = axis, .inner = own->inner};
    return shard_of_replicated(m, replicated, position, /*depth=*/0);
  }

  // The tensor that a scatter adds to must count once in the total, and not once in each partial
  // sum. So all micro-batches but one start from zeros.
  bool is_accumulator =
      op->def->sharding.adds_to_first_input && index == 0 && oar_is_contracted_axis(own->label);
  return is_accumulator && !m->is_first ? oar_full_like(m->b, replicated, 0) : replicated;
}

static oar_value *local_input(const oar_micro_batch *m, const oar_op *op, size_t index) {
  const oar_value *input = op->inputs[index];
  if (!input) return NULL;
  if (m->sharding->ops[op->index].strategy == OAR_RUNS_SHARDED) {
    return input_of_sharded_op(m, op, index);
  }
  bool is_partial = m->sharding->values[input->id].kind == OAR_PARTIAL;
  return is_partial ? m->local[input->id] : m->replicated[input->id];
}

// ---- Ops ----------------------------------------------------------------------------------------

// Lets a local op's fault name the row of the global batch.
static oar_row_map global_rows(const oar_micro_batch *m, const oar_op *op) {
  const oar_op_sharding *own = &m->sharding->ops[op->index];
  int sharded_axis = oar_sharded_input_axis(op, own, (size_t)op->def->checked_input);
  if (sharded_axis != op->iteration_axes) return (oar_row_map){0};
  return (oar_row_map){.first = m->first * own->inner,
                       .run = m->count * own->inner,
                       .gap = (m->sharding->batch - m->count) * own->inner};
}

void oar_emit_local_op(const oar_micro_batch *m, const oar_op *op) {
  oar_builder *b = m->b;
  const oar_sharding_rule *rule = &op->def->sharding;
  const oar_value *output = op->outputs[0];
  const oar_value_sharding *result = &m->sharding->values[output->id];
  b->scope.source_info = op->source_info;

  if (rule->regroups && result->kind == OAR_SHARDED) {
    const oar_type type = local_type(m, &output->type, result->position.axis);
    m->local[output->id] = oar_reshape_to(b, m->local[op->inputs[0]->id], type.rank, type.shape);
    return;
  }

  oar_op *pending = oar_pending_copy(b, op, op->inputs);
  if (!pending) return;
  for (size_t i = 0; i < op->input_count; i++) pending->inputs[i] = local_input(m, op, i);
  if (rule->resize && result->kind == OAR_SHARDED) {
    const oar_axis_shard shard = {
        .axis = result->position.axis, .batch = m->sharding->batch, .samples = m->count};
    rule->resize(b, op, shard, pending);
  }
  if (op->def->explain) pending->rows = global_rows(m, op);
  if (oar_builder_ok(b)) oar_op_add(b, pending);
  m->local[output->id] = oar_builder_output(b, 0);
}
