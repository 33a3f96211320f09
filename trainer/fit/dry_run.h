// A dry run of evaluation, which finds errors in the evaluation data before training starts rather
// than after the first epoch.
#ifndef OARLOCK_TRAINER_FIT_DRY_RUN_H_
#define OARLOCK_TRAINER_FIT_DRY_RUN_H_

#include "data/dataset.h"
#include "trainer/metrics/meter.h"

// Costs a scan of the data and about one batch of inference. On success it leaves the executor's
// state and the meter as they were. Every process calls this, once all have agreed on the data.
oar_error *oar_dry_run(oar_executor *executor, oar_dataset *dataset, oar_meter *meter);

#endif  // OARLOCK_TRAINER_FIT_DRY_RUN_H_
