// A fuzz target for each kind of file that Oarlock parses. tools/fuzz runs the targets under
// libFuzzer, and seeded_test.c runs them on fixed mutations as an ordinary test.
#ifndef OARLOCK_TESTS_FUZZ_TARGETS_H_
#define OARLOCK_TESTS_FUZZ_TARGETS_H_

#include "tests/trainer/fixtures.h"

// Receives one seed input. The bytes are valid only during the call.
typedef void fuzz_seed_callback(const void *bytes, size_t size, void *user);

typedef struct {
  const char *name;
  // Runs one input, and returns whether it was accepted. An error from the library is a correct
  // outcome. A crash, a leak or a failed assertion is a bug.
  bool (*run)(const void *bytes, size_t size);
  // Sets up the files that `run` needs, and passes each seed to `emit`. Every seed is a valid
  // input.
  void (*prepare)(fuzz_seed_callback *emit, void *user);
} fuzz_target;

// The targets, ending with one whose name is NULL.
extern const fuzz_target fuzz_targets[];

#endif  // OARLOCK_TESTS_FUZZ_TARGETS_H_
