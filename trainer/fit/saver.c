// The checkpointing policy of a training run: how often it saves, in which order it writes its
// files, and what it keeps after a failure.
#include "trainer/fit/saver.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/file.h"
#include "executor/executor.h"
#include "trainer/checkpoint/save.h"

// Unless it is told how often to save, a run waits at least this many seconds between saves. It
// waits longer if a save is slow, so that saving takes no more than 1% of its time.
static const double min_save_seconds = 10;
static const double wait_per_save_second = 100;

// Early in a run, most evaluations are the best so far. For a state of up to this size, the best
// checkpoint waits in memory for the next save, so that short epochs do not wait for the disk.
// That takes up to twice the state's size, while one best checkpoint replaces another.
static const size_t max_pending_best_bytes = 16 << 20;

oar_error *oar_saver_start(oar_saver *saver, oar_arena *arena, bool is_resumed) {
  saver->saved_step = is_resumed ? oar_run_record_step(saver->record) : -1;
  saver->next_save_time = oar_seconds() + min_save_seconds;
  oar_feed state;
  for (size_t i = 0; oar_executor_state_at(saver->executor, i, &state); i++) {
    saver->state_bytes +=
        (size_t)oar_product(state.shape, state.rank) * oar_dtype_size(state.dtype);
  }
  return oar_finite_check_start(&saver->finite_check, arena, saver->executor);
}

void oar_saver_free(oar_saver *saver) { oar_text_free(&saver->pending_best); }

static bool has_checkpoint(const oar_saver *saver) { return saver->saved_step >= 0; }

// ---- Lines of metrics and curves ----------------------------------------------------------------

static oar_error *claim_folder(oar_saver *saver) {
  if (saver->has_claimed_folder) return NULL;
  oar_error *error = oar_run_folder_claim(saver->folder, saver->record->progress->line_step);
  OAR_TRY(oar_executor_agree(saver->executor, error, 0, "folder"));
  saver->has_claimed_folder = true;
  return NULL;
}

oar_error *oar_saver_log(oar_saver *saver, const oar_report *report) {
  if (!saver->is_enabled) return NULL;
  OAR_TRY(claim_folder(saver));
  // A run saves with its first line, so that a folder with metrics can soon be resumed.
  if (!has_checkpoint(saver)) saver->is_due = true;
  return oar_executor_agree(saver->executor, oar_run_folder_log(saver->folder, report), 0, "line");
}

static oar_error *draw_curves(oar_saver *saver) {
  saver->next_draw_time = oar_seconds() + min_save_seconds;
  return oar_run_folder_draw_curves(saver->folder, saver->record->progress->best_step);
}

// ---- Checkpoints --------------------------------------------------------------------------------

static oar_error *check_weights(const oar_saver *saver) {
  return oar_finite_check_run(&saver->finite_check, saver->executor,
                              oar_run_record_step(saver->record));
}

// Checks the weights, and saves them with the run record. It consumes `local_error`, which is this
// process's error so far.
static oar_error *write_checkpoint(oar_saver *saver, oar_error *local_error,
                                   oar_checkpoint_destination destination) {
  oar_text record = {0};
  oar_run_record_write(saver->record, &record);
  if (!local_error) local_error = record.failed ? oar_out_of_memory() : check_weights(saver);
  destination.run_record = record.data;
  oar_error *error = oar_checkpoint_save(saver->executor, local_error, &destination);
  oar_text_free(&record);
  return error;
}

oar_error *oar_saver_save_best(oar_saver *saver) {
  if (!saver->is_enabled) return NULL;
  if (saver->state_bytes > max_pending_best_bytes) {
    const char *path = saver->folder->paths[OAR_BEST_FILE];
    return write_checkpoint(saver, NULL, (oar_checkpoint_destination){.path = path});
  }
  oar_text bytes = {0};
  oar_error *error = write_checkpoint(saver, NULL, (oar_checkpoint_destination){.memory = &bytes});
  if (error) {
    oar_text_free(&bytes);
    return error;
  }
  oar_text_free(&saver->pending_best);
  saver->pending_best = bytes;
  return NULL;
}

static oar_error *flush_pending_best(oar_saver *saver) {
  oar_text *best = &saver->pending_best;
  const char *path = saver->folder->paths[OAR_BEST_FILE];
  if (best->size) OAR_TRY(oar_file_write(path, best->data, best->size));
  oar_text_free(best);
  return NULL;
}

