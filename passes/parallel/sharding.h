// How each value and op of a graph divides over the batch. Sharding propagation (propagation.h)
// fills these tables in, and the partitioner reads them.
//
// As in GSPMD and PyTorch's DTensor, a value is replicated, sharded or partial. The same tables
// serve for replicas and for micro-batches, so a "shard" here is any run of samples.
#ifndef OARLOCK_PASSES_PARALLEL_SHARDING_H_
#define OARLOCK_PASSES_PARALLEL_SHARDING_H_

#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/shape_inference.h"

// Where the batch lies in a tensor. A reshape may have merged it with its neighbours, so in general
// the axis has the size outer * batch * inner: each sample owns runs of `inner` indices.
typedef struct {
  int axis;
  int64_t inner;
} oar_batch_position;

typedef enum {
  OAR_REPLICATED,  // Every shard has all of the value.
  OAR_SHARDED,     // Each shard has the part that belongs to its own samples.
  OAR_PARTIAL,     // Each shard has a partial result of the full shape, as for a weight's gradient.
} oar_sharding_kind;

typedef struct {
  oar_sharding_kind kind;
  oar_batch_position position;  // Where the batch lies in a sharded value.
  oar_map reduction;  // For a partial value: add, maximum or minimum, which combines the shards.
} oar_sharding;

static inline oar_sharding oar_replicated(void) { return (oar_sharding){.kind = OAR_REPLICATED}; }

static inline oar_sharding oar_sharded(int axis, int64_t inner) {
  return (oar_sharding){.kind = OAR_SHARDED, .position = {.axis = axis, .inner = inner}};
}

static inline oar_sharding oar_partial(oar_map reduction) {
  return (oar_sharding){.kind = OAR_PARTIAL, .reduction = reduction};
}

static inline bool oar_is_partial_sum(oar_sharding sharding) {
  return sharding.kind == OAR_PARTIAL && sharding.reduction == OAR_MAP_add;
}

// The sharding of a tensor that has `axes` more leading axes, as a loop's stacked output has.
static inline oar_sharding oar_shift_axes(oar_sharding sharding, int axes) {
  if (sharding.kind == OAR_SHARDED) sharding.position.axis += axes;
  return sharding;
}

// Whether a reader that wants a value with one sharding can take the shard's own part of it. If
// not, the reader starts from the replicated value, which takes a collective unless it is one.
bool oar_is_read_locally(oar_sharding given, oar_sharding wanted);

typedef struct {
  oar_sharding sharding;

  // These describe a replicated value.
  bool is_finite_constant;  // All its elements are one finite number.
  bool is_random;  // It comes from random bits or a user's callback, so replicas may differ in it.
  oar_sharding random_use;  // How an op takes a random value sharded, if any does.

  // These describe a sharded or partial value.
  bool needs_collective;   // Something needs it replicated.
  bool needs_whole_shard;  // Micro-batches compute it, and an op outside them reads it.

  int phase;  // The latest phase in which it can be computed.
} oar_value_sharding;

typedef enum {
  OAR_RUNS_REPLICATED,       // Runs once on each replica, with replicated inputs.
  OAR_RUNS_SHARDED,          // Runs on each shard's samples. Replicated inputs are sliced to match.
  OAR_RUNS_ON_PARTIAL_SUMS,  // Runs on each shard's partial sums, which a linear op can do.
} oar_op_strategy;

typedef struct oar_region oar_region;

typedef struct {
  oar_op_strategy strategy;

  // For an op that runs sharded: the label of its sharded axes (framework/ir/sharding_rule.h), and
  // the `inner` of their batch position. A loop has the tables of its body instead.
  int label;
  int64_t inner;
  oar_region *body;

  int phase;                 // See phases.h.
  bool runs_in_micro_batch;  // It runs for each micro-batch, and not once for a replica's shard.
} oar_op_sharding;

// The ops of a graph or of a loop's body, and their tables.
struct oar_region {
  int64_t batch;  // The samples in the global batch.
  bool is_body;
  oar_op *const *ops;
  size_t op_count, value_count;
  oar_value_span arguments, results;

  const size_t *use_counts;        // By value id.
  oar_value_sharding *values;      // By value id.
  oar_op_sharding *op_shardings;   // By op index.
  oar_sharding *result_shardings;  // How the region returns each result.

  int first_phase;
  bool has_collectives;  // It has some, or a loop in it has.
};

static inline oar_sharding oar_sharding_of(const oar_region *region, const oar_value *value) {
  return region->values[value->id].sharding;
}

// The tables of the body of a loop that runs sharded. NULL for any other op.
static inline oar_region *oar_sharded_body(const oar_region *region, const oar_op *op) {
  const oar_op_sharding *own = &region->op_shardings[op->index];
  return own->strategy == OAR_RUNS_SHARDED ? own->body : NULL;
}

// The sharding with which an op wants one of its inputs.
oar_sharding oar_input_sharding(const oar_region *region, const oar_op *op, size_t input);

// The axis of an op's input that has a label. It is -1 if every shard needs all of that input.
int oar_labelled_axis(const oar_op *op, size_t input, int label);

// Sees a tensor that holds `samples` samples as [outer, samples, inner].
oar_axis_extents oar_extents_around_batch(const oar_type *type, oar_batch_position position,
                                          int64_t samples);

// Moves `position` from a tensor that is not empty to a reshape of it. Returns false if the reshape
// cuts the batch across two axes.
bool oar_find_reshaped_batch(const oar_type *from, const oar_type *to, int64_t batch,
                             oar_batch_position *position);

static inline bool oar_is_elementwise(const oar_op *op) {
  return op->def->kind == OAR_KIND_MAP || op->def->kind == OAR_KIND_CAST;
}

#endif  // OARLOCK_PASSES_PARALLEL_SHARDING_H_
