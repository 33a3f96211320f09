// Seeded random programs of nested loops and branches, gathers and row updates. Each can be written
// in two ways that mean the same, and that share as few ops as possible.
#ifndef OARLOCK_TESTS_EXECUTOR_RANDOM_CONTROL_H_
#define OARLOCK_TESTS_EXECUTOR_RANDOM_CONTROL_H_

#include "tests/sketch/trial.h"

typedef enum {
  WITH_LOOPS_AND_INDICES,
  // Every iteration and both branches are written out, and `where` picks what was taken. Indexing
  // is a matmul with a one-hot matrix.
  UNROLLED_AND_DENSE,
} spelling;

// Generates the program for a seed, which trains its parameters on a value named `loss`, and has
// the values `h`, `g` and `k`. The caller frees the sketch.
sketch *random_control_of(uint64_t seed, spelling how);

#endif  // OARLOCK_TESTS_EXECUTOR_RANDOM_CONTROL_H_
