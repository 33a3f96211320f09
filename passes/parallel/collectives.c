// Gradient bucketing, as in PyTorch's DistributedDataParallel: tensors collect in a bucket in the
// order in which they are computed, and a full bucket becomes one all-reduce.
//
// A sum is the only collective that devices have. An all-gather is therefore a sum in which each
// replica pads its own shard with zeros. A maximum or a minimum is an all-gather of the replicas'
// partial results, which each replica then reduces for itself.
#include "passes/parallel/collectives.h"

#include "framework/ir/cast.h"
#include "framework/ir/emit.h"
#include "passes/graph/views.h"

enum {
  // A bucket of this size is full. A smaller message would cost mostly its latency.
  FULL_BUCKET_BYTES = 256 << 10,
  // A tensor up to this size joins even a full bucket, so that a bias travels with its weight.
  SMALL_TENSOR_BYTES = 32 << 10,
  MAX_BUCKET_TENSORS = 1024,
};

// ---- Before the all-reduce ----------------------------------------------------------------------

// Half types are summed in float32, and bools, which cannot be added, as bytes.
static oar_dtype summed_dtype(oar_dtype dtype) {
  if (oar_is_half(dtype)) return OAR_FLOAT32;
  return dtype == OAR_BOOL ? OAR_UINT8 : dtype;
}

// A tensor of zeros with the `padded` extents, in which `x` fills `count` indices of the middle
// axis, starting at `first`.
static oar_value *pad_with_zeros(oar_builder *b, oar_value *x, oar_axis_extents padded,
                                 int64_t first, int64_t count) {
  x = oar_reshape_to(b, x, 3, (int64_t[]){padded.outer, count, padded.inner});
  const int64_t shape[] = {padded.outer, padded.size, padded.inner};
  return OAR_EMIT(b, "unslice", OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INT("starts", first), OAR_INT("ends", first + count),
                                 OAR_INT("axes", 1), OAR_INTS("shape", shape, 3)));
}

static bool is_partial_extremum(oar_sharding sharding) {
  return sharding.kind == OAR_PARTIAL && sharding.reduction != OAR_MAP_add;
}

// What this replica contributes to the sum from which `value` follows.
static oar_value *make_addend(const oar_collectives *c, const oar_value *value, oar_value *local) {
  const oar_sharding sharding = oar_sharding_of(c->shard->region, value);
  const oar_batch_shard *replica = c->shard->replica;
  local = oar_cast(c->shard->b, local, summed_dtype(value->type.dtype));
  if (sharding.kind == OAR_SHARDED) {
    const oar_axis_extents all_samples =
        oar_extents_around_batch(&value->type, sharding.position, replica->batch);
    return pad_with_zeros(c->shard->b, local, all_samples, replica->first, replica->count);
  }
  if (is_partial_extremum(sharding)) {
    const oar_axis_extents all_replicas = {
        .outer = 1, .size = replica->replicas, .inner = oar_element_count(&value->type)};
    return pad_with_zeros(c->shard->b, local, all_replicas, replica->rank, 1);
  }
  return local;
}

// ---- After the all-reduce -----------------------------------------------------------------------

// Records `elements`, in the global value's own shape and element type, as its replicated form.
static void set_replicated(oar_collectives *c, const oar_value *value, oar_value *elements) {
  elements = oar_reshape_to(c->shard->b, elements, value->type.rank, value->type.shape);
  c->shard->replicated[value->id] = oar_cast(c->shard->b, elements, value->type.dtype);
}

static void receive_sum(oar_collectives *c, const oar_value *value, oar_value *sum) {
  const oar_sharding sharding = oar_sharding_of(c->shard->region, value);
  if (is_partial_extremum(sharding)) {
    const char *type = sharding.reduction == OAR_MAP_maximum ? "max" : "min";
    sum = oar_reduce(c->shard->b, type, sum, 1);
  }
  set_replicated(c, value, sum);
}

// ---- Buckets ------------------------------------------------------------------------------------

