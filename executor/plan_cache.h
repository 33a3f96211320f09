// A least-recently-used cache of compiled calls. The first call with some mode, feed shapes,
// fetches and updates compiles a plan and an executable for each replica. Later ones reuse them,
// and allocate nothing.
#ifndef OARLOCK_EXECUTOR_PLAN_CACHE_H_
#define OARLOCK_EXECUTOR_PLAN_CACHE_H_

#include "executor/replicas.h"
#include "executor/state.h"

enum { OAR_CACHED_PLANS = 32 };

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

typedef struct {
  oar_replica_plan *replicas;  // One for each replica of this process.
  int64_t run_count;           // The number of synchronous steps, by which a profile divides.
  uint32_t digest;             // The digest of the call, for other processes to compare.
} oar_compiled_call;

// The owner sets the first five fields, whose targets must outlive the cache, and zeroes the rest.
typedef struct {
  const oar_graph *complete;
  const oar_executor_options *options;
  oar_replicas *replicas;
  const oar_state_store *store;
  bool verify;  // Whether to verify the graph after each pass.

  oar_compiled_call entries[OAR_CACHED_PLANS];  // The most recently used comes first.
  size_t count;
  // For each replica, the largest arena that a plan has needed. The device keeps that much.
  size_t arena_bytes[OAR_MAX_REPLICAS];
} oar_plan_cache;

// Makes `call` the cache's current call, and compiles it if the cache does not have it. The cache's
// entries are unchanged if this fails.
oar_error *oar_plan_cache_select(oar_plan_cache *cache, const oar_call *call);

// The call that was selected last. The cache must not be empty.
static inline oar_compiled_call *oar_plan_cache_current(oar_plan_cache *cache) {
  return &cache->entries[0];
}

// Frees every plan and executable. The devices must still be open.
void oar_plan_cache_free(oar_plan_cache *cache);

#endif  // OARLOCK_EXECUTOR_PLAN_CACHE_H_
