// Builds the values and ops of one shard: a replica's samples, or one micro-batch of them.
//
// "Global" ops and values are those of the graph that is being partitioned. "Local" ones are their
// counterparts for one shard, in the graph that is being built.
#ifndef OARLOCK_PASSES_PARALLEL_SHARD_H_
#define OARLOCK_PASSES_PARALLEL_SHARD_H_

#include "framework/ir/builder.h"
#include "passes/graph/call.h"
#include "passes/parallel/sharding.h"

// A run of samples, as indices into the global batch.
typedef struct {
  int64_t first, count;
} oar_sample_range;

typedef struct {
  oar_builder *b;
  const oar_batch_shard *replica;
  oar_sample_range samples;
  // In a loop over several micro-batches, its position as an int64 scalar. `samples` are then the
  // first micro-batch's, and each iteration takes the next run of as many. NULL elsewhere.
  oar_value *iteration;

  const oar_region *region;  // The global ops that are being built.
  oar_value **replicated;    // By value id: the replicated form of each value that has one so far.
  oar_value **local;  // By value id: the shard's part of a sharded value, or its partial result.
} oar_shard;

// Returns a global value in the form that a reader wants. Any collective that this needs must have
// been emitted.
oar_value *oar_read_value(const oar_shard *shard, const oar_value *value, oar_sharding wanted);

// Emits the local counterpart of a global op that is not a loop and does not run replicated, and
// records its outputs in `local`.
void oar_emit_local_op(const oar_shard *shard, const oar_op *op);

// The type of the shard's part of a tensor that holds the global batch along `axis`.
oar_type oar_local_type(const oar_shard *shard, const oar_type *global, int axis);

// Takes the shard's samples out of `x`, which holds those in `held`.
oar_value *oar_take_samples(const oar_shard *shard, oar_value *x, oar_batch_position position,
                            oar_sample_range held);

// Returns `x` in a replica's first micro-batch, and `otherwise` in the others.
oar_value *oar_if_first_micro_batch(const oar_shard *shard, oar_value *x, oar_value *otherwise);

#endif  // OARLOCK_PASSES_PARALLEL_SHARD_H_