// Returns the new op, or NULL if the builder has failed. Every replica must take part in every
// all-reduce, so a `keep` saves the op from dead-code elimination where its sums are unused.
static const oar_op *emit_all_reduce(oar_builder *b, oar_value **addends, size_t count) {
  oar_value *first_sum = OAR_EMIT(b, "all_reduce", .inputs = addends, .input_count = count);
  OAR_EMIT(b, "keep", OAR_INPUTS(first_sum));
  return first_sum ? first_sum->op : NULL;
}

static void flush(oar_collectives *c, oar_bucket *bucket) {
  if (!bucket->addends.count || !oar_builder_ok(c->shard->b)) return;
  const oar_op *all_reduce =
      emit_all_reduce(c->shard->b, bucket->addends.items, bucket->addends.count);
  if (!all_reduce) return;
  for (size_t i = 0; i < bucket->values.count; i++) {
    receive_sum(c, bucket->values.items[i], all_reduce->outputs[i]);
  }
  *bucket = (oar_bucket){0};
}

static void replicate(oar_collectives *c, const oar_value *value) {
  oar_value *local = c->shard->local[value->id];
  if (c->shard->replica->replicas == 1) {
    set_replicated(c, value, local);
    return;
  }
  oar_value *addend = make_addend(c, value, local);
  if (!addend) return;
  oar_bucket *bucket = &c->buckets[addend->type.dtype];
  OAR_PUSH(&c->shard->b->graph->arena, bucket->addends, addend);
  OAR_PUSH(&c->shard->b->graph->arena, bucket->values, value);
  bucket->bytes += oar_byte_count(&addend->type);
}

static void make_room_for(oar_collectives *c, const oar_value *next) {
  bool next_is_large = oar_byte_count(&next->type) > SMALL_TENSOR_BYTES;
  for (size_t i = 0; i < OAR_COUNT(c->buckets); i++) {
    oar_bucket *bucket = &c->buckets[i];
    bool is_full = bucket->bytes >= FULL_BUCKET_BYTES && next_is_large;
    if (is_full || bucket->addends.count == MAX_BUCKET_TENSORS) flush(c, bucket);
  }
}

static bool needs_collective(const oar_collectives *c, const oar_value *value) {
  return c->shard->region->values[value->id].needs_collective;
}

void oar_replicate_as_needed(oar_collectives *c, oar_value_span values) {
  for (size_t i = 0; i < values.count && oar_builder_ok(c->shard->b); i++) {
    if (!needs_collective(c, values.items[i])) continue;
    make_room_for(c, values.items[i]);
    replicate(c, values.items[i]);
  }
}

void oar_flush_full_buckets(oar_collectives *c, oar_value_span next) {
  for (size_t i = 0; i < next.count; i++) {
    if (needs_collective(c, next.items[i])) make_room_for(c, next.items[i]);
  }
}

void oar_flush_all_buckets(oar_collectives *c) {
  for (size_t i = 0; i < OAR_COUNT(c->buckets); i++) flush(c, &c->buckets[i]);
}

// ---- Faults -------------------------------------------------------------------------------------

void oar_emit_fault_all_reduce(oar_builder *b) {
  oar_value *zero = oar_scalar(b, OAR_FLOAT32, 0);
  emit_all_reduce(b, &zero, 1);
}

void oar_require_agreement(const oar_shard *shard, oar_value *scalar) {
  oar_builder *b = shard->b;
  oar_value *own = oar_cast(b, scalar, OAR_INT64);
  const oar_op *all_reduce = emit_all_reduce(b, &own, 1);
  if (!all_reduce) return;
  oar_value *expected = oar_mul(b, own, oar_int64(b, shard->replica->replicas));
  oar_value *checked = oar_check(
      b, own, oar_equal(b, all_reduce->outputs[0], expected), "the condition",
      "differs between replicas, but they must take one path to exchange sums on it: give them the "
      "same generators");
  OAR_EMIT(b, "keep", OAR_INPUTS(checked));
}
