// Opens what `oarlock train` has written.
#ifndef OARLOCK_CLI_SAVED_RUN_H_
#define OARLOCK_CLI_SAVED_RUN_H_

#include "cli/flags.h"

typedef struct {
  const char *path;  // A run's folder, or a checkpoint.
  bool best, last;
} cli_saved_run;

// clang-format off
#define CLI_SAVED_RUN_FLAGS(run) \
  {"--last", NULL, "Take the run's last checkpoint, even if it has a best one", .on = &(run).last}, \
  {"--best", NULL, "Take its best checkpoint, and fail if it has none", .on = &(run).best}
// clang-format on

// As oar_find_checkpoint().
int cli_find_checkpoint(const char *path, bool last, const char **file);

// Gives the context the run's program, and an executor with that checkpoint's state.
int cli_open_run(cli_context *context, const cli_saved_run *run, const cli_placement *placement);

#endif  // OARLOCK_CLI_SAVED_RUN_H_
