// Emits a shard's program for the ops of a region, with their collectives, through loops of any
// depth.
#ifndef OARLOCK_PASSES_PARALLEL_SPMD_H_
#define OARLOCK_PASSES_PARALLEL_SPMD_H_

#include "passes/parallel/collectives.h"

// Emits the shard's counterpart of any global op. Its outputs go into the shard's tables.
void oar_emit_op(const oar_shard *shard, const oar_op *op);

// Emits the ops of a phase that do not run in micro-batches, and asks for their collectives. The
// caller flushes the buckets.
void oar_emit_phase(oar_collectives *collectives, int phase);

// Ends a region with an all-reduce, if the other replicas might otherwise miss a fault in it.
void oar_end_region(const oar_shard *shard);

#endif  // OARLOCK_PASSES_PARALLEL_SPMD_H_
