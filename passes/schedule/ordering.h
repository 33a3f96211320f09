// Puts fusion groups in the order in which they will run, as a sequence of waves.
#ifndef OARLOCK_PASSES_SCHEDULE_ORDERING_H_
#define OARLOCK_PASSES_SCHEDULE_ORDERING_H_

#include "passes/graph/target.h"
#include "passes/schedule/dataflow.h"

// The groups of each wave.
typedef OAR_LIST(oar_group_list) oar_group_waves;

// Puts every group but the barrier's in a wave that follows those of all its predecessors. The
// lists in `waves` live in `flow->scratch`.
oar_error *oar_order_groups(const oar_dataflow *flow, const oar_target *target,
                            oar_group_waves *waves);

#endif  // OARLOCK_PASSES_SCHEDULE_ORDERING_H_
