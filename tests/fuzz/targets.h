// An entry for fuzzing each parser. tools/fuzz runs them under libFuzzer, and seeded_test.c
// without.
#ifndef OARLOCK_TESTS_FUZZ_TARGETS_H_
#define OARLOCK_TESTS_FUZZ_TARGETS_H_

#include "tests/trainer/fixtures.h"

typedef void fuzz_seed_taker(const void *bytes, size_t size, void *user);

typedef struct {
  const char *name;
  // Whether the input was accepted. An error is no finding, but a crash, a leak or a failed
  // assertion is.
  bool (*run)(const void *bytes, size_t size);
  // Makes inputs that are accepted, and whatever else `run` needs.
  void (*prepare)(fuzz_seed_taker *take, void *user);
} fuzz_target;

// Up to one with no name.
extern const fuzz_target fuzz_targets[];

#endif  // OARLOCK_TESTS_FUZZ_TARGETS_H_
