// Finds the faults of evaluation data before training starts, at the cost of about one batch: the
// program itself is asked about the rows with the most extreme values, so no op needs to be known.
#ifndef OARLOCK_TRAINER_FIT_DRY_RUN_H_
#define OARLOCK_TRAINER_FIT_DRY_RUN_H_

#include "data/dataset.h"
#include "trainer/metrics/meter.h"

// Changes no state. All processes call it, once they have agreed on the data.
oar_error *oar_dry_run(oar_executor *executor, oar_dataset *data, oar_meter *meter);

#endif  // OARLOCK_TRAINER_FIT_DRY_RUN_H_
