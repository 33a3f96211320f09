// Runs training and inference steps synchronously. Once a call is in the plan cache, nothing on
// this path allocates.
#include "executor/steps.h"

#include <math.h>
#include <string.h>

#include "executor/executor.h"
#include "executor/fetch.h"
#include "executor/parts.h"

// ---- Checking a call ----------------------------------------------------------------------------

static oar_error *require_names(const oar_call *call) {
  for (size_t i = 0; i < call->feed_count; i++) {
    if (!call->feeds[i].name) return oar_errorf(OAR_ERROR_ARGUMENT, "feed %zu has no name", i);
  }
  for (size_t i = 0; i < call->fetch_count; i++) {
    if (!call->fetches[i].name) return oar_errorf(OAR_ERROR_ARGUMENT, "fetch %zu has no name", i);
  }
  for (size_t i = 0; i < call->update_count; i++) {
    if (!call->updates[i]) return oar_errorf(OAR_ERROR_ARGUMENT, "update %zu has no name", i);
  }
  return NULL;
}

static oar_error *require_data(const oar_feed *feed) {
  if (!feed->data && oar_product(feed->shape, feed->rank)) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "input \"%s\" was fed no data", feed->name);
  }
  if ((uintptr_t)feed->data % oar_dtype_size(feed->dtype) == 0) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "input \"%s\" was fed data that is not aligned for %s",
                    feed->name, oar_dtype_name(feed->dtype));
}

static bool points_into(const void *pointer, const void *start, size_t bytes) {
  // If `pointer` is below `start`, the unsigned difference wraps around to a huge number.
  return (uintptr_t)pointer - (uintptr_t)start < bytes;
}

// A fetch without a buffer points into the device's memory, which the next step may overwrite
// before it has read its feeds. So such a result cannot be fed back.
static oar_error *refuse_expired_feeds(oar_plan_cache *plans, const oar_call *call) {
  if (!plans->count) return NULL;
  const oar_replica_plan *last = &oar_plan_cache_current(plans)->replicas[0];
  const oar_schedule *schedule = &last->plan->schedule;
  for (size_t fetch = 0; fetch < schedule->results.count; fetch++) {
    const void *result = last->execution.results[fetch];
    if (!result) continue;
    for (size_t i = 0; i < call->feed_count; i++) {
      if (!points_into(call->feeds[i].data, result, schedule->results.items[fetch]->bytes))
        continue;
      return oar_errorf(OAR_ERROR_ARGUMENT,
                        "input \"%s\" was fed the last call's result in place; fetch \"%s\" into a "
                        "buffer of your own",
                        call->feeds[i].name, last->plan->call.fetches[fetch].name);
    }
  }
  return NULL;
}

// ---- Beginning a step ---------------------------------------------------------------------------

static oar_error *point_at_shard(oar_replica_plan *own, const oar_call *call) {
  for (size_t i = 0; i < call->feed_count; i++) {
    const char *data = call->feeds[i].data;
    own->feeds[i].data = data ? data + own->feed_offsets[i] : NULL;
    OAR_TRY(require_data(&own->feeds[i]));
  }
  return NULL;
}

// The part of beginning a step that involves no other process.
static oar_error *bind_call(oar_executor *executor, oar_call call, oar_fetch *fetches) {
  OAR_TRY(oar_state_store_require_all(&executor->store));
  OAR_TRY(refuse_expired_feeds(&executor->plans, &call));
  if (call.shard.feeds_are_sharded) {
    OAR_TRY(oar_use_global_shapes(&executor->global_feeds, executor->complete, &call));
  }
  OAR_TRY(oar_plan_cache_select(&executor->plans, &call));

  oar_replica_plan *plans = oar_plan_cache_current(&executor->plans)->replicas;
  // These addresses date from this plan's last run, and the device's arena may have moved since.
  const void **results = plans[0].execution.results;
  memset(results, 0, call.fetch_count * sizeof *results);
  for (int i = 0; i < executor->replicas.count; i++) OAR_TRY(point_at_shard(&plans[i], &call));
  return oar_describe_fetches(fetches, plans[0].plan->schedule.graph);
}

