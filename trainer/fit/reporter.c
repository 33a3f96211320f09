// Times a training run, and calls the host's callbacks with reports of it.
#include "trainer/fit/reporter.h"

#include <math.h>

#include "base/clock.h"
#include "executor/executor.h"

static const double tick_seconds = 0.1;

// `batches_per_tick` grows by at most this factor at each tick, so that a few fast batches cannot
// put the next tick far off.
static const double max_tick_growth = 2;

void oar_reporter_start(oar_reporter *reporter) { reporter->start_time = oar_seconds(); }

// ---- Throughput ---------------------------------------------------------------------------------

void oar_reporter_begin_evaluation(oar_reporter *reporter) {
  reporter->eval_start_time = oar_seconds();
}

void oar_reporter_end_evaluation(oar_reporter *reporter) {
  if (reporter->first_step_time)
    reporter->eval_seconds += oar_seconds() - reporter->eval_start_time;
  reporter->eval_start_time = 0;
}

// Both figures leave out the first step, which also compiles the model. The time left includes
// evaluations, and the samples per second do not.
static void estimate_speed(const oar_reporter *reporter, oar_report *report) {
  const oar_fit_progress *progress = reporter->progress;
  int64_t timed_from = progress->first_step + 1;
  int64_t timed_steps = progress->step - timed_from;
  if (timed_steps <= 0) return;
  double now = oar_seconds();
  double seconds = now - reporter->first_step_time;
  int64_t steps_left = progress->total_steps - progress->step;
  report->seconds_left = seconds * (double)steps_left / (double)timed_steps;

  double eval_seconds = reporter->eval_seconds;
  if (reporter->eval_start_time) eval_seconds += now - reporter->eval_start_time;
  int64_t samples = oar_fit_splits_samples(reporter->splits, progress->step) -
                    oar_fit_splits_samples(reporter->splits, timed_from);
  report->samples_per_second = (double)samples / (seconds - eval_seconds);
}

// ---- Reports ------------------------------------------------------------------------------------

oar_report oar_reporter_make_report(const oar_reporter *reporter, oar_fit_split *split) {
  const oar_fit_progress *progress = reporter->progress;
  int64_t steps_per_epoch = reporter->splits->steps_per_epoch;
  oar_report report = {
      .split = split->name,
      .step = progress->step,
      .steps = progress->total_steps,
      .epoch = (progress->step - 1) / steps_per_epoch + 1,
      .epochs = (progress->total_steps - 1) / steps_per_epoch + 1,
      .samples = split->meter.samples,
      .seconds = oar_seconds() - reporter->start_time,
      .count = split->meter.count,
      .names = split->meter.names,
      .values = oar_meter_values(&split->meter),
      .first_step = progress->first_step,
      .seconds_left = NAN,
      .samples_per_second = NAN,
  };
  estimate_speed(reporter, &report);
  return report;
}

// If the callback of any process asks to stop, all processes stop.
static oar_error *call_host(oar_reporter *reporter, oar_report_callback *callback,
                            const oar_report *report) {
  int64_t continues = !callback || callback(report, reporter->options->user);
  OAR_TRY(oar_executor_all_reduce_min(reporter->executor, &continues));
  if (!continues) reporter->stop_requested = true;
  return NULL;
}

oar_error *oar_reporter_send_metrics(oar_reporter *reporter, const oar_report *report) {
  return call_host(reporter, reporter->options->on_metrics, report);
}

// ---- Ticks --------------------------------------------------------------------------------------

void oar_reporter_tick_soon(oar_reporter *reporter) {
  reporter->last_tick_time = 0;
  reporter->batches_per_tick = 0;
}

bool oar_reporter_count_batch(oar_reporter *reporter) {
  reporter->batches_since_tick++;
  // All processes must tick after the same batch, which their own clocks would not ensure.
  if (oar_executor_spans_processes(reporter->executor)) {
    return reporter->batches_since_tick >= reporter->batches_per_tick;
  }
  // A tick stalls a GPU's queue, so a run that has no use for ticks takes only the first, which
  // starts its timing.
  bool needs_ticks =
      reporter->options->on_progress || reporter->always_ticks || !reporter->first_step_time;
  return needs_ticks && oar_seconds() >= reporter->last_tick_time + tick_seconds;
}

// Estimates how many batches fit between two ticks. All processes take the slowest one's estimate.
static oar_error *update_batches_per_tick(oar_reporter *reporter, double now) {
  double growth = fmin(max_tick_growth, tick_seconds / (now - reporter->last_tick_time));
  reporter->batches_per_tick = (int64_t)(growth * (double)reporter->batches_since_tick);
  reporter->batches_since_tick = 0;
  return oar_executor_all_reduce_min(reporter->executor, &reporter->batches_per_tick);
}

oar_error *oar_reporter_tick(oar_reporter *reporter, oar_fit_split *split) {
  double now = oar_seconds();
  if (!reporter->first_step_time && split->is_training) reporter->first_step_time = now;
  OAR_TRY(update_batches_per_tick(reporter, now));
  oar_report report = oar_reporter_make_report(reporter, split);
  OAR_TRY(call_host(reporter, reporter->options->on_progress, &report));
  reporter->last_tick_time = oar_seconds();
  return NULL;
}
