// Reduces a partial value over a replica's micro-batches, in values that their loop carries.
#ifndef OARLOCK_PASSES_PARALLEL_ACCUMULATOR_H_
#define OARLOCK_PASSES_PARALLEL_ACCUMULATOR_H_

#include "passes/parallel/shard.h"

typedef struct {
  const oar_value *value;  // The global value.
  oar_value *total;        // The result so far, in a type that may be wider than the value's.
  oar_value *excess;       // In a compensated sum, what rounding has added to `total`. Else NULL.
} oar_running_total;

// Returns the accumulator that a replica's first micro-batch starts from.
oar_running_total oar_start_running_total(const oar_shard *replica, const oar_value *value);

// Takes in a micro-batch's partial result.
void oar_add_to_running_total(const oar_shard *micro_batch, oar_running_total *sum);

#endif  // OARLOCK_PASSES_PARALLEL_ACCUMULATOR_H_
