// One shard's part of a graph: the ops for a run of samples, which is a micro-batch of a replica.
#ifndef OARLOCK_PASSES_PARALLEL_MICRO_BATCH_H_
#define OARLOCK_PASSES_PARALLEL_MICRO_BATCH_H_

#include "passes/parallel/propagation.h"

typedef struct {
  oar_builder *b;
  const oar_batch_plan *plan;
  oar_value *const *wholes;  // By id, what each value has become, if it is whole or was exchanged.
  int64_t first, count;      // Its samples.
  bool leads;                // It is the one shard that adds in what all have whole.
  oar_value **parts;         // By id: its part of a split value, or its term of a partial one.
} oar_shard;

// Builds the shard's version of an op that does not run once.
void oar_shard_op(const oar_shard *shard, const oar_op *op);

// Samples `first` up to `first + count` of `x`, which holds `held` of them.
oar_value *oar_cut_samples(oar_builder *b, oar_value *x, oar_split split, int64_t held,
                           int64_t first, int64_t count);

// `type`, which holds `held` samples, as [outer, samples, inner].
oar_axis_extents oar_around_samples(const oar_type *type, oar_split split, int64_t held);

#endif  // OARLOCK_PASSES_PARALLEL_MICRO_BATCH_H_
