// A run of oar_executor_fit(), as its own files see it. Several processes all make the same calls,
// and the first alone has a folder.
#ifndef OARLOCK_TRAINER_FIT_LOOP_H_
#define OARLOCK_TRAINER_FIT_LOOP_H_

#include "base/clock.h"
#include "base/json.h"
#include "data/dataset.h"
#include "data/formats/safetensors.h"
#include "executor/executor.h"
#include "trainer/fit/run_folder.h"
#include "trainer/metrics/meter.h"

typedef struct {
  const char *name;
  oar_dataset data;
  const oar_shuffle *order;  // NULL for the data's own.
  oar_meter meter;
} oar_split;

// With the training meter and the executor's state, all that decides how a run goes on. A score is
// the value of the metric that is watched, negated if more is better.
typedef struct {
  uint64_t earlier_steps;  // What the executor took before this run.
  // A run's closing lines, which fall between the regular ones, count for none of these three. So
  // one that is resumed with a higher limit goes on as if it had had that from the start.
  int64_t line_step;    // Of the last lines of metrics.
  double least_score;   // Of all lines.
  int64_t stale_lines;  // Since that one.
  int64_t best_step;    // 0 until there is a best checkpoint.
  double best_score;
} oar_fit_progress;

typedef struct {
  oar_arena arena;
  oar_executor *executor;
  oar_fit_options options;
  oar_training training;
  oar_split train, eval;
  int64_t epoch_steps, line_steps;
  int64_t first_step, step, steps;  // Resumed from, queued, and planned.
  oar_fit_progress course;
  size_t watched;  // The metric that decides which lines are best.
  double sign;     // Of its score.
  bool stopped;    // By a callback.

  oar_shuffle order;                   // Of this epoch.
  OAR_LIST(oar_generator) generators;  // As they were before an evaluation.
  double start_time, first_step_time, progress_time;
  double eval_time, eval_seconds;  // When this evaluation began, or 0, and what the others took.
  int64_t batches_since_progress, batches_between_progress;

  struct {  // During set-up: the checkpoint to go on from, if there is one.
    const char *path;
    oar_safetensors file;
    json_t *run;
  } resumed;

  oar_run_folder folder;
  bool saves, has_claimed;  // Whether the first process has a folder, and has written to it.
  json_t *identity;         // What a resumed run must have in common with this one.
  json_t *pretrained;  // The names of the parameters that did not start from their initializers.
  int64_t saved_step;  // Of the folder's checkpoint, or -1.
  bool save_is_due;
  bool data_has_changed;
  bool is_suspect;  // The state must not replace that checkpoint.
  double next_save_time, next_draw_time;
  size_t state_bytes;
  int64_t *first_non_finite;  // By op: how many of a weight's elements were so from the start.
  oar_text unwritten_best;
} oar_fit;

// The samples that the run has trained on by a step.
static inline int64_t oar_fit_samples(const oar_fit *fit, int64_t step) {
  const oar_dataset *data = &fit->train.data;
  return step / fit->epoch_steps * data->rows + step % fit->epoch_steps * data->batch_size;
}

// ---- fit_set_up.c

// Checks the settings, opens the data and the folder, and resumes if that was asked for.
oar_error *oar_fit_set_up(oar_fit *fit, const oar_fit_options *options);

// ---- fit_resume.c

oar_error *oar_fit_identify(oar_fit *fit);
// Where the run stands after the steps that have succeeded, as JSON for its checkpoint.
void oar_fit_describe(const oar_fit *fit, oar_text *out);
// The first comes before the data is opened, and the second after. It refuses another run's
// checkpoint before any state has changed.
oar_error *oar_fit_read_checkpoint(oar_fit *fit);
oar_error *oar_fit_resume(oar_fit *fit);

// ---- fit_save.c. These need the executor to be drained.

oar_error *oar_fit_survey_state(oar_fit *fit);
// The next three do nothing unless the run `saves`.
oar_error *oar_fit_log(oar_fit *fit, const oar_report *report);
oar_error *oar_fit_save_best(oar_fit *fit);
oar_error *oar_fit_save(oar_fit *fit);
// Takes the error that ended the run, if any, and keeps what is worth keeping.
oar_error *oar_fit_finish(oar_fit *fit, oar_error *error);

#endif  // OARLOCK_TRAINER_FIT_LOOP_H_
