// The training loop, which takes over once a run has been set up.
#ifndef OARLOCK_TRAINER_FIT_LOOP_H_
#define OARLOCK_TRAINER_FIT_LOOP_H_

#include "trainer/fit/config.h"
#include "trainer/fit/progress.h"
#include "trainer/fit/saver.h"
#include "trainer/fit/splits.h"

// Trains from `progress->step` until the run reaches its limit, stops early or fails. In each case
// it lets the saver end the run. Every process calls this.
oar_error *oar_fit_loop(oar_executor *executor, const oar_fit_config *config,
                        oar_fit_splits *splits, oar_fit_progress *progress, oar_saver *saver);

#endif  // OARLOCK_TRAINER_FIT_LOOP_H_
