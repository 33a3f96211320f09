// What one run of a command works on: its arguments, and the program and executor that it opens.
#ifndef OARLOCK_CLI_CONTEXT_H_
#define OARLOCK_CLI_CONTEXT_H_

#include "cli/memory.h"
#include "oarlock.h"

// main() frees the program and the executor.
typedef struct {
  const char *command, *summary;  // The command's name, and its line in the help.
  char **arguments;               // The arguments after the command's name, ending in NULL.
  oar_program *program;
  oar_training training;  // The program's training section.
  oar_executor *executor;
} cli_context;

typedef struct {
  const char **items;
  size_t count;
} cli_list;

// Prints a line about wrong usage, which points to the command's help, and returns CLI_USAGE.
CLI_PRINTF(2) int cli_usage_error(const cli_context *context, const char *format, ...);

// Loads the context's program from a model file, and prints the file's warnings.
int cli_load(cli_context *context, const char *path);

// Loads the context's program from the model that a checkpoint embeds.
int cli_load_from_checkpoint(cli_context *context, const char *path);

// Returns the names that oar_program_list() gives.
cli_list cli_names(const oar_program *program, oar_listing listing);

#endif  // OARLOCK_CLI_CONTEXT_H_
