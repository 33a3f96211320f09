// The verifier for schedules. It checks all that devices rely on, independently of the code that
// fused the kernels, ordered them and laid out their memory.
#ifndef OARLOCK_PASSES_SCHEDULE_VERIFY_H_
#define OARLOCK_PASSES_SCHEDULE_VERIFY_H_

#include "passes/schedule/schedule.h"

// Checks a schedule whose memory has been planned. An error means a bug in the compiler, and names
// the first rule that is broken. Takes O(n log n) time.
oar_error *oar_verify_schedule(const oar_schedule *schedule);

#endif  // OARLOCK_PASSES_SCHEDULE_VERIFY_H_
