// How far a training run has got, and its best scores so far. Together with the training meter and
// the executor's state, this is everything that decides how the run continues.
//
// A line is a line of metrics, as in metrics.jsonl. A run writes a regular line after each epoch,
// or every `eval_every` steps. If it ends between two of those, it also writes a closing line. A
// score is a line's value of the watched metric, negated if higher values are better.
#ifndef OARLOCK_TRAINER_FIT_PROGRESS_H_
#define OARLOCK_TRAINER_FIT_PROGRESS_H_

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  uint64_t earlier_steps;  // Steps that the executor took before this run.
  int64_t first_step;      // The step that the run was resumed from, or 0.
  int64_t step;            // Steps queued so far. A GPU may not have finished them all.
  int64_t total_steps;     // The step at which the run ends, unless it stops early.

  // These three ignore closing lines. A run that is resumed with a higher limit therefore continues
  // as if it had had that limit from the start.
  int64_t line_step;    // Step of the latest regular line.
  double least_score;   // Best score of any regular line.
  int64_t stale_lines;  // Regular lines since the one with that score.

  int64_t best_step;  // Step of the best checkpoint, or 0 until there is one.
  double best_score;  // Score of the best checkpoint.
} oar_fit_progress;

// Returns the progress of a run that has not taken a step.
oar_fit_progress oar_fit_progress_start(uint64_t earlier_steps);

// Records a regular line at the current step.
void oar_fit_progress_add_line(oar_fit_progress *progress, double score);

// Makes the current step the best one if its score beats the best so far, and returns whether it
// did. A NaN never does.
bool oar_fit_progress_update_best(oar_fit_progress *progress, double score);

// Returns whether early stopping ends the run. A `patience` of 0 turns early stopping off.
bool oar_fit_progress_is_out_of_patience(const oar_fit_progress *progress, int64_t patience);

#endif  // OARLOCK_TRAINER_FIT_PROGRESS_H_
