// What a run keeps in its folder: lines of metrics, curves, and the last and the best checkpoint.
#include <inttypes.h>
#include <math.h>

#include "base/file.h"
#include "framework/ir/program.h"
#include "trainer/checkpoint/save.h"
#include "trainer/fit/loop.h"

// Unless told how often to save, a run waits this many seconds, and this many times as long as the
// last save took.
static const double least_save_interval = 10, save_interval_factor = 100;

// Early in a run most evaluations are the best yet. Up to this size the best checkpoint waits in
// memory for the next save, so that short epochs are not spent waiting for the disk.
static const size_t most_unwritten_bytes = 64 << 20;

// ---- Weights that have gone wrong ---------------------------------------------------------------

// A state that is not trained may hold infinities on purpose, as a mask or a running minimum does.
static oar_error *count_non_finite(oar_executor *executor, const oar_state *state, int64_t *count) {
  enum { BLOCK = 1024 };
  *count = 0;
  if (!state || !oar_is_floating(state->type.dtype)) return NULL;
  oar_fetch fetch = {.name = state->name};
  OAR_TRY(oar_executor_read_state(executor, &fetch));
  const char *at = fetch.result;
  for (int64_t left = oar_element_count(&state->type); left > 0; left -= BLOCK) {
    double numbers[BLOCK];
    int64_t size = oar_min(left, BLOCK);
    oar_cast_elements(fetch.dtype, at, OAR_FLOAT64, numbers, size);
    for (int64_t i = 0; i < size; i++)
      *count += state->trainable ? !isfinite(numbers[i]) : isnan(numbers[i]) != 0;
    at += size * (int64_t)oar_dtype_size(fetch.dtype);
  }
  return NULL;
}

oar_error *oar_fit_survey_state(oar_fit *fit) {
  oar_feed state;
  for (size_t i = 0; oar_executor_state_at(fit->executor, i, &state); i++) {
    fit->state_bytes += (size_t)oar_product(state.shape, state.rank) * oar_dtype_size(state.dtype);
  }
  fit->next_save_time = oar_seconds() + least_save_interval;
  const oar_graph *graph = oar_executor_program(fit->executor)->graph;
  fit->first_non_finite = OAR_NEW(&fit->arena, int64_t, graph->ops.count);
  if (!fit->first_non_finite) return oar_out_of_memory();
  OAR_EACH (op, graph->ops) {
    OAR_TRY(count_non_finite(fit->executor, (*op)->state, &fit->first_non_finite[(*op)->index]));
  }
  return NULL;
}

// A step with a finite loss can still ruin the weights, which only the next step's loss would show.
static oar_error *check_weights(oar_fit *fit) {
  if (oar_executor_rank(fit->executor) != 0) return NULL;
  OAR_EACH (op, oar_executor_program(fit->executor)->graph->ops) {
    int64_t count;
    OAR_TRY(count_non_finite(fit->executor, (*op)->state, &count));
    if (count <= fit->first_non_finite[(*op)->index]) continue;
    return oar_errorf(OAR_ERROR_STEP, "\"%s\" is no longer finite after step %" PRId64,
                      (*op)->state->name, fit->train.meter.tally.steps);
  }
  return NULL;
}

// ---- Writing ------------------------------------------------------------------------------------

static oar_error *claim(oar_fit *fit) {
  if (fit->has_claimed) return NULL;
  oar_error *error = oar_run_folder_claim(&fit->folder, fit->course.line_step);
  OAR_TRY(oar_executor_agree(fit->executor, error, 0, "folder"));
  fit->has_claimed = true;
  return NULL;
}

oar_error *oar_fit_log(oar_fit *fit, const oar_report *report) {
  if (!fit->saves) return NULL;
  OAR_TRY(claim(fit));
  return oar_executor_agree(fit->executor, oar_run_folder_log(&fit->folder, report), 0, "line");
}

