// A run's folder as later commands find it.
#ifndef OARLOCK_TRAINER_CHECKPOINT_LOCATE_H_
#define OARLOCK_TRAINER_CHECKPOINT_LOCATE_H_

#include "base/used_files.h"

// Notes that the executor has loaded a file. If that is one of a run's checkpoints, the run's other
// files and its data are then in use too.
oar_error *oar_use_checkpoint(oar_executor *executor, const char *path, oar_file_role role);

#endif  // OARLOCK_TRAINER_CHECKPOINT_LOCATE_H_
