// Lays a schedule's temporaries out in one arena.
#ifndef OARLOCK_PASSES_SCHEDULE_MEMORY_PLAN_H_
#define OARLOCK_PASSES_SCHEDULE_MEMORY_PLAN_H_

#include "passes/schedule/schedule.h"

// Sets each temporary's offset. With `share`, those that are never alive at once may overlap.
oar_error *oar_lay_out_arena(const oar_schedule *schedule, bool share, size_t *arena_bytes);

// The least that any layout could need. It leaves the graph's arena failed if memory ran out.
size_t oar_peak_live_bytes(const oar_schedule *schedule);

// The value of the largest, or NULL if there is none.
const oar_value *oar_largest_temporary(const oar_schedule *schedule);

#endif  // OARLOCK_PASSES_SCHEDULE_MEMORY_PLAN_H_
