// Relates a checkpoint to the run's folder that holds it.
#ifndef OARLOCK_TRAINER_CHECKPOINT_LOCATE_H_
#define OARLOCK_TRAINER_CHECKPOINT_LOCATE_H_

#include "base/used_files.h"

// Marks a checkpoint that the executor has loaded as in use, so that no output overwrites it. If
// the checkpoint lies in a run's folder, the run's other files and its data files are marked too.
oar_error *oar_use_checkpoint(oar_executor *executor, const char *path, oar_file_role role);

#endif  // OARLOCK_TRAINER_CHECKPOINT_LOCATE_H_
