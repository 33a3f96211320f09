// The folder that a run writes. No file in it changes until the run has something to keep, so a run
// that fails at its start neither blocks the next try nor costs an earlier run its files.
//
// Until its first checkpoint is whole, a run writes its checkpoints to a staging folder within, and
// if it is to replace another run, all its files. They are then moved up. Whoever opens the folder
// next finishes a move that was cut short, or throws away a staging folder that was never whole.
#ifndef OARLOCK_TRAINER_FIT_RUN_FOLDER_H_
#define OARLOCK_TRAINER_FIT_RUN_FOLDER_H_

#include <jansson.h>
#include <stdio.h>

#include "trainer/metrics/history.h"

// In the order in which they are moved up.
typedef enum {
  OAR_PROGRAM_FILE,
  OAR_METRICS_FILE,
  OAR_EVENTS_FILE,
  OAR_CURVES_FILE,
  OAR_BEST_FILE,
  OAR_CHECKPOINT_FILE,
  OAR_RUN_FILE_COUNT
} oar_run_file;

// If it is left as {0}, the functions after the first do nothing.
typedef struct {
  const char *path, *staging_path;
  const char *final_paths[OAR_RUN_FILE_COUNT], *staged_paths[OAR_RUN_FILE_COUNT];
  const char *paths[OAR_RUN_FILE_COUNT];  // Where each file is written for now.
  FILE *lock;
  bool continues;  // Whether it holds a checkpoint for this run to go on from.
  bool replaces;   // Whether it holds files that this run is to overwrite.
  oar_text program_text;
  oar_history history;
  size_t kept_size;        // Of metrics.jsonl, when the run goes on.
  FILE *metrics, *events;  // Open once the folder is this run's.
  size_t drawn_lines;
} oar_run_folder;

// Creates and locks `out_dir`. Refuses one that holds a run, unless to overwrite or resume it.
oar_error *oar_run_folder_open(oar_arena *arena, const oar_fit_options *options,
                               oar_run_folder *folder);

// Its program.pbtxt will be the executor's program with `training`, in which the parameters that a
// JSON array names are `pretrained`. Refuses to replace a file that the run has read.
oar_error *oar_run_folder_prepare(oar_run_folder *folder, oar_executor *executor,
                                  const oar_fit_options *options, const oar_training *training,
                                  const json_t *pretrained);

// Reads back the lines of metrics up to a step. Those after it will be written again.
oar_error *oar_run_folder_read_history(oar_run_folder *folder, int64_t last_step);

// Makes the folder this run's, once, before anything is logged or saved in it.
oar_error *oar_run_folder_claim(oar_run_folder *folder, int64_t last_step);
oar_error *oar_run_folder_log(oar_run_folder *folder, const oar_report *report);
// Puts the lines on the disk, as must be done before a checkpoint that counts on them.
oar_error *oar_run_folder_sync(oar_run_folder *folder);
// Moves the staged files up, once.
oar_error *oar_run_folder_commit(oar_run_folder *folder, oar_executor *executor);
// Brings curves.svg up to date.
oar_error *oar_run_folder_draw_curves(oar_run_folder *folder, int64_t best_step);
void oar_run_folder_close(oar_run_folder *folder);

#endif  // OARLOCK_TRAINER_FIT_RUN_FOLDER_H_
