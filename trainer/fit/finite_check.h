// Detects weights that have become NaN or infinite during a run. A step with a finite loss can
// still ruin the weights, which only the next step's loss would show. Checking before each save
// keeps such weights from replacing a good checkpoint.
//
// Both functions read all of the state, so the executor must have been drained.
#ifndef OARLOCK_TRAINER_FIT_FINITE_CHECK_H_
#define OARLOCK_TRAINER_FIT_FINITE_CHECK_H_

#include "base/arena.h"

typedef struct {
  int64_t *initial_counts;  // By op index: the elements that were not finite when the run began.
} oar_finite_check;

// Counts the elements that are not finite to begin with. The counts are allocated in `arena`.
oar_error *oar_finite_check_start(oar_finite_check *check, oar_arena *arena,
                                  oar_executor *executor);

// Fails if any state has more such elements than it began with. `step` is for the message. Only
// rank 0 checks, since all ranks have the same weights.
oar_error *oar_finite_check_run(const oar_finite_check *check, oar_executor *executor,
                                int64_t step);

#endif  // OARLOCK_TRAINER_FIT_FINITE_CHECK_H_
