// Lets a body store its result over an input that nothing reads afterwards. The store then finds
// its cache lines just loaded, and the step touches less memory.
#ifndef OARLOCK_PASSES_SCHEDULE_INPUT_REUSE_H_
#define OARLOCK_PASSES_SCHEDULE_INPUT_REUSE_H_

#include "passes/schedule/schedule.h"

// Makes such results aliases, outside loops. The live ranges must be known, and stay true.
void oar_reuse_inputs(oar_schedule *schedule);

#endif  // OARLOCK_PASSES_SCHEDULE_INPUT_REUSE_H_
