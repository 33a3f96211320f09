// Decides what a training run writes to its folder, and when: lines of metrics, curves, and the
// last and the best checkpoint. run_folder.h handles the files themselves.
//
// Every process makes the same calls and gets the same errors, though only rank 0 has a folder. The
// executor must have been drained before any call that returns an error.
#ifndef OARLOCK_TRAINER_FIT_SAVER_H_
#define OARLOCK_TRAINER_FIT_SAVER_H_

#include "base/text.h"
#include "trainer/fit/finite_check.h"
#include "trainer/fit/run_folder.h"
#include "trainer/fit/run_record.h"

// The owner sets the first four fields, and leaves the rest 0.
typedef struct {
  oar_executor *executor;
  oar_run_folder *folder;
  const oar_run_record *record;
  bool is_enabled;  // Whether rank 0 has a folder. If it has none, nothing is written.

  bool has_claimed_folder;
  int64_t saved_step;  // Step of the folder's checkpoint, or -1 if this run has none.
  bool is_due;         // Whether a save is due, for a run that does not set `checkpoint_every`.
  double next_save_time, next_draw_time;  // On the clock of oar_seconds().
  size_t state_bytes;
  oar_text pending_best;  // The bytes of a best checkpoint that waits for the next save.
  oar_finite_check finite_check;
} oar_saver;

// What the loop knows about a failure that ended the run.
typedef struct {
  bool state_is_suspect;  // The state may be bad, and must not replace the last checkpoint.
  bool data_has_changed;  // A data file changed under the run. The steps before that are sound.
} oar_fit_failure;

// Call this once the executor has the state that the run starts with. `arena` must outlive `saver`.
oar_error *oar_saver_start(oar_saver *saver, oar_arena *arena, bool is_resumed);

// Appends a line of metrics to the folder's logs.
oar_error *oar_saver_log(oar_saver *saver, const oar_report *report);

// Keeps the current state as the best checkpoint.
oar_error *oar_saver_save_best(oar_saver *saver);

// Makes a save due, in all processes, if enough time has passed by the clock of rank 0.
oar_error *oar_saver_poll_clock(oar_saver *saver);

// Returns whether to save after the current step. If `checkpoint_every` is 0, that goes by time.
bool oar_saver_is_due(const oar_saver *saver, int64_t checkpoint_every);

// Saves a checkpoint in the middle of a run. The saver must be enabled.
oar_error *oar_saver_save(oar_saver *saver);

// Ends a run that has succeeded: checks its weights, saves them and draws the curves.
oar_error *oar_saver_finish(oar_saver *saver);

// Ends a run that has failed, and saves what is still sound. Consumes `error`, and returns it with
// the step that the folder's checkpoint holds.
oar_error *oar_saver_abort(oar_saver *saver, oar_error *error, oar_fit_failure failure);

void oar_saver_free(oar_saver *saver);

#endif  // OARLOCK_TRAINER_FIT_SAVER_H_
