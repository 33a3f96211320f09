// Sharding propagation: decides how each value and op of a graph divides over the batch.
//
// The decisions rest on global shapes alone. So all replicas decide alike, and issue the same
// collectives, however many samples each has.
#ifndef OARLOCK_PASSES_PARALLEL_PROPAGATION_H_
#define OARLOCK_PASSES_PARALLEL_PROPAGATION_H_

#include "passes/graph/pass.h"
#include "passes/parallel/sharding.h"

// Analyses a graph of static primitives. The tables live in the arena of the builder's graph, and
// have no phases yet. Fails the builder and returns NULL if an op outside all loops mixes samples
// in a way that cannot be sharded.
oar_region *oar_propagate_sharding(oar_builder *b, const oar_graph *graph,
                                   const oar_pass_context *context);

#endif  // OARLOCK_PASSES_PARALLEL_PROPAGATION_H_
