// Seeded random programs, in which rounding cannot grow into a difference that looks like a fault.
#ifndef OARLOCK_TESTS_EXECUTOR_RANDOM_GRAPH_H_
#define OARLOCK_TESTS_EXECUTOR_RANDOM_GRAPH_H_

#include "tests/sketch/trial.h"

typedef struct {
  sketch *s;
  fetch_list fetches;
  fetch_list parameters;  // Only while they have their first values does the promise above hold.
} random_graph;

random_graph random_graph_of(uint64_t seed);

#endif  // OARLOCK_TESTS_EXECUTOR_RANDOM_GRAPH_H_
