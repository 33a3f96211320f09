// The settings of a training run: the caller's options laid over the model's training section. They
// do not change once the run is set up.
#ifndef OARLOCK_TRAINER_FIT_CONFIG_H_
#define OARLOCK_TRAINER_FIT_CONFIG_H_

#include "base/arena.h"
#include "trainer/metrics/meter.h"

typedef struct {
  oar_fit_options options;
  oar_training training;  // The settings, with defaults filled in and the executor's seed.
  size_t watched_metric;  // Index, among a meter's names, of the metric that `best_by` chooses.
  bool maximizes;         // Whether a higher value of that metric is better.
} oar_fit_config;

// Reads and checks the options, which may be NULL, and checks that the model can be trained.
oar_error *oar_fit_config_read(oar_fit_config *config, oar_arena *arena, oar_executor *executor,
                               const oar_fit_options *options);

// Finds the metric that `best_by` names among those of a meter.
oar_error *oar_fit_config_choose_metric(oar_fit_config *config, const oar_meter *meter);

// Returns the step at which the run ends, unless it stops early.
int64_t oar_fit_config_total_steps(const oar_fit_config *config, int64_t steps_per_epoch);

// Returns a digest of the settings that all processes must share to make the same collective calls.
uint64_t oar_fit_config_digest(const oar_fit_config *config, int64_t total_steps);

// Turns a value of the watched metric into a score, for which lower is always better. Applied to a
// score, it gives the value back.
static inline double oar_fit_score(const oar_fit_config *config, double value) {
  return config->maximizes ? -value : value;
}

#endif  // OARLOCK_TRAINER_FIT_CONFIG_H_
