// Runs other programs from a test, and reads and writes its scratch files.
#ifndef OARLOCK_TESTS_BASE_PROCESS_H_
#define OARLOCK_TESTS_BASE_PROCESS_H_

#include <sys/types.h>

#include "tests/testing.h"

#define ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, NULL})

// Valid until the next process has finished.
typedef struct {
  int status;  // The exit status, or minus the signal that killed it.
  const char *out, *err;
  size_t out_size;
} testing_outcome;

// Standard input comes from the file `in`, and standard error goes to `err`. Either may be NULL.
pid_t testing_start(const char *const *arguments, const char *in, const char *err);
testing_outcome testing_finish(pid_t process);
testing_outcome testing_run(const char *const *arguments);

// Writes a scratch file and gives its path.
testing_path testing_write(const char *name, const void *bytes, size_t size);
testing_path testing_write_text(const char *name, const char *text);
// The caller frees the result.
oar_text testing_read(const char *path);
bool testing_exists(const char *path);

#endif  // OARLOCK_TESTS_BASE_PROCESS_H_
