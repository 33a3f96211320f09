// Operator fusion: decides which nodes of a dataflow graph share a kernel.
#ifndef OARLOCK_PASSES_SCHEDULE_FUSION_H_
#define OARLOCK_PASSES_SCHEDULE_FUSION_H_

#include "passes/graph/target.h"
#include "passes/schedule/dataflow.h"

// Merges groups until no more can be. Each group can then be one kernel on `target`, and the groups
// depend on each other without a cycle.
void oar_fuse(oar_dataflow *flow, const oar_target *target);

#endif  // OARLOCK_PASSES_SCHEDULE_FUSION_H_
