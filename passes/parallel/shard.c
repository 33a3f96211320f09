// A local op is a copy of the global op with local inputs. The op's sharding rule rewrites any
// attributes that spell out the batch's size, and replicated inputs are sliced to match.
#include "passes/parallel/shard.h"

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/constants.h"
#include "passes/graph/views.h"

// How many elementwise ops deep shard_of_replicated() looks.
enum { MAX_RECOMPUTED_DEPTH = 6 };

// The type of `count` samples of a tensor that holds `samples` of them along `axis`.
static oar_type with_sample_count(oar_type type, int axis, int64_t samples, int64_t count) {
  type.shape[axis] = type.shape[axis] / samples * count;
  return type;
}

oar_type oar_local_type(const oar_shard *shard, const oar_type *global, int axis) {
  return with_sample_count(*global, axis, shard->region->batch, shard->samples.count);
}

// ---- Slicing ------------------------------------------------------------------------------------

// Takes `count` indices of one axis. They start at `first`, and move on with each micro-batch.
static oar_value *take_range(const oar_shard *shard, oar_value *x, int axis, int64_t first,
                             int64_t count) {
  oar_builder *b = shard->b;
  if (!shard->iteration) return oar_slice_range(b, x, axis, first, first + count);
  oar_value *range = OAR_EMIT(
      b, "arange", OAR_ATTRIBUTES(OAR_INT("start", first), OAR_INT("stop", first + count)));
  oar_value *indices = oar_add(b, range, oar_mul(b, shard->iteration, oar_int64(b, count)));
  return OAR_EMIT(b, "gather", OAR_INPUTS(x, indices), OAR_ATTRIBUTES(OAR_INT("axis", axis)));
}

oar_value *oar_take_samples(const oar_shard *shard, oar_value *x, oar_batch_position position,
                            oar_sample_range held) {
  int64_t first = shard->samples.first - held.first, count = shard->samples.count;
  if (!x || count == held.count) return x;
  if (x->type.shape[position.axis] == held.count * position.inner) {
    return take_range(shard, x, position.axis, first * position.inner, count * position.inner);
  }

  // The samples recur along the axis, so they are first given an axis of their own.
  const oar_axis_extents around = oar_extents_around_batch(&x->type, position, held.count);
  const oar_type taken = with_sample_count(x->type, position.axis, held.count, count);
  x = oar_reshape_to(shard->b, x, 3, (int64_t[]){around.outer, held.count, around.inner});
  return oar_reshape_to(shard->b, take_range(shard, x, 1, first, count), taken.rank, taken.shape);
}

// ---- Replicated values --------------------------------------------------------------------------

// The shard's run of a `random_bits` op's words. Philox is counter-based, so starting further along
// the stream gives the very bits that these samples have in the global batch.
static oar_value *local_random_bits(const oar_shard *shard, const oar_op *op, int axis,
                                    int64_t words_per_sample) {
  oar_builder *b = shard->b;
  const oar_type type = oar_local_type(shard, &op->outputs[0]->type, axis);
  const oar_attribute shape = OAR_INTS("shape", type.shape, (size_t)type.rank);
  const oar_attribute start =
      OAR_INT("start", oar_int_attribute(op, "start") + shard->samples.first * words_per_sample);
  if (!shard->iteration) {
    return OAR_EMIT(b, "random_bits", OAR_INPUTS(op->inputs[0], op->inputs[1]),
                    OAR_ATTRIBUTES(shape, start));
  }
  return OAR_EMIT(b, "random_bits_at", OAR_INPUTS(op->inputs[0], op->inputs[1], shard->iteration),
                  OAR_ATTRIBUTES(shape, start, OAR_INT("step", oar_element_count(&type))));
}

static void resize(const oar_shard *shard, const oar_op *op, int axis, oar_op *copy) {
  const oar_axis_shard part = {
      .axis = axis, .batch = shard->region->batch, .samples = shard->samples.count};
  if (op->def->sharding.resize) op->def->sharding.resize(shard->b, op, part, copy);
}

static oar_value *reshape_to_local(const oar_shard *shard, oar_value *x, const oar_value *global,
                                   int axis) {
  const oar_type type = oar_local_type(shard, &global->type, axis);
  return oar_reshape_to(shard->b, x, type.rank, type.shape);
}

// Whether running an op on the shards of its inputs is a cheap way to get a shard of its result.
static bool is_recomputed(const oar_op *op, oar_batch_position position, int64_t batch, int depth) {
  const oar_op_def *def = op->def;
  if (oar_is_elementwise(op)) return depth < MAX_RECOMPUTED_DEPTH;
  if (!def->is_view || !def->sharding.label) return false;
  return !def->sharding.keeps_blocks ||
         def->sharding.keeps_blocks(op, position.axis, batch * position.inner);
}

