// The run record: what a checkpoint stores about its training run, beside the executor's state, so
// that the run can be resumed. docs/files.md describes the JSON as `oarlock_run`.
#ifndef OARLOCK_TRAINER_FIT_RUN_RECORD_H_
#define OARLOCK_TRAINER_FIT_RUN_RECORD_H_

#include <jansson.h>

#include "base/text.h"
#include "trainer/fit/progress.h"
#include "trainer/metrics/meter.h"

// Points to the live parts of a run, so writing it gives their values at that time.
typedef struct {
  const oar_fit_progress *progress;
  const oar_meter *train_meter;
  json_t *identity;    // See identity.h. It is NULL if the run saves nothing.
  json_t *pretrained;  // Names of the parameters that did not start from their initializers.
} oar_run_record;

// Returns the number of training steps that have succeeded, which is the step that the executor's
// state is at. The executor must have been drained.
static inline int64_t oar_run_record_step(const oar_run_record *record) {
  return record->train_meter->totals.steps;
}

// Appends the record as JSON. The executor must have been drained.
void oar_run_record_write(const oar_run_record *record, oar_text *out);

// Reads the progress from a checkpoint's record, and finds its identity, which belongs to `json`.
// `total_steps` is left 0. oar_meter_restore() reads the meter's part of the record.
oar_error *oar_run_record_read(json_t *json, int64_t batch_size, oar_fit_progress *progress,
                               json_t **identity);

#endif  // OARLOCK_TRAINER_FIT_RUN_RECORD_H_
