// Running steps: one at a time, or queued.
#include <math.h>

#include "executor/internal.h"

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

oar_error *oar_fetch_describe(oar_fetch *fetch, const oar_type *type) {
  oar_dtype asked = fetch->dtype;
  fetch->dtype = type->dtype;
  fetch->rank = type->rank;
  memcpy(fetch->shape, type->shape, sizeof fetch->shape);
  fetch->result = NULL;
  if (asked != OAR_ANY_DTYPE && asked != type->dtype) {
    const char *asked_name = oar_dtype_name(asked);
    return oar_errorf(OAR_ERROR_ARGUMENT, "\"%s\" is %s, not %s", fetch->name,
                      oar_dtype_name(type->dtype), asked_name ? asked_name : "an unknown type");
  }
  if (!fetch->data || fetch->capacity >= oar_byte_count(type)) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "\"%s\", of shape %s, needs %zu bytes, but has only %zu",
                    fetch->name, oar_shape_phrase(type->shape, type->rank).text,
                    oar_byte_count(type), fetch->capacity);
}

// Describes every fetch, so that a caller can mend all its buffers at once.
static oar_error *describe_fetches(const oar_graph *graph, oar_fetch *fetches) {
  oar_error *first = NULL;
  for (size_t i = graph->results.count; i-- > 0;) {
    oar_error *error = oar_fetch_describe(&fetches[i], &graph->results.items[i]->type);
    if (!error) continue;
    oar_error_free(first);
    first = error;
  }
  return first;
}

// The next step overwrites the results that were read in place, perhaps before it reads its feeds.
static oar_error *refuse_expired_feeds(const oar_executor *executor, const oar_call *call) {
  const oar_replica_plan *last = executor->plans[0].replicas;
  for (size_t r = 0; executor->plan_count && r < last->plan->schedule.results.count; r++) {
    size_t bytes = last->plan->schedule.results.items[r]->bytes;
    for (size_t i = 0; last->run.results[r] && i < call->feed_count; i++) {
      if ((uintptr_t)call->feeds[i].data - (uintptr_t)last->run.results[r] >= bytes) continue;
      return oar_errorf(OAR_ERROR_ARGUMENT,
                        "input \"%s\" was fed the last call's result in place; fetch \"%s\" into a "
                        "buffer of your own",
                        call->feeds[i].name, last->plan->call.fetches[r].name);
    }
  }
  return NULL;
}

// Brings the call's plan to the front, and points each replica at its samples.
static oar_error *take_call(oar_executor *executor, oar_call call, oar_fetch *fetches) {
  OAR_TRY(oar_executor_require_weights(executor));
  OAR_TRY(refuse_expired_feeds(executor, &call));
  if (call.share.fed_alone) OAR_TRY(oar_widen_feeds(executor, &call));
  OAR_TRY(oar_plans_find(executor, &call));
  oar_replica_plan *plans = executor->plans[0].replicas;
  memset(plans->run.results, 0, call.fetch_count * sizeof *plans->run.results);
  for (oar_replica_plan *own = plans; own < plans + executor->replica_count; own++) {
    for (size_t i = 0; i < call.feed_count; i++) {
      const char *data = call.feeds[i].data;
      own->feeds[i].data = data ? data + own->feed_offsets[i] : NULL;
      OAR_TRY(require_data(&own->feeds[i]));
    }
  }
  return describe_fetches(plans->plan->schedule.graph, fetches);
}

// No process starts a step unless all can, and mean the same one.
static oar_error *admit(oar_executor *executor, const oar_call *given, oar_fetch *fetches) {
  executor->failed_row = -1;
  oar_call call = *given;
  oar_error *error = require_names(&call);
  if (executor->processes && executor->options.local_rows) {
    OAR_TRY(oar_agree_on_rows(executor, error, &call));
  }
  if (!error) error = take_call(executor, call, fetches);
  if (executor->totals) return error;  // They have agreed on the queue's first step.
  return oar_agree_on_step(executor, error, &call);
}

// The fault of the replica with the earliest samples, among those that had one of their own.
static oar_error *outcome(oar_executor *executor) {
  const oar_replica_plan *plans = executor->plans[0].replicas;
  bool failed = false;
  oar_error *error = NULL;
  for (int i = 0; i < executor->replica_count && !error; i++) {
    const oar_fault *fault = &plans[i].run.fault;
    failed |= fault->op != NULL;
    if (!fault->op || fault->op->def->kind == OAR_KIND_ALL_REDUCE) continue;
    // A NaN may be found in any tensor, whose rows need not be samples.
    executor->failed_row = isnan(fault->value) ? -1 : oar_fault_row(fault);
    error = oar_fault_error(fault);
  }
  return failed ? oar_executor_agree(executor, error, 0, "fault") : NULL;
}

static oar_error *run_replica(oar_executor *executor, int replica, void *context) {
  (void)context;
  oar_replica_plan *own = &executor->plans[0].replicas[replica];
  own->run.fault = (oar_fault){0};
  return executor->kind->run(executor->replicas[replica].device, own->executable, &own->run);
}