// The shard's part of a replicated value. In general that is a slice. But a dropout mask is
// replicated too, since it depends on no input, and so are the zeros that start a recurrence. No
// shard should compute all of those. So the slice is pushed up through views and elementwise ops,
// and random bits are drawn for these samples alone.
static oar_value *shard_of_replicated(const oar_shard *shard, oar_value *x,
                                      oar_batch_position position, int depth) {
  if (!x) return NULL;
  const oar_op *op = x->op;
  int64_t batch = shard->region->batch;
  const oar_axis_extents around = oar_extents_around_batch(&x->type, position, batch);
  if (op->def->kind == OAR_KIND_RANDOM_BITS && around.outer == 1) {
    return local_random_bits(shard, op, position.axis, around.inner);
  }
  oar_batch_position in_input = position;
  if (op->def->sharding.regroups && oar_element_count(&x->type) &&
      oar_find_reshaped_batch(&x->type, &op->inputs[0]->type, batch, &in_input)) {
    oar_value *input = shard_of_replicated(shard, op->inputs[0], in_input, depth);
    return reshape_to_local(shard, input, x, position.axis);
  }
  if (!is_recomputed(op, position, batch, depth)) {
    return oar_take_samples(shard, x, position, (oar_sample_range){.count = batch});
  }

  oar_op *copy = oar_pending_copy(shard->b, op, op->inputs);
  if (!copy) return NULL;
  if (!op->def->is_view) depth++;
  for (size_t i = 0; i < oar_operand_count(op); i++) {
    in_input.axis = oar_labelled_axis(op, i, position.axis);
    if (in_input.axis < 0) continue;
    copy->inputs[i] = shard_of_replicated(shard, op->inputs[i], in_input, depth);
  }
  resize(shard, op, position.axis, copy);
  if (oar_builder_ok(shard->b)) oar_op_add(shard->b, copy);
  return oar_builder_output(shard->b, 0);
}

oar_value *oar_if_first_micro_batch(const oar_shard *shard, oar_value *x, oar_value *otherwise) {
  oar_builder *b = shard->b;
  if (shard->samples.first != shard->replica->first) return otherwise;
  if (!shard->iteration) return x;
  return oar_where(b, oar_equal(b, shard->iteration, oar_int64(b, 0)), x, otherwise);
}

// A replicated value as a partial sum: one shard contributes it, and all others contribute zeros.
static oar_value *term_of_replicated(const oar_shard *shard, oar_value *x) {
  if (!x || oar_is_zeros(x)) return x;
  oar_value *zeros = oar_full_like(shard->b, x, 0);
  return shard->replica->rank == 0 ? oar_if_first_micro_batch(shard, x, zeros) : zeros;
}

oar_value *oar_read_value(const oar_shard *shard, const oar_value *value, oar_sharding wanted) {
  if (oar_is_read_locally(oar_sharding_of(shard->region, value), wanted)) {
    // A sum over micro-batches may be held in a wider type.
    return oar_cast(shard->b, shard->local[value->id], value->type.dtype);
  }
  oar_value *replicated = shard->replicated[value->id];
  switch (wanted.kind) {
    case OAR_SHARDED: return shard_of_replicated(shard, replicated, wanted.position, /*depth=*/0);
    case OAR_PARTIAL: return term_of_replicated(shard, replicated);
    case OAR_REPLICATED: break;
  }
  return replicated;
}

// ---- Ops ----------------------------------------------------------------------------------------

// The executor can pass a replica just its own samples if they are contiguous, which they are on
// the first axis. Otherwise the replica is fed the global batch, and slices it.
static oar_value *local_input(const oar_shard *shard, const oar_op *op) {
  const oar_value *input = op->outputs[0];
  const oar_batch_position position = oar_sharding_of(shard->region, input).position;
  if (shard->replica->feeds_are_sharded || position.axis == 0) {
    const oar_type type = oar_local_type(shard, &input->type, position.axis);
    return oar_emit_input(shard->b, op->name, &type);
  }
  oar_value *fed = oar_emit_input(shard->b, op->name, &input->type);
  oar_value *own =
      oar_take_samples(shard, fed, position, (oar_sample_range){.count = shard->region->batch});
  // The fence makes the slice dense once, and not for each micro-batch that gathers from it.
  return shard->replica->micro_batches > 1 ? OAR_EMIT(shard->b, "fence", OAR_INPUTS(own)) : own;
}

// Lets a local op's fault name the row of the global batch.
static oar_row_map global_rows(const oar_shard *shard, const oar_op *op) {
  const oar_sharding checked =
      oar_input_sharding(shard->region, op, (size_t)op->def->checked_input);
  if (checked.kind != OAR_SHARDED || checked.position.axis != op->iteration_axes) {
    return (oar_row_map){0};
  }
  int64_t inner = checked.position.inner, run = shard->samples.count * inner;
  return (oar_row_map){.first = shard->samples.first * inner,
                       .step = shard->iteration ? run : 0,
                       .run = run,
                       .gap = shard->region->batch * inner - run};
}

void oar_emit_local_op(const oar_shard *shard, const oar_op *op) {
  oar_builder *b = shard->b;
  const oar_value *output = op->outputs[0];
  const oar_sharding result = oar_sharding_of(shard->region, output);
  b->scope.source_info = op->source_info;
  if (op->def->kind == OAR_KIND_INPUT) {
    shard->local[output->id] = local_input(shard, op);
    return;
  }
  if (op->def->sharding.regroups && result.kind == OAR_SHARDED) {
    oar_value *input = shard->local[op->inputs[0]->id];
    shard->local[output->id] = reshape_to_local(shard, input, output, result.position.axis);
    return;
  }

  oar_op *copy = oar_pending_copy(b, op, op->inputs);
  if (!copy) return;
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i]) continue;
    copy->inputs[i] =
        oar_read_value(shard, op->inputs[i], oar_input_sharding(shard->region, op, i));
  }
  if (result.kind == OAR_SHARDED) resize(shard, op, result.position.axis, copy);
  if (op->def->explain) copy->rows = global_rows(shard, op);
  if (oar_builder_ok(b)) oar_op_add(b, copy);
  for (size_t i = 0; i < op->output_count; i++) {
    shard->local[op->outputs[i]->id] = oar_builder_output(b, i);
  }
}
