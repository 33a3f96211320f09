// Lays a schedule's temporaries out in one arena.
#ifndef OARLOCK_EXECUTOR_MEMORY_H_
#define OARLOCK_EXECUTOR_MEMORY_H_

#include "passes/schedule.h"

// Sets each temporary's offset. With `share`, those that are never alive at once may overlap.
oar_error *oar_lay_out_arena(const oar_schedule *schedule, bool share, size_t *arena_bytes);

#endif  // OARLOCK_EXECUTOR_MEMORY_H_
