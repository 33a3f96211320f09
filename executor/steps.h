// The stages of a step, which synchronous steps (steps.c) and queued ones (step_queue.c) share.
#ifndef OARLOCK_EXECUTOR_STEPS_H_
#define OARLOCK_EXECUTOR_STEPS_H_

#include "passes/graph/call.h"

// Does all that comes before the devices run: checks the call, makes it the plan cache's current
// one, points each replica at its shard of the feeds, describes the fetches, and agrees with any
// other processes that all will run it.
oar_error *oar_step_begin(oar_executor *executor, const oar_call *call, oar_fetch *fetches);

// Runs the step that was begun on every replica, waits for it, and delivers its results.
oar_error *oar_step_run(oar_executor *executor, oar_fetch *fetches);

// Turns the faults that the replicas recorded in the current call into one error, which is the same
// in all processes. Returns NULL if there was no fault.
oar_error *oar_step_check_faults(oar_executor *executor);

#endif  // OARLOCK_EXECUTOR_STEPS_H_
