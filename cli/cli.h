// What the commands share. The command line uses the library through oarlock.h alone.
#ifndef OARLOCK_CLI_CLI_H_
#define OARLOCK_CLI_CLI_H_

#include <stdio.h>

#include "oarlock.h"

#define CLI_COUNT(array) (sizeof(array) / sizeof *(array))
#define CLI_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

enum { CLI_SUCCESS = 0, CLI_FAILURE = 1, CLI_USAGE = 2, CLI_SIGNALLED = 128 };

// One run of a command. main() frees what it holds.
typedef struct {
  const char *command, *summary;
  char **arguments;  // Those after the command's name, up to a NULL.
  oar_program *program;
  oar_training training;  // The program's.
  oar_executor *executor;
} cli_context;

// Each gives the exit status.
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

// ---- Failing ------------------------------------------------------------------------------------

// Takes and prints the error, if there is one, and gives the exit status for it.
int cli_report(oar_error *error);
// Prints a line to standard error.
CLI_PRINTF(1) void cli_note(const char *format, ...);
void cli_on_note(const char *note, void *unused);  // For oar_fit_options.
// These do so too, and give CLI_FAILURE and CLI_USAGE.
#define cli_fail(...) (cli_note(__VA_ARGS__), CLI_FAILURE)
CLI_PRINTF(2) int cli_misuse(const cli_context *context, const char *format, ...);

// Returns from the calling function unless the status is CLI_SUCCESS.
#define CLI_CHECK(status)        \
  do {                           \
    int status_ = (status);      \
    if (status_) return status_; \
  } while (0)
#define CLI_TRY(call) CLI_CHECK(cli_report(call))

// ---- Memory, which lasts until cli_free_all(). Running out of it ends the process ---------------

void *cli_allocate(size_t count, size_t size);  // Zeroed, and aligned to a cache line.
CLI_PRINTF(1) char *cli_format(const char *format, ...);
void cli_free_all(void);

// ---- Models -------------------------------------------------------------------------------------

typedef struct {
  const char **items;
  size_t count;
} cli_list;

// Loads the context's program and prints its warnings.
int cli_load(cli_context *context, const char *path);
cli_list cli_names(const oar_program *program, oar_listing listing);

// Prints text from a user's file, in which a control character must not act on the terminal.
void cli_put_text(const char *text, FILE *stream);
// Prints and frees text that the library returned.
void cli_put_result(char *text, FILE *stream);

#endif  // OARLOCK_CLI_CLI_H_
