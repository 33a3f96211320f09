// What the trainer needs of an executor, beyond oarlock.h.
#ifndef OARLOCK_EXECUTOR_EXECUTOR_H_
#define OARLOCK_EXECUTOR_EXECUTOR_H_

#include "executor/tally.h"
#include "oarlock.h"

// The program as it was when the executor was made.
const oar_program *oar_executor_program(const oar_executor *executor);

uint64_t oar_executor_seed(const oar_executor *executor);

// The row that the last step's error names, or -1.
int64_t oar_executor_failed_row(const oar_executor *executor);

// A training step, or inference, whose fetches are scalars and go into `tally`. It may return
// before the step has run, so the error may be an earlier step's. The executor takes no other call,
// and `tally` is not up to date, until there has been an error or a call of oar_executor_drain().
oar_error *oar_executor_queue(oar_executor *executor, bool training, const oar_feed *feeds,
                              size_t feed_count, oar_fetch *fetches, size_t fetch_count,
                              oar_tally *tally);
// Waits for the queued steps. Those behind one that failed have done nothing.
oar_error *oar_executor_drain(oar_executor *executor);

#endif  // OARLOCK_EXECUTOR_EXECUTOR_H_
