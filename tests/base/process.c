// Runs programs with posix_spawn(), and captures their output in scratch files.
#include "tests/base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"

pid_t testing_start(const char *const *arguments, const char *in, const char *err) {
  testing_path out_file = testing_write_text("stdout", "");
  testing_path err_file = testing_write_text("stderr", "");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, in ? in : "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out_file.text, O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err ? err : err_file.text,
                                   O_WRONLY | O_NOCTTY, 0);
  pid_t process;
  int failure = posix_spawnp(&process, arguments[0], &actions, NULL, (char **)arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure) fail_msg("cannot run %s: %s", arguments[0], strerror(failure));
  return process;
}

testing_outcome testing_finish(pid_t process) {
  static oar_text out, err;
  int status;
  assert_int_equal(waitpid(process, &status, 0), process);
  oar_text_free(&out);
  oar_text_free(&err);
  out = testing_read(testing_scratch("stdout").text);
  err = testing_read(testing_scratch("stderr").text);
  return (testing_outcome){.status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
                           .out = out.data,
                           .err = err.data,
                           .out_size = out.size};
}

testing_outcome testing_run(const char *const *arguments) {
  return testing_finish(testing_start(arguments, NULL, NULL));
}

// This avoids oar_file_write(), because its fsync() would take most of a test's time.
testing_path testing_write(const char *name, const void *bytes, size_t size) {
  testing_path path = testing_scratch(name);
  unlink(path.text);
  FILE *stream = fopen(path.text, "wbe");
  assert_non_null(stream);
  assert_int_equal(fwrite(bytes, 1, size, stream), size);
  assert_int_equal(fclose(stream), 0);
  return path;
}

testing_path testing_write_text(const char *name, const char *text) {
  return testing_write(name, text, strlen(text));
}

oar_text testing_read(const char *path) {
  oar_text contents = {0};
  assert_ok(oar_file_read(path, SIZE_MAX, &contents));
  return contents;
}

bool testing_exists(const char *path) { return access(path, F_OK) == 0; }
