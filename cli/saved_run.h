// Opens what `oarlock train` has written.
#ifndef OARLOCK_CLI_SAVED_RUN_H_
#define OARLOCK_CLI_SAVED_RUN_H_

#include "cli/flags.h"

// The last or the best checkpoint of a run's folder. Any other path is taken to be a checkpoint.
const char *cli_checkpoint_path(const char *path, bool best);

// Gives the context the run's program, and an executor with that checkpoint's state.
int cli_open_run(cli_context *context, const char *path, bool best, const cli_placement *placement);

#endif  // OARLOCK_CLI_SAVED_RUN_H_
