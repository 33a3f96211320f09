// Runs the `oarlock` binary in the test's scratch folder, which holds the small classifier.
#ifndef OARLOCK_TESTS_CLI_COMMAND_H_
#define OARLOCK_TESTS_CLI_COMMAND_H_

#include "tests/trainer/fixtures.h"

// Starts the command with the arguments in `line`, which is split at spaces. Standard error goes to
// the file `err` unless that is NULL.
pid_t command_start(const char *line, const char *err);

// Asserts that the command succeeds, and returns its standard output.
#define command_succeeds(line) command_expect(line, 0, NULL, __FILE__, __LINE__)
// Asserts that the command exits with `status` and prints nothing but one line of error, which
// contains `part`.
#define command_fails(line, status, part) command_expect(line, status, part, __FILE__, __LINE__)
const char *command_expect(const char *line, int status, const char *part, const char *file,
                           int line_number);

// A cmocka group setup, which writes the classifier and changes to the scratch folder.
int command_set_up(void **unused);

#endif  // OARLOCK_TESTS_CLI_COMMAND_H_
