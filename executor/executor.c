// Making an executor, and running steps on it.
#include <stdlib.h>

#include "executor/devices.h"
#include "executor/internal.h"

static oar_error *set_up(oar_executor *executor, const oar_program *program,
                         const oar_executor_options *given) {
  oar_executor_options *options = &executor->options;
  OAR_TRY(oar_read_options(options, given, "oar_executor_options"));
  if (options->threads < 0) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "the number of threads, %d, is negative",
                      options->threads);
  }
  const char *debug = getenv("OARLOCK_DEBUG");
  executor->debugging = debug && strcmp(debug, "1") == 0;
  oar_device_options device_options = {.options = options, .poison = executor->debugging};
  OAR_TRY(oar_parse_devices(options->devices, &executor->kind, &device_options.ordinal));
  options->devices = oar_arena_string(&executor->lasting, options->devices);

  OAR_TRY(oar_program_snapshot(program, &executor->program));
  OAR_TRY(oar_complete_graph(executor->program, &executor->lasting, &executor->complete));
  OAR_TRY(executor->kind->open(&device_options, &executor->device));
  return oar_states_create(executor);
}

oar_error *oar_executor_create(const oar_program *program, const oar_executor_options *options,
                               oar_executor **result) {
  oar_executor *executor = malloc(sizeof *executor);
  if (!executor) return oar_out_of_memory();
  *executor = (oar_executor){.options = OAR_EXECUTOR_OPTIONS_INIT, .failed_row = -1};
  oar_error *error = set_up(executor, program, options);
  if (error) oar_executor_free(executor);
  *result = error ? NULL : executor;
  return error;
}

void oar_executor_free(oar_executor *executor) {
  if (!executor) return;
  oar_plans_free(executor);
  oar_states_free(executor);
  if (executor->device) executor->kind->close(executor->device);
  oar_graph_free(executor->complete);
  oar_arena_free(&executor->lasting);
  oar_program_free(executor->program);
  free(executor);
}

const oar_program *oar_executor_program(const oar_executor *executor) { return executor->program; }

uint64_t oar_executor_seed(const oar_executor *executor) { return executor->options.seed; }

int64_t oar_executor_failed_row(const oar_executor *executor) { return executor->failed_row; }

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

static oar_error *admit(oar_executor *executor, const oar_call *call, oar_fetch *fetches,
                        oar_ready_plan **ready) {
  executor->failed_row = -1;
  OAR_TRY(require_names(call));
  OAR_TRY(oar_plans_find(executor, call, ready));
  for (size_t i = 0; i < call->feed_count; i++) OAR_TRY(require_data(&call->feeds[i]));
  return describe_fetches((*ready)->plan->schedule.graph, fetches);
}

static oar_error *fault_error(oar_executor *executor, const oar_fault *fault) {
  if (!fault->op) return NULL;
  executor->failed_row = oar_fault_row(fault);
  return oar_fault_error(fault);
}

static oar_error *run_plan(oar_executor *executor, oar_ready_plan *ready, const oar_call *call,
                           oar_fetch *fetches) {
  const oar_schedule *schedule = &ready->plan->schedule;
  oar_run step = {call->feeds, ready->results, ready->seconds};
  OAR_TRY(executor->kind->run(executor->device, ready->routine, &step));
  ready->runs++;
  OAR_TRY(fault_error(executor, &step.fault));
  for (size_t i = 0; i < call->fetch_count; i++) {
    size_t bytes = schedule->results.items[i]->bytes;
    if (fetches[i].data && bytes) memcpy(fetches[i].data, step.results[i], bytes);
    fetches[i].result = fetches[i].data ? fetches[i].data : step.results[i];
  }
  return NULL;
}

static oar_error *run(oar_executor *executor, const oar_call *call, oar_fetch *fetches) {
  oar_ready_plan *ready;
  OAR_TRY(admit(executor, call, fetches, &ready));
  return run_plan(executor, ready, call, fetches);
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

oar_error *oar_executor_drain(oar_executor *executor) {
  oar_tally *tally = executor->tally;
  if (!tally) return NULL;
  executor->tally = NULL;
  oar_fault fault = {0};
  OAR_TRY(executor->kind->drain(executor->device, executor->plans[0].routine, tally, &fault));
  return fault_error(executor, &fault);
}

static oar_error *queue(oar_executor *executor, const oar_call *call, oar_fetch *fetches,
                        oar_tally *tally) {
  if (executor->tally != tally || !oar_plan_serves(executor->plans[0].plan, call)) {
    OAR_TRY(oar_executor_drain(executor));
  }
  oar_ready_plan *ready;
  OAR_TRY(admit(executor, call, fetches, &ready));
  const oar_device_kind *kind = executor->kind;
  if (kind->queue && !ready->seconds && kind->can_queue(ready->routine)) {
    executor->tally = tally;
    return kind->queue(executor->device, ready->routine, call->feeds, tally);
  }
  OAR_TRY(run_plan(executor, ready, call, fetches));
  for (size_t i = 0; i < call->fetch_count; i++) {
    tally->sums[i] += tally->weight * oar_load_float(fetches[i].dtype, fetches[i].result, 0);
  }
  tally->steps++;
  return NULL;
}

oar_error *oar_executor_queue(oar_executor *executor, bool training, const oar_feed *feeds,
                              size_t feed_count, oar_fetch *fetches, size_t fetch_count,
                              oar_tally *tally) {
  const oar_call call = {training, feeds,       feed_count,
                         fetches,  fetch_count, .all_updates = training};
  oar_error *error = queue(executor, &call, fetches, tally);
  if (error) oar_error_free(oar_executor_drain(executor));
  return error;
}
