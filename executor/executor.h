// What the trainer needs of an executor, beyond the public calls in oarlock.h.
//
// An executor runs a program: it holds the state on one or more devices, compiles each kind of call
// once, and runs steps. One thread at a time may use it.
#ifndef OARLOCK_EXECUTOR_EXECUTOR_H_
#define OARLOCK_EXECUTOR_EXECUTOR_H_

#include "base/used_files.h"
#include "executor/metric_totals.h"
#include "oarlock.h"

// The program as it was when the executor was made.
const oar_program *oar_executor_program(const oar_executor *executor);

uint64_t oar_executor_seed(const oar_executor *executor);

// ---- Records that travel in checkpoints ---------------------------------------------------------
//
// Each is a JSON text, which the executor copies but does not read, or NULL if there is none.

// The preprocessing state: what was fitted to the training data, such as class names and scaling.
// The text is valid until it is next set.
const char *oar_executor_preprocessing(const oar_executor *executor);
oar_error *oar_executor_set_preprocessing(oar_executor *executor, const char *text);

// The record of which rows the last run held out for validation. The text is valid as long as the
// executor.
const char *oar_executor_split_record(const oar_executor *executor);
oar_error *oar_executor_set_split_record(oar_executor *executor, const char *text);

// ---- Files that must not be overwritten ---------------------------------------------------------

// Records that a file is in use, so that oar_executor_check_output() refuses its path.
oar_error *oar_executor_use_file(oar_executor *executor, const char *path, oar_file_role role);
// Records that all the files of the run in `folder` are in use.
oar_error *oar_executor_use_run(oar_executor *executor, const char *folder);

// ---- Pretrained parameters ----------------------------------------------------------------------

// Whether the host has written or loaded the named state.
bool oar_executor_state_was_written(const oar_executor *executor, const char *name);
// Fails unless the host has written or loaded every pretrained parameter.
oar_error *oar_executor_require_weights(const oar_executor *executor);
// Lets the pretrained parameters that the host has not written start from their initializers.
oar_error *oar_executor_accept_initial_state(oar_executor *executor);

// ---- Steps and metrics --------------------------------------------------------------------------

// Finds the statistics to fetch in order to compute the named scalars over many batches. The result
// lives as long as the executor.
oar_error *oar_executor_metrics(oar_executor *executor, const char *const *names, size_t count,
                                const oar_metrics **metrics);
// Makes later steps with hand-written updates fail if the named loss is not finite.
oar_error *oar_executor_check_loss(oar_executor *executor, const char *loss);

// Runs a training or inference step, and adds its fetches to `totals`. The call may return before
// the step has run, so an error may be an earlier step's. Until this function returns an error or
// oar_executor_drain() is called, `totals` is out of date and the executor accepts no other call.
oar_error *oar_executor_queue(oar_executor *executor, bool training, const oar_feed *feeds,
                              size_t feed_count, oar_fetch *fetches, size_t fetch_count,
                              oar_metric_totals *totals);
// Waits for the queued steps. If one failed, the steps queued after it have done nothing.
oar_error *oar_executor_drain(oar_executor *executor);

// The row of the global batch that the last step's error names, or -1.
int64_t oar_executor_failed_row(const oar_executor *executor);

// Whether an error has disconnected this process's replicas from each other. Each then holds the
// state after some whole step, but perhaps not after the same one.
bool oar_executor_has_lost_a_replica(const oar_executor *executor);

// ---- Several processes --------------------------------------------------------------------------

// Whether the run has several processes.
bool oar_executor_spans_processes(const oar_executor *executor);
// Whether it has, and each feeds only its own samples.
bool oar_executor_takes_local_rows(const oar_executor *executor);

// The next three calls are collective: every process must make them, in the same order. If the run
// has one process, they change nothing.

// Takes ownership of `own`, which is this process's error or NULL, and returns the error of the
// lowest rank that has one. If none has, it fails if some rank gave a different `subject` or
// `digest` than rank 0. The subject is a noun for the message, such as "seed".
oar_error *oar_executor_agree(oar_executor *executor, oar_error *own, uint64_t digest,
                              const char *subject);
// Replaces a value by its minimum over all ranks.
oar_error *oar_executor_all_reduce_min(oar_executor *executor, int64_t *value);
// Replaces 64-bit integers by their sums over all ranks. It cannot tell if a rank is in another
// call, so it must follow a successful oar_executor_agree().
oar_error *oar_executor_all_reduce_sum(oar_executor *executor, void *data, size_t bytes);

#endif  // OARLOCK_EXECUTOR_EXECUTOR_H_
