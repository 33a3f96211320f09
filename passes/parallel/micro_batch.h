// Builds the ops of one micro-batch, which is a run of one replica's samples. A replica that does
// not accumulate gradients has a single micro-batch.
//
// "Global" ops and values are those of the graph that is being partitioned. "Local" ones are their
// counterparts for one micro-batch, in the graph that is being built.
#ifndef OARLOCK_PASSES_PARALLEL_MICRO_BATCH_H_
#define OARLOCK_PASSES_PARALLEL_MICRO_BATCH_H_

#include "passes/parallel/propagation.h"

typedef struct {
  oar_builder *b;
  const oar_graph_sharding *sharding;
  int64_t first, count;  // The micro-batch's samples, as indices into the global batch.
  bool is_first;         // This is the first micro-batch of the first replica.

  // By global value id: the replicated form of each value that has one so far. All micro-batches
  // share this table.
  oar_value *const *replicated;
  // By global value id: the micro-batch's shard of a sharded value, or its partial result.
  oar_value **local;
} oar_micro_batch;

// Emits the local counterpart of a global op that does not run replicated, and records its output
// in `local`.
void oar_emit_local_op(const oar_micro_batch *micro_batch, const oar_op *op);

// Slices `count` samples, starting at `first`, out of `x`, which holds `samples` of them.
oar_value *oar_slice_samples(oar_builder *b, oar_value *x, oar_batch_position position,
                             int64_t samples, int64_t first, int64_t count);

#endif  // OARLOCK_PASSES_PARALLEL_MICRO_BATCH_H_
