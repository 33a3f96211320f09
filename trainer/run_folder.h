// The folder that a run writes. No file in it changes until the run has something to keep, so a run
// that fails at its start neither blocks the next try nor costs an earlier run its files.
#ifndef OARLOCK_TRAINER_RUN_FOLDER_H_
#define OARLOCK_TRAINER_RUN_FOLDER_H_

#include <stdio.h>

#include "trainer/history.h"

// If it is left as {0}, the functions after the first do nothing.
typedef struct {
  const char *path, *program_path, *metrics_path, *checkpoint_path, *best_path, *curves_path;
  const char *events_path;
  FILE *lock;
  bool continues;  // Whether it holds a checkpoint for this run to go on from.
  oar_text program_text;
  oar_history history;
  size_t kept_size;        // Of metrics.jsonl, when the run goes on.
  FILE *metrics, *events;  // Open once the folder is this run's.
  size_t drawn_lines;
} oar_run_folder;

// Creates and locks `out_dir`. Refuses one that holds a run, unless to overwrite or resume it.
oar_error *oar_run_folder_open(oar_arena *arena, const oar_fit_options *options,
                               oar_run_folder *folder);

// Its program.pbtxt will be the executor's program with `training`.
oar_error *oar_run_folder_prepare(oar_run_folder *folder, oar_executor *executor,
                                  const oar_fit_options *options, const oar_training *training);

// Reads back the lines of metrics up to a step. Those after it will be written again.
oar_error *oar_run_folder_recall(oar_run_folder *folder, int64_t last_step);

// Makes the folder this run's, once, before anything is logged or saved in it.
oar_error *oar_run_folder_claim(oar_run_folder *folder, int64_t last_step);
oar_error *oar_run_folder_log(oar_run_folder *folder, const oar_report *report);
// Puts the lines on the disk, as must be done before a checkpoint that counts on them.
oar_error *oar_run_folder_sync(oar_run_folder *folder);
// Brings curves.svg up to date.
oar_error *oar_run_folder_draw(oar_run_folder *folder, int64_t best_step);
void oar_run_folder_close(oar_run_folder *folder);

#endif  // OARLOCK_TRAINER_RUN_FOLDER_H_
