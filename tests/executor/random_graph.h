// Seeded random programs for differential testing. They are built so that a rounding error cannot
// grow into a difference that looks like a bug.
#ifndef OARLOCK_TESTS_EXECUTOR_RANDOM_GRAPH_H_
#define OARLOCK_TESTS_EXECUTOR_RANDOM_GRAPH_H_

#include "tests/sketch/trial.h"

typedef struct {
  sketch *s;
  fetch_list fetches;
  // The names of the parameters. Rounding stays harmless only while these have their initial
  // values.
  fetch_list parameters;
} random_graph;

// Generates the program for a seed. The caller frees its sketch.
random_graph random_graph_of(uint64_t seed);

#endif  // OARLOCK_TESTS_EXECUTOR_RANDOM_GRAPH_H_
