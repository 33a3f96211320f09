// The folder that a run writes. Nothing in it changes until the run has something to keep, so a run
// that fails at its start neither blocks the next try nor costs an earlier run its files.
#ifndef OARLOCK_TRAINER_RUN_FOLDER_H_
#define OARLOCK_TRAINER_RUN_FOLDER_H_

#include <stdio.h>

#include "base/arena.h"
#include "base/text.h"

// If it is left as {0}, the functions below do nothing.
typedef struct {
  const char *path, *program_path, *metrics_path, *checkpoint_path;
  bool overwrite;
  oar_text program_text;
  FILE *metrics;  // Open once the folder is this run's.
} oar_run_folder;

// Refuses a folder that holds another run, unless `overwrite`.
oar_error *oar_run_folder_choose(oar_arena *arena, const char *path, bool overwrite,
                                 oar_run_folder *folder);

// Creates the folder if need be. Its program.pbtxt will be the executor's program with `training`.
oar_error *oar_run_folder_prepare(oar_run_folder *folder, oar_executor *executor,
                                  const oar_training *training);

// Makes the folder this run's, once, before anything is logged or saved in it.
oar_error *oar_run_folder_claim(oar_run_folder *folder);
oar_error *oar_run_folder_log(oar_run_folder *folder, const oar_report *report);
void oar_run_folder_close(oar_run_folder *folder);

#endif  // OARLOCK_TRAINER_RUN_FOLDER_H_
