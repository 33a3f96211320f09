// Messages and exit statuses. Throughout cli/, a function that can fail returns an exit status as
// an int, and has printed its message by then.
#ifndef OARLOCK_CLI_OUTPUT_H_
#define OARLOCK_CLI_OUTPUT_H_

#include <stdio.h>

#include "cli/memory.h"
#include "oarlock.h"

enum {
  CLI_SUCCESS = 0,
  CLI_FAILURE = 1,
  CLI_USAGE = 2,
  CLI_SIGNALLED = 128,  // The signal's number is added to this, as a shell does.
};

// Prints text that may come from a user's file, with its control characters made harmless to a
// terminal.
void cli_put_text(const char *text, FILE *stream);

// Prints and frees text that the library has returned.
void cli_put_result(char *text, FILE *stream);

// Prints a line to standard error.
CLI_PRINTF(1) void cli_note(const char *format, ...);

// Prints a line to standard error. It has the signature of `oar_fit_options.on_note`.
void cli_on_note(const char *note, void *unused);

// Prints a line to standard error, and evaluates to CLI_FAILURE.
#define cli_fail(...) (cli_note(__VA_ARGS__), CLI_FAILURE)

// Prints and frees a library error, and returns its exit status. NULL gives CLI_SUCCESS.
int cli_handle_error(oar_error *error);

// Returns `status` from the calling function, unless it is CLI_SUCCESS.
#define CLI_CHECK(status)        \
  do {                           \
    int status_ = (status);      \
    if (status_) return status_; \
  } while (0)

// Makes a library call. If it fails, prints the error and returns from the calling function.
#define CLI_TRY(call) CLI_CHECK(cli_handle_error(call))

#endif  // OARLOCK_CLI_OUTPUT_H_
