// Test helpers that run other programs, and that read and write files in the test's scratch folder.
// Each fails the test on an error.
#ifndef OARLOCK_TESTS_BASE_PROCESS_H_
#define OARLOCK_TESTS_BASE_PROCESS_H_

#include <sys/types.h>

#include "tests/testing.h"

// A NULL-terminated argument list, of which the first is the program.
#define ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, NULL})

// How a process ended. `out` and `err` are valid until the next call of testing_finish().
typedef struct {
  int status;             // The exit status, or minus the signal that killed it.
  const char *out, *err;  // What it wrote to standard output and standard error.
  size_t out_size;
} testing_outcome;

// Starts a program. Its standard input is the file `in`, or is empty if that is NULL. Its standard
// error goes to the file `err`, or is captured if that is NULL. All processes share the files that
// capture output, so finish one before you start the next.
pid_t testing_start(const char *const *arguments, const char *in, const char *err);

// Waits for a process, and collects its output.
testing_outcome testing_finish(pid_t process);

// Starts a program with no input, and waits for it.
testing_outcome testing_run(const char *const *arguments);

// These write a scratch file and return its path.
testing_path testing_write(const char *name, const void *bytes, size_t size);
testing_path testing_write_text(const char *name, const char *text);

// Reads a whole file. The caller frees the result with oar_text_free().
oar_text testing_read(const char *path);
bool testing_exists(const char *path);

#endif  // OARLOCK_TESTS_BASE_PROCESS_H_
