// Steps whose results only go into metric totals, as the trainer's do. The host needs nothing from
// such a step, so a device that can add up the results itself runs them asynchronously, while the
// host prepares the next batch. On other devices each step runs at once, and the host adds.
#include "executor/executor.h"
#include "executor/parts.h"
#include "executor/steps.h"

static oar_replica_plan *current_plan(oar_executor *executor, int replica) {
  return &oar_plan_cache_current(&executor->plans)->replicas[replica];
}

static oar_metric_totals *totals_of(oar_executor *executor, int replica) {
  return replica == 0 ? executor->queued_totals : &current_plan(executor, replica)->unused_totals;
}

static oar_error *queue_replica(void *context, int replica) {
  oar_executor *executor = context;
  const oar_replica_plan *own = current_plan(executor, replica);
  oar_device *device = executor->replicas.items[replica].device;
  return executor->replicas.kind->queue(device, own->executable, own->feeds,
                                        totals_of(executor, replica));
}

static oar_error *drain_replica(void *context, int replica) {
  oar_executor *executor = context;
  oar_replica_plan *own = current_plan(executor, replica);
  oar_device *device = executor->replicas.items[replica].device;
  own->execution.fault = (oar_fault){0};
  return executor->replicas.kind->drain(device, own->executable, totals_of(executor, replica),
                                        &own->execution.fault);
}

oar_error *oar_executor_drain(oar_executor *executor) {
  if (!executor->queued_totals) return NULL;
  oar_error *error = oar_replicas_run_collective(&executor->replicas, drain_replica, executor);
  executor->queued_totals = NULL;
  return error ? error : oar_step_check_faults(executor);
}

// Whether the current call, which fetches `count` statistics, can run asynchronously.
static bool can_queue(oar_executor *executor, const oar_metric_totals *totals, size_t count) {
  const oar_device_kind *kind = executor->replicas.kind;
  if (!kind->queue) return false;
  // A profile times each step, and with local rows the processes must meet before each step.
  if (executor->options.profile || executor->options.local_rows) return false;
  // Devices can add to a total, but cannot take a product, a maximum or the like.
  for (size_t i = 0; i < count; i++) {
    oar_statistic_reduction reduction = totals->statistics[i].reduction;
    if (reduction != OAR_STATISTIC_MEAN && reduction != OAR_STATISTIC_SUM) return false;
  }
  for (int i = 0; i < executor->replicas.count; i++) {
    if (!kind->can_queue(current_plan(executor, i)->executable)) return false;
  }
  return true;
}

static oar_error *queue_or_run(oar_executor *executor, const oar_call *call, oar_fetch *fetches,
                               oar_metric_totals *totals) {
  bool continues_queue =
      executor->queued_totals == totals && oar_plan_matches(current_plan(executor, 0)->plan, call);
  if (!continues_queue) OAR_TRY(oar_executor_drain(executor));

  OAR_TRY(oar_step_begin(executor, call, fetches));
  if (can_queue(executor, totals, call->fetch_count)) {
    executor->queued_totals = totals;
    return oar_replicas_run_collective(&executor->replicas, queue_replica, executor);
  }
  OAR_TRY(oar_step_run(executor, fetches));
  oar_metric_totals_add(totals, fetches, call->fetch_count);
  return NULL;
}

oar_error *oar_executor_queue(oar_executor *executor, bool training, const oar_feed *feeds,
                              size_t feed_count, oar_fetch *fetches, size_t fetch_count,
                              oar_metric_totals *totals) {
  const oar_call call = {.training = training,
                         .feeds = feeds,
                         .feed_count = feed_count,
                         .fetches = fetches,
                         .fetch_count = fetch_count,
                         .all_updates = training};
  oar_error *error = queue_or_run(executor, &call, fetches, totals);
  // After an error the caller expects no step to be in flight.
  if (error) oar_error_free(oar_executor_drain(executor));
  return error;
}