// Takes `own`.
static oar_error *write_checkpoint(oar_fit *fit, oar_error *own, const char *path,
                                   oar_text *memory) {
  oar_text run = {0};
  oar_fit_describe(fit, &run);
  if (!own) own = run.failed ? oar_out_of_memory() : check_weights(fit);
  oar_error *error =
      oar_checkpoint_save(fit->executor, own, &(oar_checkpoint_target){path, memory, run.data});
  oar_text_free(&run);
  return error;
}

oar_error *oar_fit_save_best(oar_fit *fit) {
  if (!fit->saves) return NULL;
  if (fit->state_bytes > most_unwritten_bytes) {
    return write_checkpoint(fit, NULL, fit->folder.paths[OAR_BEST_FILE], NULL);
  }
  oar_text bytes = {0};
  oar_error *error = write_checkpoint(fit, NULL, NULL, &bytes);
  oar_text_free(error ? &bytes : &fit->unwritten_best);
  if (!error) fit->unwritten_best = bytes;
  return error;
}

static oar_error *write_best(oar_fit *fit) {
  oar_text *best = &fit->unwritten_best;
  if (best->size) OAR_TRY(oar_file_write(fit->folder.paths[OAR_BEST_FILE], best->data, best->size));
  oar_text_free(best);
  return NULL;
}

static oar_error *draw(oar_fit *fit) {
  fit->next_draw_time = oar_seconds() + least_save_interval;
  return oar_run_folder_draw_curves(&fit->folder, fit->course.best_step);
}

// The checkpoint comes last, because a run that is resumed from it counts on the other two.
static oar_error *save(oar_fit *fit) {
  OAR_TRY(claim(fit));
  oar_error *error = oar_run_folder_sync(&fit->folder);
  if (!error) error = write_best(fit);
  OAR_TRY(write_checkpoint(fit, error, fit->folder.paths[OAR_CHECKPOINT_FILE], NULL));
  if (fit->saved_step < 0) {
    error = draw(fit);
    if (!error) error = oar_run_folder_commit(&fit->folder, fit->executor);
    OAR_TRY(oar_executor_agree(fit->executor, error, 0, "folder"));
  }
  fit->saved_step = fit->train.meter.tally.steps;
  return NULL;
}

oar_error *oar_fit_save(oar_fit *fit) {
  if (!fit->saves) return NULL;
  double start = oar_seconds();
  OAR_TRY(save(fit));
  oar_error *error = start >= fit->next_draw_time ? draw(fit) : NULL;
  double end = oar_seconds();
  fit->next_save_time = end + fmax(least_save_interval, save_interval_factor * (end - start));
  return oar_executor_agree(fit->executor, error, 0, "curves");
}

oar_error *oar_fit_finish(oar_fit *fit, oar_error *error) {
  if (!fit->saves) {
    return error ? error : oar_executor_agree(fit->executor, check_weights(fit), 0, "weights");
  }
  bool has_work = fit->has_claimed || (fit->data_has_changed && fit->train.meter.tally.steps);
  if (!error) {
    error = save(fit);
  } else if (has_work && !fit->is_suspect) {
    oar_error_free(save(fit));
  }
  if (!error) return oar_executor_agree(fit->executor, draw(fit), 0, "curves");
  // A run that has no checkpoint keeps its best one, but not at the cost of an earlier run.
  if (fit->has_claimed && (fit->saved_step >= 0 || !fit->folder.replaces)) {
    oar_error_free(write_best(fit));
    if (fit->saved_step < 0) oar_error_free(oar_run_folder_commit(&fit->folder, fit->executor));
    oar_error_free(draw(fit));
  }
  if (fit->saved_step < 0 || !fit->folder.path) return error;
  oar_error *fuller =
      oar_errorf(oar_error_get_code(error), "%s; %s holds step %" PRId64, oar_error_message(error),
                 fit->folder.paths[OAR_CHECKPOINT_FILE], fit->saved_step);
  oar_error_free(error);
  return fuller;
}
