// The data of a training run: its training and evaluation splits, each with the meter that measures
// it, and the order in which an epoch takes the training rows.
#ifndef OARLOCK_TRAINER_FIT_SPLITS_H_
#define OARLOCK_TRAINER_FIT_SPLITS_H_

#include "data/dataset.h"
#include "trainer/fit/config.h"
#include "trainer/metrics/meter.h"

typedef struct {
  const char *name;  // "train" or "eval", as reports give it.
  bool is_training;
  oar_dataset dataset;
  bool is_shuffled;  // Whether batches follow `order`, rather than the order of the data.
  oar_shuffle order;
  oar_meter meter;
} oar_fit_split;

// Starts as {0}. `eval.dataset` has no rows if the run has no evaluation data.
typedef struct {
  oar_fit_split train, eval;
  int64_t steps_per_epoch;
} oar_fit_splits;

// Creates both meters in `arena`. This comes before oar_fit_splits_open(), so that a mistake in the
// model is reported before any data is read.
oar_error *oar_fit_splits_create(oar_fit_splits *splits, oar_arena *arena, oar_executor *executor,
                                 const oar_fit_config *config);
oar_error *oar_fit_splits_open(oar_fit_splits *splits, oar_executor *executor,
                               const oar_fit_config *config);
void oar_fit_splits_free(oar_fit_splits *splits);

// Sets the order of the training rows for the epoch that follows `step` steps of the run.
// `earlier_steps` is the number of steps that the executor took before the run.
void oar_fit_splits_shuffle(oar_fit_splits *splits, uint64_t seed, uint64_t earlier_steps,
                            int64_t step);

// Returns the number of samples that the first `step` steps of the run train on.
int64_t oar_fit_splits_samples(const oar_fit_splits *splits, int64_t step);

// Makes batch `index` the current batch of the split's data set.
oar_error *oar_fit_split_load_batch(oar_fit_split *split, int64_t index);

#endif  // OARLOCK_TRAINER_FIT_SPLITS_H_
