// Checks that a checkpoint belongs to this run, and puts the run back where the checkpoint left it.
#include "trainer/fit/resume.h"

#include <string.h>

#include "base/json.h"
#include "executor/executor.h"
#include "trainer/checkpoint/format.h"
#include "trainer/checkpoint/restore.h"
#include "trainer/fit/identity.h"
#include "trainer/fit/run_record.h"

static oar_error *read_metadata(oar_resume_point *point, oar_executor *executor) {
  const char *text = oar_checkpoint_metadata(&point->file, OAR_METADATA_RUN);
  if (!text) {
    return oar_errorf(OAR_ERROR_DATA,
                      "it was not saved by a training run; start from its weights (--init-from)");
  }
  OAR_TRY(oar_json_read(text, strlen(text), &point->run_record));
  // The data is then read as the run first read it, so any change shows in its fingerprint.
  const char *preprocessing = oar_checkpoint_metadata(&point->file, OAR_METADATA_PREPROCESSING);
  return oar_executor_set_preprocessing(executor, preprocessing);
}

oar_error *oar_resume_point_read(oar_resume_point *point, oar_executor *executor) {
  OAR_TRY(oar_checkpoint_read(point->path, &point->file));
  return oar_error_prefix(read_metadata(point, executor), "%s: cannot resume", point->path);
}

static oar_error *restore_progress(const oar_resume_point *point, const oar_executor *executor,
                                   json_t *identity, oar_fit_splits *splits,
                                   oar_fit_progress *progress) {
  oar_fit_progress saved;
  json_t *saved_identity;
  OAR_TRY(oar_run_record_read(point->run_record, splits->train.dataset.batch_size, &saved,
                              &saved_identity));
  OAR_TRY(oar_run_identity_check(executor, identity, saved_identity, &point->file));

  oar_meter *meter = &splits->train.meter;
  int64_t samples_since_line =
      oar_fit_splits_samples(splits, saved.step) - oar_fit_splits_samples(splits, saved.line_step);
  if (!oar_meter_restore(meter, point->run_record, samples_since_line)) {
    return oar_errorf(OAR_ERROR_DATA, "its record of the run is damaged");
  }
  meter->totals.steps = saved.step;
  // A run that is already past its limit takes no more steps.
  saved.total_steps = oar_max(progress->total_steps, saved.step);
  *progress = saved;
  return NULL;
}

oar_error *oar_resume_point_restore(oar_resume_point *point, oar_executor *executor,
                                    json_t *identity, oar_fit_splits *splits,
                                    oar_fit_progress *progress, oar_run_folder *folder) {
  oar_error *error = restore_progress(point, executor, identity, splits, progress);
  error = oar_error_prefix(error, "%s: cannot resume", point->path);
  if (!error) error = oar_run_folder_read_history(folder, progress->line_step);
  error = oar_executor_agree(executor, error, (uint64_t)progress->step, "checkpoint to resume");
  return oar_checkpoint_restore(executor, error, point->path, &point->file);
}

void oar_resume_point_free(oar_resume_point *point) {
  json_decref(point->run_record);
  oar_safetensors_free(&point->file);
}