// The checkpoint is written last, because a run that resumes from it relies on the lines of metrics
// and the best checkpoint being on the disk.
static oar_error *save_all(oar_saver *saver) {
  OAR_TRY(claim_folder(saver));
  oar_error *error = oar_run_folder_sync(saver->folder);
  if (!error) error = flush_pending_best(saver);
  const char *path = saver->folder->paths[OAR_CHECKPOINT_FILE];
  OAR_TRY(write_checkpoint(saver, error, (oar_checkpoint_destination){.path = path}));
  if (!has_checkpoint(saver)) {
    // With its first checkpoint whole, the run's files can leave the staging folder.
    error = draw_curves(saver);
    if (!error) error = oar_run_folder_commit(saver->folder, saver->executor);
    OAR_TRY(oar_executor_agree(saver->executor, error, 0, "folder"));
  }
  saver->saved_step = oar_run_record_step(saver->record);
  return NULL;
}

// ---- During a run -------------------------------------------------------------------------------

oar_error *oar_saver_poll_clock(oar_saver *saver) {
  if (!saver->is_enabled) return NULL;
  int64_t can_wait = !saver->folder->path || oar_seconds() < saver->next_save_time;
  OAR_TRY(oar_executor_all_reduce_min(saver->executor, &can_wait));
  if (!can_wait) saver->is_due = true;
  return NULL;
}

bool oar_saver_is_due(const oar_saver *saver, int64_t checkpoint_every) {
  if (!saver->is_enabled) return false;
  return checkpoint_every ? saver->record->progress->step % checkpoint_every == 0 : saver->is_due;
}

oar_error *oar_saver_save(oar_saver *saver) {
  saver->is_due = false;
  double start = oar_seconds();
  OAR_TRY(save_all(saver));
  oar_error *error = start >= saver->next_draw_time ? draw_curves(saver) : NULL;
  double end = oar_seconds();
  saver->next_save_time = end + fmax(min_save_seconds, wait_per_save_second * (end - start));
  return oar_executor_agree(saver->executor, error, 0, "curves");
}

// ---- At the end of a run ------------------------------------------------------------------------

// Writes what needs no new checkpoint, and ignores errors, because the run has failed already.
static void keep_best_and_curves(oar_saver *saver) {
  if (!saver->has_claimed_folder) return;
  // A run with no checkpoint still keeps its best one, unless that would replace an earlier run.
  if (!has_checkpoint(saver) && saver->folder->replaces) return;
  oar_error_free(flush_pending_best(saver));
  if (!has_checkpoint(saver)) oar_error_free(oar_run_folder_commit(saver->folder, saver->executor));
  oar_error_free(draw_curves(saver));
}

// Consumes `error`, and returns it with the step that the folder's checkpoint holds, if any.
static oar_error *add_saved_step(const oar_saver *saver, oar_error *error) {
  if (!has_checkpoint(saver) || !saver->folder->path) return error;
  oar_error *explained =
      oar_errorf(oar_error_get_code(error), "%s; %s holds step %" PRId64, oar_error_message(error),
                 saver->folder->paths[OAR_CHECKPOINT_FILE], saver->saved_step);
  oar_error_free(error);
  return explained;
}

oar_error *oar_saver_finish(oar_saver *saver) {
  oar_executor *executor = saver->executor;
  if (!saver->is_enabled) return oar_executor_agree(executor, check_weights(saver), 0, "weights");
  oar_error *error = save_all(saver);
  if (!error) return oar_executor_agree(executor, draw_curves(saver), 0, "curves");
  keep_best_and_curves(saver);
  return add_saved_step(saver, error);
}

oar_error *oar_saver_abort(oar_saver *saver, oar_error *error, oar_fit_failure failure) {
  if (!saver->is_enabled) return error;
  // A run that fails before it has written anything leaves the folder free for the next try. But if
  // its data changed under it, the steps that it took cannot be repeated, and are worth saving.
  bool has_taken_steps = oar_run_record_step(saver->record) > 0;
  bool is_worth_saving = saver->has_claimed_folder || (failure.data_has_changed && has_taken_steps);
  if (is_worth_saving && !failure.state_is_suspect) oar_error_free(save_all(saver));
  keep_best_and_curves(saver);
  return add_saved_step(saver, error);
}
