// The mean times of the last step's waves, as a table and as a Chrome trace.
#include <jansson.h>
#include <stdlib.h>

#include "base/text.h"
#include "executor/internal.h"
#include "passes/print/cost.h"
#include "passes/print/print.h"

typedef struct {
  double microseconds;
  oar_cost cost;
} measure;

static oar_error *require_times(const oar_executor *executor) {
  if (!executor->options.profile) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "the executor was made without the option `profile`");
  }
  if (executor->plan_count && executor->plans[0].runs) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "no step has run yet");
}

static const oar_schedule *schedule_of(const oar_executor *executor) {
  return &executor->plans[0].replicas->plan->schedule;
}

// Of the waves from `first` up to `end`.
static measure measure_waves(const oar_executor *executor, size_t first, size_t end) {
  const oar_ready_plan *ready = &executor->plans[0];
  measure sum = {0};
  for (size_t i = first; i < end; i++) {
    const oar_wave *wave = &schedule_of(executor)->waves.items[i];
    sum.microseconds += 1e6 * ready->replicas->run.seconds[i] / (double)ready->runs;
    for (size_t k = 0; k < wave->count; k++) {
      oar_cost cost = oar_kernel_cost(&wave->kernels[k]);
      sum.cost.flops += cost.flops;
      sum.cost.bytes += cost.bytes;
    }
  }
  return sum;
}

static double ratio(double a, double b) { return b > 0 ? a / b : 0; }

// In billions a second.
static double rate(double amount, const measure *m) { return ratio(amount, 1e3 * m->microseconds); }

static int print_measure(oar_text *out, const measure *m, const measure *whole) {
  size_t start = out->size;
  oar_text_printf(out, "%12.1f  %5.1f%%  %7.1f  %11.0f  %6.1f  ", m->microseconds,
                  100 * ratio(m->microseconds, whole->microseconds), rate(m->cost.flops, m),
                  m->cost.bytes, rate(m->cost.bytes, m));
  return (int)(out->size - start);
}

oar_error *oar_executor_profile(const oar_executor *executor, char **text) {
  OAR_TRY(require_times(executor));
  const oar_schedule *schedule = schedule_of(executor);
  const measure whole = measure_waves(executor, 0, schedule->waves.count);
  oar_text out = {0};
  oar_text_printf(&out, "microseconds   share  GFLOP/s        bytes    GB/s  kernels\n");
  for (size_t i = 0; i < schedule->waves.count; i++) {
    const oar_wave *wave = &schedule->waves.items[i];
    const measure own = measure_waves(executor, i, i + 1);
    int indent = print_measure(&out, &own, &whole);
    for (size_t k = 0; k < wave->count; k++) {
      oar_text_printf(&out, "%*s%s\n", k ? indent : 0, "",
                      oar_kernel_title(&wave->kernels[k]).text);
    }
  }
  print_measure(&out, &whole, &whole);
  oar_text_printf(&out, "in all\n");
  return oar_text_finish_printable(&out, text);
}

// NULL if memory ran out.
static json_t *trace_event(const oar_wave *wave, const measure *m, double start) {
  json_t *titles = json_array();
  for (size_t k = 0; k < wave->count; k++) {
    if (json_array_append_new(titles, json_string(oar_kernel_title(&wave->kernels[k]).text))) {
      json_decref(titles);
      return NULL;
    }
  }
  return json_pack("{sO ss si si sf sf s{so sf sf}}", "name", json_array_get(titles, 0), "ph", "X",
                   "pid", 0, "tid", 0, "ts", start, "dur", m->microseconds, "args", "kernels",
                   titles, "GFLOP/s", rate(m->cost.flops, m), "bytes", m->cost.bytes);
}

oar_error *oar_executor_save_trace(const oar_executor *executor, const char *path) {
  OAR_TRY(require_times(executor));
  const oar_schedule *schedule = schedule_of(executor);
  json_t *events = json_array();
  bool whole = events != NULL;
  double start = 0;
  for (size_t i = 0; whole && i < schedule->waves.count; i++) {
    const measure own = measure_waves(executor, i, i + 1);
    whole = json_array_append_new(events, trace_event(&schedule->waves.items[i], &own, start)) == 0;
    start += own.microseconds;
  }
  char *text = whole ? json_dumps(events, 0) : NULL;
  json_decref(events);
  oar_error *error =
      text ? oar_executor_write_file(executor, path, text, strlen(text)) : oar_out_of_memory();
  free(text);
  return error;
}
