// Decides which samples of a batch each replica computes, and where they lie in the user's feeds.
//
// Normally the user feeds the global batch, and it is sharded evenly. With the option `local_rows`,
// each process feeds only its own shard. Plans are compiled from the global shapes in both cases.
#ifndef OARLOCK_EXECUTOR_SHARDS_H_
#define OARLOCK_EXECUTOR_SHARDS_H_

#include "executor/replicas.h"

// Fails unless `count` is a valid number of micro-batches.
oar_error *oar_check_micro_batches(int64_t count);

// The shard of the call's batch that belongs to a replica of this process.
oar_batch_shard oar_replica_shard(const oar_replicas *replicas, int replica, int micro_batches,
                                  const oar_graph *complete, const oar_call *call);

// Describes feed `index` of a plan's call as that plan's device sees it, which is only the
// replica's shard wherever the shard's samples are contiguous. `offset` receives the position of
// those samples in the bytes that the user feeds. A new shape is allocated in the plan.
oar_error *oar_shard_feed(const oar_graph *complete, oar_plan *plan, size_t index, oar_feed *feed,
                          size_t *offset);

// Reusable room for a call's feeds with their global shapes. Initialise it as {0}.
typedef struct {
  oar_feed *feeds;
  int64_t (*shapes)[OAR_MAX_RANK];
  size_t capacity;  // The number of the program's inputs.
} oar_global_feeds;

void oar_global_feeds_create(oar_global_feeds *room, oar_arena *arena, size_t input_count);

// For a call that feeds only its own shard: points the call at copies of its feeds, in `room`,
// whose batch axes have the size of the global batch.
oar_error *oar_use_global_shapes(oar_global_feeds *room, const oar_graph *complete, oar_call *call);

#endif  // OARLOCK_EXECUTOR_SHARDS_H_
