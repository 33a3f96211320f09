// One step of sharding propagation: from the inputs of an op that is not a loop to its outputs.
#ifndef OARLOCK_PASSES_PARALLEL_OP_PROPAGATION_H_
#define OARLOCK_PASSES_PARALLEL_OP_PROPAGATION_H_

#include "passes/parallel/sharding.h"

// Gives the op a strategy and its outputs a sharding, unless they stay replicated. Returns false if
// the op mixes samples in a way that cannot be sharded.
bool oar_propagate_through_op(oar_region *region, const oar_op *op);

#endif  // OARLOCK_PASSES_PARALLEL_OP_PROPAGATION_H_
