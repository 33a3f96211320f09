// The executor, as its own files see it.
#ifndef OARLOCK_EXECUTOR_INTERNAL_H_
#define OARLOCK_EXECUTOR_INTERNAL_H_

#include "base/thread_pool.h"
#include "executor/device_list.h"
#include "executor/executor.h"

enum { OAR_CACHED_PLANS = 32 };

typedef struct {
  oar_device *device;
  oar_communicator *communicator;  // NULL if the run has one replica.
  void **states;                   // Their addresses on the device.
  size_t arena_bytes;              // The most that a plan has needed, which the device keeps.
} oar_replica;

// One replica's plan for a call.
typedef struct {
  oar_plan *plan;
  oar_executable *executable;
  oar_feed *feeds;       // As the device sees them.
  size_t *feed_offsets;  // Of its samples, in the bytes that the caller feeds.
  oar_execution run;
  oar_metric_totals unused_totals;  // Only the first replica's results count.
} oar_replica_plan;

typedef struct {
  oar_replica_plan *replicas;
  int64_t runs;
  uint32_t digest;  // Of the call, for other processes to compare with theirs.
} oar_ready_plan;

typedef enum {
  OAR_CONTENTS_INITIAL,
  OAR_CONTENTS_AWAITED,  // A pretrained parameter that the host has yet to write.
  OAR_CONTENTS_GIVEN,
} oar_state_contents;

struct oar_executor {
  oar_program *program;
  oar_arena persistent;
  oar_graph *complete;
  oar_executor_options options;
  bool debugging;

  const oar_device_kind *kind;
  oar_replica replicas[OAR_MAX_REPLICAS];
  int replica_count;
  oar_thread_pool *threads;      // One for each replica.
  oar_communicator *processes;   // The one replica's communicator, if there are several processes.
  int64_t *ballots;              // Room for what these tell each other.
  uint32_t *writes, all_writes;  // A digest of the host's last write to each state, and their sum.
  uint32_t feeds_digest;         // Of the latest step.
  oar_feed *global_feeds;  // With `local_rows`: room for a call's feeds in their global shapes.
  int64_t *global_shapes;

  OAR_LIST(const oar_state *) states;
  oar_hash_table states_by_name;  // To their places in that list.
  oar_state_contents *contents;   // For each state.
  size_t awaited_count;
  char *learnt;
  const char *split;
  void *staging;  // The host's copy of the state that was read last.

  oar_ready_plan plans[OAR_CACHED_PLANS];  // The one used last comes first.
  size_t plan_count;
  struct oar_known_metrics *metrics;
  oar_metric_totals *totals;  // Set while steps are queued, which are of the first plan.
  int64_t failed_row;
};

// ---- replicas.c

oar_error *oar_replicas_open(oar_executor *executor);
void oar_replicas_close(oar_executor *executor);

// Runs `work` for every replica at once, each on its thread, and returns the first error. If they
// `wait_for_each_other`, an error ends the communicator, so that none waits in vain.
typedef oar_error *oar_replica_work(oar_executor *executor, int replica, void *context);
oar_error *oar_on_each_replica(oar_executor *executor, oar_replica_work *work, void *context,
                               bool wait_for_each_other);

oar_error *oar_check_micro_batches(int64_t count);

// The share of a replica in this process, of the call's batch.
oar_share oar_share_of(const oar_executor *executor, const oar_call *call, int replica);

// ---- agreement.c: what several processes tell each other. For one, these pass `own` through.

// On the program, the seed and the options that decide a step.
oar_error *oar_agree_on_set_up(oar_executor *executor, oar_error *own);
// On the first plan's call, on what it is fed, and on all that the host has written to the state.
oar_error *oar_agree_on_step(oar_executor *executor, oar_error *own, const oar_call *call);
void oar_note_write(oar_executor *executor, size_t state, const void *data, size_t bytes);
// With `local_rows`: sets a call's share, and then gives its feeds their global shapes.
oar_error *oar_agree_on_rows(oar_executor *executor, oar_error *own, oar_call *call);
oar_error *oar_widen_feeds(oar_executor *executor, oar_call *call);
uint32_t oar_call_digest(const oar_call *call);

// ---- state.c

// Allocates and initialises all state.
oar_error *oar_states_create(oar_executor *executor);
void oar_states_free(oar_executor *executor);
void *oar_state_address(const oar_executor *executor, int replica, const char *name);

// ---- capacity.c: these refuse what cannot fit in memory, before it is allocated.

oar_error *oar_require_room_for_state(const oar_executor *executor);
oar_error *oar_require_room_for_plan(const oar_executor *executor, const oar_ready_plan *ready);

// ---- plan_cache.c

// Brings the plan for a call to the front of the cache, making it if need be.
oar_error *oar_plans_find(oar_executor *executor, const oar_call *call);
void oar_plans_free(oar_executor *executor);

// ---- metrics.c

void oar_known_metrics_free(oar_executor *executor);

// ---- steps.c

// Tells a fetch its type and shape. Fails if it asked for another type, or has too small a buffer.
oar_error *oar_fetch_describe(oar_fetch *fetch, const oar_type *type);

#endif  // OARLOCK_EXECUTOR_INTERNAL_H_
