// Emits the collectives that make sharded and partial values replicated, several to a message.
#ifndef OARLOCK_PASSES_PARALLEL_COLLECTIVES_H_
#define OARLOCK_PASSES_PARALLEL_COLLECTIVES_H_

#include "passes/parallel/shard.h"

// Tensors of one element type that one all-reduce will sum.
typedef struct {
  OAR_LIST(oar_value *) addends;       // This replica's contribution to each sum.
  OAR_LIST(const oar_value *) values;  // The global value that each sum will give.
  size_t bytes;
} oar_bucket;

// The collectives that have been asked for but not yet emitted. The buckets start as zeros.
typedef struct {
  const oar_shard *shard;            // A replica's whole shard.
  oar_bucket buckets[OAR_BOOL + 1];  // A bucket for each element type.
} oar_collectives;

// Asks for those of some global values to be replicated that need a collective. The shard's `local`
// table has its parts of them. Their entries in `replicated` are set by the time that
// oar_flush_all_buckets() returns.
void oar_replicate_as_needed(oar_collectives *c, oar_value_span values);

// Emits the all-reduce of each bucket that is full. Call it before emitting the op that computes
// the `next` values, so that the message can travel while that op runs.
void oar_flush_full_buckets(oar_collectives *c, oar_value_span next);

// Emits the all-reduce of each bucket that holds anything.
void oar_flush_all_buckets(oar_collectives *c);

// Emits an all-reduce whose sum nothing reads. Like any other, it tells all replicas whether one of
// them has failed.
void oar_emit_fault_all_reduce(oar_builder *b);

// Emits a check that all replicas have the same scalar, which decides a loop's iterations. Only
// some of them may fail that check, so an all-reduce must follow.
void oar_require_agreement(const oar_shard *shard, oar_value *scalar);

#endif  // OARLOCK_PASSES_PARALLEL_COLLECTIVES_H_
