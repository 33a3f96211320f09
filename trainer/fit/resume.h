// Resumes a training run from the checkpoint in its folder. It takes two calls, one before the data
// is opened and one after, because the data is opened with the checkpoint's preprocessing state and
// must then be compared with the checkpoint's fingerprints.
#ifndef OARLOCK_TRAINER_FIT_RESUME_H_
#define OARLOCK_TRAINER_FIT_RESUME_H_

#include <jansson.h>

#include "data/formats/safetensors.h"
#include "trainer/fit/progress.h"
#include "trainer/fit/run_folder.h"
#include "trainer/fit/splits.h"

// The checkpoint to resume from. Starts as {0}.
typedef struct {
  const char *path;  // NULL if the run starts from the beginning.
  oar_safetensors file;
  json_t *run_record;
} oar_resume_point;

// Reads the checkpoint at `point->path`, and gives the executor its preprocessing state.
oar_error *oar_resume_point_read(oar_resume_point *point, oar_executor *executor);

// Restores the progress, the training meter, the folder's history and the executor's state. A
// checkpoint that does not match `identity` is refused before any state has changed. Every process
// calls this.
oar_error *oar_resume_point_restore(oar_resume_point *point, oar_executor *executor,
                                    json_t *identity, oar_fit_splits *splits,
                                    oar_fit_progress *progress, oar_run_folder *folder);

void oar_resume_point_free(oar_resume_point *point);

#endif  // OARLOCK_TRAINER_FIT_RESUME_H_
