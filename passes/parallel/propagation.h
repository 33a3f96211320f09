// Sharding propagation: decides how each value and op of a graph divides over the batch.
//
// As in GSPMD and PyTorch's DTensor, a value is replicated, sharded or partial.
// Where an op needs a sharded value replicated, that takes an all-gather. For a partial value it
// takes an all-reduce. The same analysis serves for replicas and for micro-batches, so a "shard"
// here is any run of samples.
//
// The decisions rest on global shapes alone. So all replicas decide alike, and issue the same
// collectives, however many samples each has.
#ifndef OARLOCK_PASSES_PARALLEL_PROPAGATION_H_
#define OARLOCK_PASSES_PARALLEL_PROPAGATION_H_

#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/shape_inference.h"
#include "passes/graph/passes.h"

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
  bool needs_collective;  // The value is sharded or partial, and something needs it replicated.
} oar_value_sharding;

typedef enum {
  OAR_RUNS_REPLICATED,       // Runs once on each replica, with replicated inputs.
  OAR_RUNS_SHARDED,          // Runs on each shard's samples. Replicated inputs are sliced to match.
  OAR_RUNS_ON_PARTIAL_SUMS,  // Runs on each shard's partial sums, which a linear op can do.
} oar_op_strategy;

typedef struct {
  oar_op_strategy strategy;

  // For an op that runs sharded: the label of its sharded axes (framework/ir/sharding_rule.h), and
  // the `inner` of their batch position.
  int label;
  int64_t inner;

  // The most collectives on any path from this op to a result or an effect.
  int collectives_ahead;
} oar_op_sharding;

typedef struct {
  int64_t batch;               // The samples in the global batch.
  oar_value_sharding *values;  // By value id.
  oar_op_sharding *ops;        // By op index.
  int max_collectives_ahead;
} oar_graph_sharding;

// Analyses a graph of static primitives. The tables live in the arena of the builder's graph. Fails
// the builder if an op mixes samples in a way that cannot be sharded.
void oar_propagate_sharding(oar_builder *b, const oar_graph *graph, const oar_pass_context *context,
                            oar_graph_sharding *sharding);

// The axis along which an op that runs sharded takes one of its inputs sharded. It is -1 if every
// shard needs all of that input.
int oar_sharded_input_axis(const oar_op *op, const oar_op_sharding *sharding, size_t input);

// Sees a tensor that holds `samples` samples as [outer, samples, inner].
oar_axis_extents oar_extents_around_batch(const oar_type *type, oar_batch_position position,
                                          int64_t samples);

#endif  // OARLOCK_PASSES_PARALLEL_PROPAGATION_H_
