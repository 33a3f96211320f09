// Starts the `oarlock` binary as a child process, and checks its status and output.
#include "tests/cli/command.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char binary[PATH_MAX];

int command_set_up(void **unused) {
  (void)unused;
  fixture_data data = fixture_make_data();
  fixture_write_project(&data);
  return realpath("cli/oarlock", binary) ? chdir(testing_scratch("").text) : -1;
}

pid_t command_start(const char *line, const char *err) {
  oar_phrase words = oar_phrasef("%s", line);
  const char *arguments[sizeof words.text] = {binary};
  char *rest = words.text;
  for (size_t i = 1; rest && *rest; i++) arguments[i] = strsep(&rest, " ");
  return testing_start(arguments, NULL, err);
}

const char *command_expect(const char *line, int status, const char *part, const char *file,
                           int line_number) {
  testing_outcome outcome = testing_finish(command_start(line, NULL));
  const char *line_end = strchr(outcome.err, '\n');
  bool is_one_error = !outcome.out_size && line_end && !line_end[1];
  if (outcome.status != status || (part && !is_one_error)) {
    print_error("oarlock %s\nexit status %d\n%s%s", line, outcome.status, outcome.out, outcome.err);
    _fail(file, line_number);
  }
  if (part) testing_assert_contains(outcome.err, part, file, line_number);
  return outcome.out;
}
