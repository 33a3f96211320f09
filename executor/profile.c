// Reports the mean time of each wave of the latest call, as a table or as a Chrome trace. The times
// are those of the first replica.
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "executor/parts.h"
#include "passes/print/cost.h"
#include "passes/print/kernel_listing.h"

// ---- Measurements -------------------------------------------------------------------------------

typedef struct {
  const oar_schedule *schedule;
  const double *seconds;  // Each wave's time, summed over all runs.
  int64_t run_count;
} timings;

// The mean time of some waves, and the work that they do.
typedef struct {
  double microseconds;
  oar_cost cost;
} measurement;

static oar_error *find_timings(const oar_executor *executor, timings *times) {
  if (!executor->options.profile) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "the executor was made without the option `profile`");
  }
  const oar_compiled_call *latest = executor->plans.current;
  if (!latest || !latest->run_count) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "no step has run yet");
  }
  *times = (timings){.schedule = &latest->replicas[0].plan->schedule,
                     .seconds = latest->replicas[0].execution.seconds,
                     .run_count = latest->run_count};
  return NULL;
}

// Measures the waves from `first` up to, but not including, `end`.
static measurement measure_waves(const timings *times, size_t first, size_t end) {
  measurement sum = {0};
  for (size_t i = first; i < end; i++) {
    const oar_wave *wave = &times->schedule->waves.items[i];
    sum.microseconds += 1e6 * times->seconds[i] / (double)times->run_count;
    for (size_t k = 0; k < wave->count; k++) {
      oar_cost cost = oar_kernel_cost(&wave->kernels[k]);
      sum.cost.flops += cost.flops;
      sum.cost.bytes += cost.bytes;
    }
  }
  return sum;
}

static double ratio_or_zero(double a, double b) { return b > 0 ? a / b : 0; }

static double billions_per_second(double amount, double microseconds) {
  return ratio_or_zero(amount, 1e3 * microseconds);
}

// ---- The table ----------------------------------------------------------------------------------

// Prints the numeric columns of a row, and returns their width.
static int print_columns(oar_text *out, const measurement *row, const measurement *whole) {
  double percent = 100 * ratio_or_zero(row->microseconds, whole->microseconds);
  size_t start = out->size;
  oar_text_printf(out, "%12.1f  %5.1f%%  %7.1f  %11.0f  %6.1f  ", row->microseconds, percent,
                  billions_per_second(row->cost.flops, row->microseconds), row->cost.bytes,
                  billions_per_second(row->cost.bytes, row->microseconds));
  return (int)(out->size - start);
}

oar_error *oar_executor_profile(const oar_executor *executor, char **text) {
  timings times = {0};
  OAR_TRY(find_timings(executor, &times));
  const measurement whole = measure_waves(&times, 0, times.schedule->waves.count);
  oar_text out = {0};
  oar_text_printf(&out, "microseconds   share  GFLOP/s        bytes    GB/s  kernels\n");
  for (size_t i = 0; i < times.schedule->waves.count; i++) {
    const oar_wave *wave = &times.schedule->waves.items[i];
    const measurement row = measure_waves(&times, i, i + 1);
    int width = print_columns(&out, &row, &whole);
    for (size_t k = 0; k < wave->count; k++) {
      int indent = k == 0 ? 0 : width;
      oar_text_printf(&out, "%*s%s\n", indent, "", oar_kernel_title(&wave->kernels[k]).text);
    }
  }
  print_columns(&out, &whole, &whole);
  oar_text_printf(&out, "in all\n");
  return oar_text_finish_printable(&out, text);
}

// ---- The trace ----------------------------------------------------------------------------------

// A complete ("X") event of the Trace Event Format for one wave, or NULL if memory ran out.
static json_t *trace_event(const oar_wave *wave, const measurement *measured, double start) {
  json_t *titles = json_array();
  for (size_t k = 0; k < wave->count; k++) {
    json_t *title = json_string(oar_kernel_title(&wave->kernels[k]).text);
    if (json_array_append_new(titles, title) != 0) {
      json_decref(titles);
      return NULL;
    }
  }
  double gflops = billions_per_second(measured->cost.flops, measured->microseconds);
  // clang-format off
  return json_pack("{sO ss si si sf sf s{so sf sf}}",
                   "name", json_array_get(titles, 0),
                   "ph", "X", "pid", 0, "tid", 0,
                   "ts", start, "dur", measured->microseconds,
                   "args", "kernels", titles, "GFLOP/s", gflops, "bytes", measured->cost.bytes);
  // clang-format on
}

// Lays the waves end to end. Returns JSON for the caller to free, or NULL if memory ran out.
static char *trace_text(const timings *times) {
  json_t *events = json_array();
  bool ok = events != NULL;
  double start = 0;
  for (size_t i = 0; ok && i < times->schedule->waves.count; i++) {
    const measurement measured = measure_waves(times, i, i + 1);
    json_t *event = trace_event(&times->schedule->waves.items[i], &measured, start);
    ok = json_array_append_new(events, event) == 0;
    start += measured.microseconds;
  }
  char *text = ok ? json_dumps(events, 0) : NULL;
  json_decref(events);
  return text;
}

oar_error *oar_executor_save_trace(const oar_executor *executor, const char *path) {
  timings times = {0};
  OAR_TRY(find_timings(executor, &times));
  char *text = trace_text(&times);
  if (!text) return oar_out_of_memory();
  oar_error *error = oar_executor_write_file(executor, path, text, strlen(text));
  free(text);
  return error;
}
