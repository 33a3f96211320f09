// Finds how many iterations a `while` runs, if it only counts.
#ifndef OARLOCK_PASSES_LOOPS_TRIP_COUNT_H_
#define OARLOCK_PASSES_LOOPS_TRIP_COUNT_H_

#include "framework/ir/graph.h"

// Returns the count, or -1 if it is not known at compile time. The condition is then needless.
int64_t oar_trip_count(const oar_op *while_op);

#endif  // OARLOCK_PASSES_LOOPS_TRIP_COUNT_H_
