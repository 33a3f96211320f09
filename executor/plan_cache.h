// The cache of compiled calls, which is bounded in bytes. The first call with some mode, feed
// shapes, fetches and updates compiles a plan and an executable for each replica. Later ones reuse
// them, and allocate nothing.
//
// The replicas of a process share each entry. Compiling involves no other process, so ranks need
// not evict alike.
#ifndef OARLOCK_EXECUTOR_PLAN_CACHE_H_
#define OARLOCK_EXECUTOR_PLAN_CACHE_H_

#include <sys/queue.h>

#include "executor/replicas.h"
#include "executor/state.h"

// One replica's part of a compiled call, with the room that its steps need.
typedef struct {
  oar_plan *plan;
  oar_executable *executable;
  oar_feed *feeds;       // The feeds as the device sees them. Each step sets their data.
  size_t *feed_offsets;  // For each feed, the byte offset of this replica's shard in its data.
  oar_execution execution;
  // All replicas compute the same metrics, so all but the first add theirs to these unread totals.
  oar_metric_totals unused_totals;
} oar_replica_plan;

typedef struct oar_compiled_call {
  oar_replica_plan *replicas;  // One for each replica of this process.
  int64_t run_count;           // The number of synchronous steps, by which a profile divides.
  uint32_t
      digest;    // The digest of the call. It is the cache's hash, and other processes compare it.
  size_t bytes;  // The most that one replica's plan and executable hold.
  LIST_ENTRY(oar_compiled_call) in_bucket;
  TAILQ_ENTRY(oar_compiled_call) in_order;
} oar_compiled_call;

typedef LIST_HEAD(, oar_compiled_call) oar_plan_bucket;

// The owner sets the first six fields, whose targets must outlive the cache, and zeroes the rest.
// The cache must not move once it has been used.
typedef struct {
  const oar_graph *complete;
  const oar_executor_options *options;
  oar_replicas *replicas;
  const oar_state_store *store;
  bool verify;       // Whether to verify the graph after each pass.
  size_t max_bytes;  // The bound on `bytes`.

  oar_compiled_call *current;                      // The call that was selected last, or NULL.
  TAILQ_HEAD(, oar_compiled_call) eviction_order;  // The first entry is the next to be evicted.
  oar_plan_bucket *buckets;  // A hash table with chaining, whose size is a power of two.
  size_t bucket_count;
  size_t count, bytes;  // The number of entries, and the sum of their bytes.
  uint64_t misses_when_full;
  // For each replica, the largest arena that a plan has needed. The device keeps that much.
  size_t arena_bytes[OAR_MAX_REPLICAS];
} oar_plan_cache;

// Gives the bound that the environment sets, or else the default.
oar_error *oar_plan_cache_read_bound(size_t *max_bytes);

// Makes `call` the cache's current call, and compiles it if the cache does not have it. The cache's
// entries are unchanged if this fails.
oar_error *oar_plan_cache_select(oar_plan_cache *cache, const oar_call *call);

// The call that was selected last. The cache must not be empty.
static inline oar_compiled_call *oar_plan_cache_current(oar_plan_cache *cache) {
  return cache->current;
}

// Frees every plan and executable. The devices must still be open.
void oar_plan_cache_free(oar_plan_cache *cache);

#endif  // OARLOCK_EXECUTOR_PLAN_CACHE_H_
