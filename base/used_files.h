// Which files are in use, and so must not be written onto. Whatever writes to a path that a user
// has chosen asks here first.
#ifndef OARLOCK_BASE_USED_FILES_H_
#define OARLOCK_BASE_USED_FILES_H_

#include "base/arena.h"

// The files that a run keeps in its folder, besides TensorBoard's.
#define OAR_RUN_PROGRAM "program.pbtxt"
#define OAR_RUN_METRICS "metrics.jsonl"
#define OAR_RUN_CURVES "curves.svg"
#define OAR_RUN_BEST "best.safetensors"
#define OAR_RUN_CHECKPOINT "checkpoint.safetensors"
#define OAR_RUN_LOCK ".lock"
#define OAR_RUN_STAGING ".oarlock-staging"
#define OAR_RUN_EVENTS "events.out.tfevents.*.oarlock"

// Why a file is in use. They are bits, so that a writer can list those that it may replace.
typedef enum {
  OAR_FILE_MODEL = 1,   // This very program was loaded from it.
  OAR_FILE_STATE = 2,   // All its weights were loaded.
  OAR_FILE_SOURCE = 4,  // Something was made from it, and is no copy of it.
  OAR_FILE_DATA = 8,
  OAR_FILE_RUN = 16,  // A run owns it.
} oar_file_role;

typedef struct {
  const char *path;  // Absolute.
  oar_file_role role;
} oar_used_file;

typedef OAR_LIST(oar_used_file) oar_used_files;

// `name` is a path, or "PATH:PART". What is no regular file is left out.
void oar_used_files_add(oar_arena *arena, oar_used_files *files, const char *name,
                        oar_file_role role);
// Adds those of the run in a folder.
void oar_used_files_add_run(oar_arena *arena, oar_used_files *files, const char *folder);

// Refuses a path that leads, by any name or link, to one of `files` or to a file of any run, unless
// that file's role is among the `replaceable`.
oar_error *oar_check_output(const oar_used_files *files, const char *path, unsigned replaceable);

#endif  // OARLOCK_BASE_USED_FILES_H_