static oar_error *run_admitted(oar_executor *executor, oar_fetch *fetches) {
  OAR_TRY(oar_on_each_replica(executor, run_replica, NULL, true));
  executor->plans[0].runs++;
  OAR_TRY(outcome(executor));
  const oar_replica_plan *first = executor->plans[0].replicas;
  const oar_schedule *schedule = &first->plan->schedule;
  for (size_t i = 0; i < schedule->results.count; i++) {
    size_t bytes = schedule->results.items[i]->bytes;
    if (fetches[i].data && bytes) memcpy(fetches[i].data, first->run.results[i], bytes);
    fetches[i].result = fetches[i].data ? fetches[i].data : first->run.results[i];
  }
  return NULL;
}

static oar_error *run(oar_executor *executor, const oar_call *call, oar_fetch *fetches) {
  OAR_TRY(admit(executor, call, fetches));
  return run_admitted(executor, fetches);
}

oar_error *oar_executor_step(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                             oar_fetch *fetches, size_t fetch_count) {
  const oar_call call = {true, feeds, feed_count, fetches, fetch_count, .all_updates = true};
  return run(executor, &call, fetches);
}

oar_error *oar_executor_step_with(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                                  oar_fetch *fetches, size_t fetch_count,
                                  const char *const *updates, size_t update_count) {
  const oar_call call = {true,        feeds, feed_count, fetches,
                         fetch_count, false, updates,    update_count};
  return run(executor, &call, fetches);
}

oar_error *oar_executor_infer(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                              oar_fetch *fetches, size_t fetch_count) {
  const oar_call call = {false, feeds, feed_count, fetches, fetch_count};
  return run(executor, &call, fetches);
}

// ---- Steps whose results are tallied ------------------------------------------------------------

static oar_metric_totals *totals_of(oar_executor *executor, int replica,
                                    oar_metric_totals *totals) {
  return replica ? &executor->plans[0].replicas[replica].unused_totals : totals;
}

static oar_error *queue_replica(oar_executor *executor, int replica, void *totals) {
  const oar_replica_plan *own = &executor->plans[0].replicas[replica];
  return executor->kind->queue(executor->replicas[replica].device, own->executable, own->feeds,
                               totals_of(executor, replica, totals));
}

static oar_error *drain_replica(oar_executor *executor, int replica, void *totals) {
  oar_replica_plan *own = &executor->plans[0].replicas[replica];
  own->run.fault = (oar_fault){0};
  return executor->kind->drain(executor->replicas[replica].device, own->executable,
                               totals_of(executor, replica, totals), &own->run.fault);
}

oar_error *oar_executor_drain(oar_executor *executor) {
  oar_metric_totals *totals = executor->totals;
  if (!totals) return NULL;
  executor->totals = NULL;
  OAR_TRY(oar_on_each_replica(executor, drain_replica, totals, true));
  return outcome(executor);
}

// A device can only add.
static bool can_queue(const oar_executor *executor, const oar_metric_totals *totals, size_t count) {
  if (!executor->kind->queue || executor->options.profile || executor->options.local_rows)
    return false;
  for (size_t i = 0; i < count; i++) {
    oar_fold_kind fold = totals->statistics[i].fold;
    if (fold != OAR_FOLD_MEAN && fold != OAR_FOLD_SUM) return false;
  }
  for (int i = 0; i < executor->replica_count; i++) {
    if (!executor->kind->can_queue(executor->plans[0].replicas[i].executable)) return false;
  }
  return true;
}

static double fold(const oar_metric_totals *totals, oar_fold_kind kind, double total,
                   double value) {
  switch (kind) {
    case OAR_FOLD_MEAN: return total + totals->weight * value;
    case OAR_FOLD_SUM: return total + value;
    case OAR_FOLD_PRODUCT: return total * value;
    case OAR_FOLD_LOGSUMEXP:
      return total == value ? total + M_LN2 : fmax(total, value) + log1p(exp(-fabs(total - value)));
    case OAR_FOLD_MAX: return value > total || isnan(value) ? value : total;
    case OAR_FOLD_MIN: return value < total || isnan(value) ? value : total;
  }
  return total;
}

static void add_step(oar_metric_totals *totals, const oar_fetch *results, size_t count) {
  double *sum = totals->sums;
  for (size_t i = 0; i < count; i++) {
    const oar_statistic *statistic = &totals->statistics[i];
    for (int64_t k = 0; k < oar_element_count(&statistic->type); k++, sum++) {
      *sum = fold(totals, statistic->fold, *sum,
                  oar_load_float(results[i].dtype, results[i].result, k));
    }
  }
  totals->steps++;
}

static oar_error *queue(oar_executor *executor, const oar_call *call, oar_fetch *fetches,
                        oar_metric_totals *totals) {
  if (executor->totals != totals || !oar_plan_serves(executor->plans[0].replicas->plan, call)) {
    OAR_TRY(oar_executor_drain(executor));
  }
  OAR_TRY(admit(executor, call, fetches));
  if (can_queue(executor, totals, call->fetch_count)) {
    executor->totals = totals;
    return oar_on_each_replica(executor, queue_replica, totals, true);
  }
  OAR_TRY(run_admitted(executor, fetches));
  add_step(totals, fetches, call->fetch_count);
  return NULL;
}

oar_error *oar_executor_queue(oar_executor *executor, bool training, const oar_feed *feeds,
                              size_t feed_count, oar_fetch *fetches, size_t fetch_count,
                              oar_metric_totals *totals) {
  const oar_call call = {training, feeds,       feed_count,
                         fetches,  fetch_count, .all_updates = training};
  oar_error *error = queue(executor, &call, fetches, totals);
  if (error) oar_error_free(oar_executor_drain(executor));
  return error;
}
