// The partition pass, which shards the batch among replicas and micro-batches.
#ifndef OARLOCK_PASSES_PARALLEL_PARTITION_H_
#define OARLOCK_PASSES_PARALLEL_PARTITION_H_

#include "passes/graph/pass.h"

// Replaces a graph of static primitives by the part of it that the call's shard computes.
oar_pass oar_partition_pass;

#endif  // OARLOCK_PASSES_PARALLEL_PARTITION_H_
