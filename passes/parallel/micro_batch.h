// Runs the sharded ops of each phase as a loop over a replica's micro-batches.
#ifndef OARLOCK_PASSES_PARALLEL_MICRO_BATCH_H_
#define OARLOCK_PASSES_PARALLEL_MICRO_BATCH_H_

#include "passes/parallel/shard.h"

// Micro-batches of one size, which one loop takes.
typedef struct {
  oar_sample_range first;  // The samples of the first.
  int64_t length;          // How many there are. This may be 0.
  oar_value **stacks;      // By global value id: their parts of a sharded value, a row for each.
} oar_micro_batch_group;

typedef struct {
  const oar_shard *replica;
  oar_micro_batch_group groups[2];  // The first has one more sample in each micro-batch.
  bool *is_read_later;  // By global value id: the micro-batches of a later phase read the value.
  oar_value **local;    // Room for the table of one micro-batch.
} oar_micro_batches;

// Divides the shard of a replica, whose region has its phases.
oar_micro_batches oar_divide_into_micro_batches(const oar_shard *replica);

// Emits the ops of a phase that run in micro-batches. For each of their outputs that an op outside
// them needs, the replica's whole part goes into its `local` table.
void oar_emit_micro_batches(const oar_micro_batches *micro_batches, int phase);

#endif  // OARLOCK_PASSES_PARALLEL_MICRO_BATCH_H_