oar_error *oar_step_begin(oar_executor *executor, const oar_call *given, oar_fetch *fetches) {
  executor->failed_row = -1;
  oar_call call = *given;
  oar_error *error = require_names(&call);
  if (oar_executor_takes_local_rows(executor)) {
    OAR_TRY(oar_agree_on_shards(executor, error, &call));
  }
  if (!error) error = bind_call(executor, call, fetches);
  // Processes agree only on the first step of a queue, so that the later ones need not wait.
  if (executor->queued_totals) return error;
  return oar_agree_on_step(executor, error, &call);
}

// ---- Running a step -----------------------------------------------------------------------------

// A fault on one replica shows on all the others as a fault of an all_reduce. Of the replicas whose
// own check failed, the first has the earliest samples, so its fault is the one reported.
oar_error *oar_step_check_faults(oar_executor *executor) {
  const oar_replica_plan *plans = oar_plan_cache_current(&executor->plans)->replicas;
  bool failed = false;
  oar_error *own = NULL;
  for (int i = 0; i < executor->replicas.count && !own; i++) {
    const oar_fault *fault = &plans[i].execution.fault;
    if (!fault->op) continue;
    failed = true;
    if (fault->op->def->kind == OAR_KIND_ALL_REDUCE) continue;
    // A NaN may be found in any tensor, whose rows need not be samples.
    executor->failed_row = isnan(fault->value) ? -1 : oar_fault_row(fault);
    own = oar_fault_error(fault);
  }
  return failed ? oar_executor_agree(executor, own, 0, "fault") : NULL;
}

int64_t oar_executor_failed_row(const oar_executor *executor) { return executor->failed_row; }

static oar_error *run_replica(void *context, int replica) {
  oar_executor *executor = context;
  oar_replica_plan *own = &oar_plan_cache_current(&executor->plans)->replicas[replica];
  oar_device *device = executor->replicas.items[replica].device;
  own->execution.fault = (oar_fault){0};
  return executor->replicas.kind->run(device, own->executable, &own->execution);
}

// Copies each result to its fetch's buffer. A fetch without a buffer gets the result in place.
static void deliver_results(const oar_replica_plan *source, oar_fetch *fetches) {
  const oar_schedule *schedule = &source->plan->schedule;
  for (size_t i = 0; i < schedule->results.count; i++) {
    const void *result = source->execution.results[i];
    size_t bytes = schedule->results.items[i]->bytes;
    if (fetches[i].data && bytes) memcpy(fetches[i].data, result, bytes);
    fetches[i].result = fetches[i].data ? fetches[i].data : result;
  }
}

oar_error *oar_step_run(oar_executor *executor, oar_fetch *fetches) {
  oar_compiled_call *compiled = oar_plan_cache_current(&executor->plans);
  OAR_TRY(oar_replicas_run_collective(&executor->replicas, run_replica, executor));
  compiled->run_count++;
  OAR_TRY(oar_step_check_faults(executor));
  deliver_results(&compiled->replicas[0], fetches);  // Every replica has the global results.
  return NULL;
}

// ---- The public calls ---------------------------------------------------------------------------

static oar_error *run_call(oar_executor *executor, const oar_call *call, oar_fetch *fetches) {
  OAR_TRY(oar_step_begin(executor, call, fetches));
  return oar_step_run(executor, fetches);
}

oar_error *oar_executor_step(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                             oar_fetch *fetches, size_t fetch_count) {
  const oar_call call = {.training = true,
                         .feeds = feeds,
                         .feed_count = feed_count,
                         .fetches = fetches,
                         .fetch_count = fetch_count,
                         .all_updates = true};
  return run_call(executor, &call, fetches);
}

oar_error *oar_executor_step_with(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                                  oar_fetch *fetches, size_t fetch_count,
                                  const char *const *updates, size_t update_count) {
  const oar_call call = {.training = true,
                         .feeds = feeds,
                         .feed_count = feed_count,
                         .fetches = fetches,
                         .fetch_count = fetch_count,
                         .updates = updates,
                         .update_count = update_count};
  return run_call(executor, &call, fetches);
}

oar_error *oar_executor_infer(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                              oar_fetch *fetches, size_t fetch_count) {
  const oar_call call = {.training = false,
                         .feeds = feeds,
                         .feed_count = feed_count,
                         .fetches = fetches,
                         .fetch_count = fetch_count};
  return run_call(executor, &call, fetches);
}
