// Reports a training run to the host's callbacks: paces the calls of `on_progress`, measures the
// throughput, and passes on a callback's request to stop. Every process makes the same calls.
#ifndef OARLOCK_TRAINER_FIT_REPORTER_H_
#define OARLOCK_TRAINER_FIT_REPORTER_H_

#include "trainer/fit/progress.h"
#include "trainer/fit/splits.h"

// The owner sets the first five fields, and leaves the rest 0. Times are from oar_seconds().
typedef struct {
  oar_executor *executor;
  const oar_fit_options *options;
  const oar_fit_splits *splits;
  const oar_fit_progress *progress;
  bool always_ticks;  // Whether the loop needs ticks even if there is no `on_progress`.

  bool stop_requested;  // Whether a callback of any process has returned false.
  double start_time;
  double first_step_time;  // When the first step had finished, or 0 until then.
  double eval_start_time;  // When the current evaluation began, or 0 outside of one.
  double eval_seconds;     // Time that finished evaluations have taken since the first step.

  // A tick is a pause, about ten times a second, in which the loop waits for the queued steps and
  // calls `on_progress`.
  double last_tick_time;
  int64_t batches_since_tick;
  int64_t batches_per_tick;  // Several processes go by this count, and not by their clocks.
} oar_reporter;

void oar_reporter_start(oar_reporter *reporter);

// Makes a tick due after the next batch.
void oar_reporter_tick_soon(oar_reporter *reporter);

// Counts a batch that has been queued, and returns whether a tick is due.
bool oar_reporter_count_batch(oar_reporter *reporter);

// Calls `on_progress` with the split's current values. The executor must have been drained.
oar_error *oar_reporter_tick(oar_reporter *reporter, oar_fit_split *split);

// These two enclose an evaluation, whose time does not count against the training throughput.
void oar_reporter_begin_evaluation(oar_reporter *reporter);
void oar_reporter_end_evaluation(oar_reporter *reporter);

// Returns a report of the split's current values, which belong to its meter and last until the next
// report of that split. The executor must have been drained.
oar_report oar_reporter_make_report(const oar_reporter *reporter, oar_fit_split *split);

// Calls `on_metrics` with a line of metrics.
oar_error *oar_reporter_send_metrics(oar_reporter *reporter, const oar_report *report);

#endif  // OARLOCK_TRAINER_FIT_REPORTER_H_
