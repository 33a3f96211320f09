// The commands, each in the file of its name. Each parses its own arguments and returns the exit
// status.
#ifndef OARLOCK_CLI_COMMANDS_H_
#define OARLOCK_CLI_COMMANDS_H_

#include "cli/context.h"

int cli_init(cli_context *context);
int cli_train(cli_context *context);
int cli_eval(cli_context *context);
int cli_predict(cli_context *context);
int cli_run(cli_context *context);
int cli_inspect(cli_context *context);
int cli_decompose(cli_context *context);
int cli_bench(cli_context *context);
int cli_ops(cli_context *context);
int cli_devices(cli_context *context);

#endif  // OARLOCK_CLI_COMMANDS_H_
