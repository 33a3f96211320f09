// Finds the values that need a collective, and divides a region's ops into phases between those.
//
// An op's phase is the most boundaries on any path from it to a result or an effect. A boundary is
// a collective, or a point where micro-batches must have ended because an op reads the replica's
// whole shard. The phases run from the highest number down to 0.
#ifndef OARLOCK_PASSES_PARALLEL_PHASES_H_
#define OARLOCK_PASSES_PARALLEL_PHASES_H_

#include "passes/parallel/sharding.h"

// Completes the tables of a graph and of its loops' bodies, after sharding propagation.
void oar_assign_phases(oar_region *graph, bool has_micro_batches);

#endif  // OARLOCK_PASSES_PARALLEL_PHASES_H_
