// Decides, for each value that a loop carries, whether it is updated in place or double-buffered.
#ifndef OARLOCK_PASSES_SCHEDULE_CARRIES_H_
#define OARLOCK_PASSES_SCHEDULE_CARRIES_H_

#include "passes/graph/target.h"
#include "passes/schedule/dataflow.h"

// Makes each carry's `current` and `next` aliases, and adds its `spare` if it needs one. The loop's
// waves must have been emitted, from `body`.
void oar_place_carries(const oar_dataflow *body, const oar_target *target, oar_loop_kernel *loop);

#endif  // OARLOCK_PASSES_SCHEDULE_CARRIES_H_
