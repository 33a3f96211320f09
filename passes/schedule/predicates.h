// Finds the work that only one branch of an `if` or a `while` needs, so that a device can skip it.
#ifndef OARLOCK_PASSES_SCHEDULE_PREDICATES_H_
#define OARLOCK_PASSES_SCHEDULE_PREDICATES_H_

#include "passes/schedule/dataflow.h"

// Sets each node's predicate. Only matmuls and standalone nodes are worth skipping, so only those
// are made to wait for the bools in their predicates.
void oar_find_predicates(oar_dataflow *flow);

// Whether `premise` implies `conclusion`, because it has every one of the latter's conditions. A
// NULL predicate has no conditions, and is always true.
bool oar_predicate_implies(const oar_predicate *premise, const oar_predicate *conclusion);

#endif  // OARLOCK_PASSES_SCHEDULE_PREDICATES_H_
