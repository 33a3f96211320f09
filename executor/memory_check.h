// Refuses a model that cannot fit in memory, before that memory is allocated. Waiting for an
// allocation to fail is not enough: Linux overcommits, and kills the process when it fills the
// pages.
#ifndef OARLOCK_EXECUTOR_MEMORY_CHECK_H_
#define OARLOCK_EXECUTOR_MEMORY_CHECK_H_

#include "executor/replicas.h"

// Checks that every replica has room for its state, which is `state_bytes` in all. The message
// names `largest`, the largest state.
oar_error *oar_require_room_for_state(const oar_replicas *replicas, double state_bytes,
                                      const oar_state *largest);

// Checks that every replica has room for its plan, `plans[replica]`. A device keeps one arena and
// grows it, so only what a plan needs beyond `arena_bytes[replica]` is still to be allocated.
oar_error *oar_require_room_for_plans(const oar_replicas *replicas, double state_bytes,
                                      const oar_plan *const *plans, const size_t *arena_bytes);

#endif  // OARLOCK_EXECUTOR_MEMORY_CHECK_H_
