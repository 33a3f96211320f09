// Keeps the scores behind early stopping and the choice of the best checkpoint.
#include "trainer/fit/progress.h"

#include <math.h>

oar_fit_progress oar_fit_progress_start(uint64_t earlier_steps) {
  return (oar_fit_progress){
      .earlier_steps = earlier_steps,
      .least_score = INFINITY,
      .best_score = INFINITY,
  };
}

void oar_fit_progress_add_line(oar_fit_progress *progress, double score) {
  progress->line_step = progress->step;
  progress->stale_lines = score < progress->least_score ? 0 : progress->stale_lines + 1;
  progress->least_score = fmin(progress->least_score, score);
}

bool oar_fit_progress_update_best(oar_fit_progress *progress, double score) {
  bool is_better = score < progress->best_score;
  if (is_better) {
    progress->best_step = progress->step;
    progress->best_score = score;
  }
  return is_better;
}

bool oar_fit_progress_is_out_of_patience(const oar_fit_progress *progress, int64_t patience) {
  return patience && progress->stale_lines >= patience;
}
