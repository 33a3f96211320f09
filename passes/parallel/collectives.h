// Emits the collectives that make sharded and partial values replicated, several to a message.
#ifndef OARLOCK_PASSES_PARALLEL_COLLECTIVES_H_
#define OARLOCK_PASSES_PARALLEL_COLLECTIVES_H_

#include "passes/parallel/propagation.h"

// Tensors of one element type that one all-reduce will sum.
typedef struct {
  OAR_LIST(oar_value *) addends;       // This replica's contribution to each sum.
  OAR_LIST(const oar_value *) values;  // The global value that each sum will give.
  size_t bytes;
} oar_bucket;

// The collectives that have been asked for but not yet emitted. The buckets start as zeros.
typedef struct {
  oar_builder *b;
  const oar_graph_sharding *sharding;
  const oar_batch_shard *replica;
  oar_value **replicated;            // By global value id. Emitting a collective fills this in.
  oar_bucket buckets[OAR_BOOL + 1];  // A bucket for each element type.
} oar_collectives;

// Asks for a global value to be replicated. `local` is this replica's shard of it, or its partial
// result. The entry in `replicated` is set by the time that oar_flush_all_buckets() returns.
void oar_replicate(oar_collectives *c, const oar_value *value, oar_value *local);

// Emits the all-reduce of each bucket that is full. Call it before emitting the op that computes
// `next`, the next value to be replicated, so that the message can travel while that op runs.
void oar_flush_full_buckets(oar_collectives *c, const oar_value *next);

// Emits the all-reduce of each bucket that holds anything.
void oar_flush_all_buckets(oar_collectives *c);

// Emits an all-reduce whose sum nothing reads. Like any other, it tells all replicas whether one of
// them has failed.
void oar_emit_fault_all_reduce(oar_builder *b);

#endif  // OARLOCK_PASSES_PARALLEL_COLLECTIVES_H_
