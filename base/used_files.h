// Keeps Oarlock from overwriting a user's model, weights or data, or the files of a run. A program
// lists the files that it depends on, and any code that writes to a path of the user's choice first
// calls oar_check_output() with that list.
#ifndef OARLOCK_BASE_USED_FILES_H_
#define OARLOCK_BASE_USED_FILES_H_

#include "base/arena.h"

// The names in a run's folder, which docs/files.md describes. The last is a shell pattern for
// TensorBoard's files.
#define OAR_RUN_PROGRAM "program.pbtxt"
#define OAR_RUN_METRICS "metrics.jsonl"
#define OAR_RUN_CURVES "curves.svg"
#define OAR_RUN_BEST "best.safetensors"
#define OAR_RUN_CHECKPOINT "checkpoint.safetensors"
#define OAR_RUN_LOCK ".lock"
#define OAR_RUN_STAGING ".oarlock-staging"
#define OAR_RUN_EVENTS "events.out.tfevents.*.oarlock"

// Why a file is in use. The roles are bit flags, so that a writer can name several that it may
// replace.
typedef enum {
  OAR_FILE_MODEL = 1,   // This program was loaded from the file.
  OAR_FILE_STATE = 2,   // The file is a checkpoint, all of whose weights were loaded.
  OAR_FILE_SOURCE = 4,  // The program or its state was derived from the file, but is not a copy.
  OAR_FILE_DATA = 8,    // The file holds samples.
  OAR_FILE_RUN = 16,    // The file belongs to a run's folder.
} oar_file_role;

typedef struct {
  const char *path;  // An absolute path.
  oar_file_role role;
} oar_used_file;

typedef OAR_LIST(oar_used_file) oar_used_files;

// Adds a file to the list. `name` is a path, or "PATH:PART" for a part of a file. Anything but a
// regular file is left out, except that missing data with an absolute path is still recorded. A
// lack of memory shows in `arena->failed`.
void oar_used_files_add(oar_arena *arena, oar_used_files *files, const char *name,
                        oar_file_role role);

// Adds the files of the run in `folder` to the list.
void oar_used_files_add_run(oar_arena *arena, oar_used_files *files, const char *folder);

// Returns an error if `path` leads, by any name or link, to one of `files` or to a file of any run.
// `replaceable` is the set of roles whose files may be overwritten all the same.
oar_error *oar_check_output(const oar_used_files *files, const char *path, unsigned replaceable);

#endif  // OARLOCK_BASE_USED_FILES_H_
