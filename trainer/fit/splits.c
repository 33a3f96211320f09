// Opens a run's two splits, and maps its steps to epochs and samples.
#include "trainer/fit/splits.h"

#include "trainer/input/datasets.h"

oar_error *oar_fit_splits_create(oar_fit_splits *splits, oar_arena *arena, oar_executor *executor,
                                 const oar_fit_config *config) {
  splits->train = (oar_fit_split){
      .name = "train",
      .is_training = true,
      .is_shuffled = config->options.shuffle,
  };
  splits->eval = (oar_fit_split){.name = "eval"};
  OAR_TRY(oar_meter_create(arena, executor, &config->training, &splits->train.meter));
  return oar_meter_create(arena, executor, &config->training, &splits->eval.meter);
}

oar_error *oar_fit_splits_open(oar_fit_splits *splits, oar_executor *executor,
                               const oar_fit_config *config) {
  OAR_TRY(oar_open_fit_data(executor, &config->options, &config->training, &splits->train.dataset,
                            &splits->eval.dataset));
  splits->steps_per_epoch = oar_dataset_batch_count(&splits->train.dataset);
  return NULL;
}

void oar_fit_splits_free(oar_fit_splits *splits) {
  oar_dataset_free(&splits->train.dataset);
  oar_dataset_free(&splits->eval.dataset);
}

// A second run on one executor continues with the epochs that would have followed the first run's.
// If the first run stopped within an epoch, the number of steps that it took there selects another
// family of orders, so that no order is replayed.
void oar_fit_splits_shuffle(oar_fit_splits *splits, uint64_t seed, uint64_t earlier_steps,
                            int64_t step) {
  uint64_t steps_per_epoch = (uint64_t)splits->steps_per_epoch;
  uint64_t epoch = earlier_steps / steps_per_epoch + (uint64_t)step / steps_per_epoch;
  uint64_t variant = earlier_steps % steps_per_epoch;
  splits->train.order = oar_shuffle_create(splits->train.dataset.rows, seed, epoch, variant);
}

int64_t oar_fit_splits_samples(const oar_fit_splits *splits, int64_t step) {
  const oar_dataset *dataset = &splits->train.dataset;
  int64_t whole_epochs = step / splits->steps_per_epoch;
  int64_t further_steps = step % splits->steps_per_epoch;
  return whole_epochs * dataset->rows + further_steps * dataset->batch_size;
}

oar_error *oar_fit_split_load_batch(oar_fit_split *split, int64_t index) {
  return oar_dataset_load_batch(&split->dataset, split->is_shuffled ? &split->order : NULL, index);
}
