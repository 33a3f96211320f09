// The scheduler's last stage: live ranges, over the waves of all depths.
#ifndef OARLOCK_PASSES_SCHEDULE_LIVENESS_H_
#define OARLOCK_PASSES_SCHEDULE_LIVENESS_H_

#include "passes/schedule/schedule.h"

// Numbers the waves, lists the buffers that the kernels and the results use, and sets their live
// ranges and each loop's `last_wave` and `moving`. If memory runs out, the graph's arena is failed.
void oar_find_live_ranges(oar_schedule *schedule);

#endif  // OARLOCK_PASSES_SCHEDULE_LIVENESS_H_
