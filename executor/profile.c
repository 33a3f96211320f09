// Reports the mean time of each wave of the latest call, as a table or as a Chrome trace. The times
// are those of the first replica. The waves of a loop's body come under the loop, and have the
// totals of all the iterations in a step.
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
  const double *seconds;      // Each wave's time, summed over all runs.
  const int64_t *iterations;  // The same for the iterations of each loop.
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
                     .iterations = latest->replicas[0].execution.iterations,
                     .run_count = latest->run_count};
  return NULL;
}

// Some waves, with the mean number of times that they run in a step.
typedef struct {
  const oar_wave_list *waves;
  double runs;
} repeated_waves;

static repeated_waves whole_step(const timings *times) {
  return (repeated_waves){.waves = &times->schedule->waves, .runs = 1};
}

static bool is_loop(const oar_wave *wave) { return wave->kernels->kind == OAR_KERNEL_LOOP; }

static repeated_waves body_of(const timings *times, const oar_wave *loop) {
  return (repeated_waves){
      .waves = &loop->kernels->loop.waves,
      .runs = (double)times->iterations[loop->index] / (double)times->run_count};
}

static measurement measure_waves(const timings *times, repeated_waves list);

// A loop's measurement includes its body.
static measurement measure_wave(const timings *times, const oar_wave *wave, double runs) {
  measurement sum = is_loop(wave) ? measure_waves(times, body_of(times, wave)) : (measurement){0};
  sum.microseconds += 1e6 * times->seconds[wave->index] / (double)times->run_count;
  for (size_t i = 0; i < wave->count && !is_loop(wave); i++) {
    oar_add_cost(&sum.cost, oar_kernel_cost(&wave->kernels[i]), runs);
  }
  return sum;
}

static measurement measure_waves(const timings *times, repeated_waves list) {
  measurement sum = {0};
  OAR_EACH (wave, *list.waves) {
    const measurement part = measure_wave(times, wave, list.runs);
    sum.microseconds += part.microseconds;
    oar_add_cost(&sum.cost, part.cost, 1);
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

static void print_rows(const timings *times, repeated_waves list, const measurement *whole,
                       int indent, oar_text *out) {
  OAR_EACH (wave, *list.waves) {
    const measurement row = measure_wave(times, wave, list.runs);
    int width = print_columns(out, &row, whole);
    for (size_t i = 0; i < wave->count; i++) {
      oar_text_printf(out, "%*s%s\n", indent + (i == 0 ? 0 : width), "",
                      oar_kernel_title(&wave->kernels[i]).text);
    }
    if (is_loop(wave)) print_rows(times, body_of(times, wave), whole, indent + 2, out);
  }
}

oar_error *oar_executor_profile(const oar_executor *executor, char **text) {
  timings times = {0};
  OAR_TRY(find_timings(executor, &times));
  const measurement whole = measure_waves(&times, whole_step(&times));
  oar_text out = {0};
  oar_text_printf(&out, "microseconds   share  GFLOP/s        bytes    GB/s  kernels\n");
  print_rows(&times, whole_step(&times), &whole, 0, &out);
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

// Lays the waves end to end from `start`, with a loop's body within the loop's event. Returns false
// if memory ran out.
static bool append_events(const timings *times, repeated_waves list, double start, json_t *events) {
  OAR_EACH (wave, *list.waves) {
    const measurement measured = measure_wave(times, wave, list.runs);
    if (json_array_append_new(events, trace_event(wave, &measured, start)) != 0) return false;
    if (is_loop(wave) && !append_events(times, body_of(times, wave), start, events)) return false;
    start += measured.microseconds;
  }
  return true;
}

// Returns JSON for the caller to free, or NULL if memory ran out.
static char *trace_text(const timings *times) {
  json_t *events = json_array();
  bool ok = events && append_events(times, whole_step(times), 0, events);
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
