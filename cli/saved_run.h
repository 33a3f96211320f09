// Opens a run that `oarlock train` has saved, for `eval` and `predict`.
#ifndef OARLOCK_CLI_SAVED_RUN_H_
#define OARLOCK_CLI_SAVED_RUN_H_

#include "cli/common_flags.h"

typedef struct {
  const char *path;  // A run's folder, or a checkpoint file.
  bool best, last;   // The flags --best and --last.
} cli_saved_run;

// clang-format off
#define CLI_SAVED_RUN_FLAGS(run) \
  {"--last", NULL, "Use the run's last checkpoint, even if it has a best one", .on = &(run).last}, \
  {"--best", NULL, "Use the run's best checkpoint, and fail if it has none", .on = &(run).best}
// clang-format on

// Calls oar_find_checkpoint(), and gives a path that need not be freed.
int cli_find_checkpoint(const char *path, bool last, const char **file);

// Gives the context the run's program, and an executor with the state of the chosen checkpoint.
int cli_open_run(cli_context *context, const cli_saved_run *run, const cli_executor_flags *flags);

#endif  // OARLOCK_CLI_SAVED_RUN_H_
