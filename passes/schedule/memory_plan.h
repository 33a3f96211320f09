// Static memory planning: lays a schedule's temporaries out in one arena, so that a step allocates
// nothing.
#ifndef OARLOCK_PASSES_SCHEDULE_MEMORY_PLAN_H_
#define OARLOCK_PASSES_SCHEDULE_MEMORY_PLAN_H_

#include "passes/schedule/schedule.h"

// Sets each temporary's offset, and the schedule's `arena_bytes` and `live_bytes`. If the target
// optimizes, temporaries whose live ranges are disjoint may share memory.
oar_error *oar_plan_memory(oar_schedule *schedule);

// Returns the value that the largest temporary holds, or NULL if the schedule has no temporary.
const oar_value *oar_largest_temporary(const oar_schedule *schedule);

#endif  // OARLOCK_PASSES_SCHEDULE_MEMORY_PLAN_H_
