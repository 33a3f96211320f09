// The folder that a training run writes. No file in it changes until the run has something to keep,
// so a run that fails at its start neither blocks the next try nor destroys an earlier run's files.
//
// Until its first checkpoint is complete, a run writes its checkpoints to a staging folder inside
// this one. A run that overwrites another stages all its files. A commit then moves the staged
// files into place. If the process dies, whoever opens the folder next finishes a commit that was
// cut short, or discards a staging folder that has no checkpoint.
//
// The calls come in the order in which they are declared. Ranks other than 0 leave the struct as
// {0} and do not open it, and the other functions then do nothing.
#ifndef OARLOCK_TRAINER_FIT_RUN_FOLDER_H_
#define OARLOCK_TRAINER_FIT_RUN_FOLDER_H_

#include <jansson.h>
#include <stdio.h>

#include "trainer/metrics/history.h"

typedef enum {
  OAR_PROGRAM_FILE,
  OAR_METRICS_FILE,
  OAR_EVENTS_FILE,
  OAR_CURVES_FILE,
  OAR_BEST_FILE,
  OAR_CHECKPOINT_FILE,
  OAR_RUN_FILE_COUNT
} oar_run_file;

typedef struct {
  const char *path, *staging_path;
  const char *final_paths[OAR_RUN_FILE_COUNT], *staged_paths[OAR_RUN_FILE_COUNT];
  const char *paths[OAR_RUN_FILE_COUNT];  // Where each file is being written: staged or final.
  FILE *lock;
  bool resumes;            // Whether the folder holds a checkpoint that this run resumes from.
  bool replaces;           // Whether the folder holds another run, which this run overwrites.
  oar_text program_text;   // The contents of program.pbtxt.
  oar_history history;     // The owner sets its `count` and `names`.
  size_t kept_bytes;       // How much of metrics.jsonl a resumed run keeps.
  FILE *metrics, *events;  // Both are open once the folder has been claimed.
  size_t drawn_lines;      // Lines of the history that curves.svg shows.
} oar_run_folder;

// Creates and locks `options->out_dir`. Refuses a folder that holds a run, unless the options say
// to overwrite or resume it. The paths are allocated in `arena`.
oar_error *oar_run_folder_open(oar_arena *arena, const oar_fit_options *options,
                               oar_run_folder *folder);

// Prepares the text of program.pbtxt: the executor's program, with `training` as its training
// section, and with the parameters in the JSON array `pretrained` marked as such. Fails if the run
// would replace a file that it has read.
oar_error *oar_run_folder_prepare(oar_run_folder *folder, oar_executor *executor,
                                  const oar_fit_options *options, const oar_training *training,
                                  const json_t *pretrained);

// For a resumed run, reads back the lines of metrics up to `last_step`. The run drops any later
// lines, and writes them again.
oar_error *oar_run_folder_read_history(oar_run_folder *folder, int64_t last_step);

// Writes program.pbtxt, and opens the logs to continue after `last_step`. Call it once, before
// anything is logged or saved.
oar_error *oar_run_folder_claim(oar_run_folder *folder, int64_t last_step);

// Appends a line to metrics.jsonl and to the TensorBoard file.
oar_error *oar_run_folder_log(oar_run_folder *folder, const oar_report *report);

// Forces metrics.jsonl to the disk. This must precede a checkpoint that relies on its lines.
oar_error *oar_run_folder_sync(oar_run_folder *folder);

// Moves the staged files into place. Call it at most once, and not for a resumed run.
oar_error *oar_run_folder_commit(oar_run_folder *folder, oar_executor *executor);

// Rewrites curves.svg, if there are lines that it does not show.
oar_error *oar_run_folder_draw_curves(oar_run_folder *folder, int64_t best_step);

// Closes the logs and releases the lock. It is safe after any error.
void oar_run_folder_close(oar_run_folder *folder);

#endif  // OARLOCK_TRAINER_FIT_RUN_FOLDER_H_
