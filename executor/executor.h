// What the trainer needs of an executor, beyond oarlock.h.
#ifndef OARLOCK_EXECUTOR_EXECUTOR_H_
#define OARLOCK_EXECUTOR_EXECUTOR_H_

#include "base/used_files.h"
#include "executor/metric_totals.h"
#include "oarlock.h"

// The program as it was when the executor was made.
const oar_program *oar_executor_program(const oar_executor *executor);

uint64_t oar_executor_seed(const oar_executor *executor);

// What was learnt from the training data, such as class names and scaling, as JSON. It travels in
// checkpoints. NULL if there is none.
const char *oar_executor_preprocessing(const oar_executor *executor);
oar_error *oar_executor_set_preprocessing(oar_executor *executor, const char *text);

// Which rows its last run held out, as JSON. It travels in checkpoints too, and may be NULL.
const char *oar_executor_split_record(const oar_executor *executor);
oar_error *oar_executor_set_split_record(oar_executor *executor, const char *text);

// Notes a file, or those of the run in a folder, as being in use.
oar_error *oar_executor_use_file(oar_executor *executor, const char *path, oar_file_role role);
oar_error *oar_executor_use_run(oar_executor *executor, const char *folder);

// Whether the host has written or loaded a state.
bool oar_executor_state_was_written(const oar_executor *executor, const char *name);
// Refuses to go on until it has done so for every pretrained parameter.
oar_error *oar_executor_require_weights(const oar_executor *executor);
// Lets the pretrained parameters that it has not been given start from their initializers.
void oar_executor_accept_initial_state(oar_executor *executor);

// The row that the last step's error names, or -1.
int64_t oar_executor_failed_row(const oar_executor *executor);

// Whether an error has parted this process's replicas. Each then holds a whole step, but perhaps
// not the same one.
bool oar_executor_has_lost_a_replica(const oar_executor *executor);

// The statistics to fetch for some scalars, which last as long as the executor.
oar_error *oar_executor_metrics(oar_executor *executor, const char *const *names, size_t count,
                                const oar_metrics **metrics);
// From now on, a step with hand-written updates fails if this loss is not finite.
oar_error *oar_executor_check_loss(oar_executor *executor, const char *loss);

// A training step, or inference, whose fetches go into `totals`. It may return
// before the step has run, so the error may be an earlier step's. The executor takes no other call,
// and `totals` is not up to date, until there has been an error or a call of oar_executor_drain().
oar_error *oar_executor_queue(oar_executor *executor, bool training, const oar_feed *feeds,
                              size_t feed_count, oar_fetch *fetches, size_t fetch_count,
                              oar_metric_totals *totals);
// Waits for the queued steps. Those behind one that failed have done nothing.
oar_error *oar_executor_drain(oar_executor *executor);

// ---- Several processes, all of which make these calls. For one, they change nothing -------------

bool oar_executor_spans_processes(const oar_executor *executor);
bool oar_executor_takes_local_rows(const oar_executor *executor);

// Takes `own`, and returns the error of the lowest rank that has one. Failing that, refuses a rank
// that names another `subject`, or whose digest of it is not the first's.
oar_error *oar_executor_agree(oar_executor *executor, oar_error *own, uint64_t digest,
                              const char *subject);
// Replaces a value by the least of the ranks'.
oar_error *oar_executor_all_reduce_min(oar_executor *executor, int64_t *value);
// Replaces 64-bit integers by their sums. It follows an agreement, which shows that all will call.
oar_error *oar_executor_all_reduce_sum(oar_executor *executor, void *data, size_t bytes);

#endif  // OARLOCK_EXECUTOR_EXECUTOR_H_
