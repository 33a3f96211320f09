// The part of the verifier (verify.h) that checks the layout of memory.
#ifndef OARLOCK_PASSES_SCHEDULE_VERIFY_ARENA_H_
#define OARLOCK_PASSES_SCHEDULE_VERIFY_ARENA_H_

#include "passes/schedule/schedule.h"

// Checks that each temporary lies within the arena or its storage, and that no two with memory of
// their own overlap while both are live.
oar_error *oar_verify_arena(const oar_schedule *schedule);

#endif  // OARLOCK_PASSES_SCHEDULE_VERIFY_ARENA_H_
