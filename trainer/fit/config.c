// Reads and validates the settings of a training run.
#include "trainer/fit/config.h"

#include <string.h>
#include <zlib.h>

#include "base/options.h"
#include "base/suggest.h"
#include "executor/executor.h"
#include "framework/ir/program.h"
#include "trainer/input/datasets.h"

static oar_error *check_options(const oar_fit_options *options, const oar_executor *executor) {
  const oar_fit_result *result = options->result;
  if (result) OAR_TRY(oar_check_struct_size(result, sizeof *result, "oar_fit_result"));
  if (oar_executor_takes_local_rows(executor)) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "fit shuffles the whole data set, so every rank needs all of it: make the "
                      "executor without local_rows, or take the steps yourself");
  }
  if (options->resume && options->overwrite) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "a run can be resumed or overwritten, but not both");
  }
  if (options->resume && !options->out_dir && oar_executor_rank(executor) == 0) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "to resume a run, name its folder");
  }
  return NULL;
}

// Replaces the model's training section by the caller's. The model's loss stays unless the caller
// names one. Its precision always stays, because the executor was made with it.
static oar_error *override_training(oar_training *training, const oar_training *given) {
  const oar_training from_program = *training;
  *training = (oar_training)OAR_TRAINING_INIT;
  OAR_TRY(oar_read_options(training, given, "oar_training"));
  if (!training->loss) training->loss = from_program.loss;
  oar_dtype precision = from_program.precision ? from_program.precision : OAR_FLOAT32;
  if (training->precision && training->precision != precision) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "set the program's precision before making the executor");
  }
  training->precision = from_program.precision;
  return NULL;
}

static oar_error *resolve_training(oar_fit_config *config, const oar_executor *executor) {
  oar_training *training = &config->training;
  *training = (oar_training)OAR_TRAINING_INIT;
  oar_program_get_training(oar_executor_program(executor), training);
  if (config->options.training) OAR_TRY(override_training(training, config->options.training));
  if (!training->loss) {
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "there is nothing to train: the model's training section names no loss");
  }
  if (training->batch_size < 0 || training->epochs < 0 || training->steps < 0 ||
      training->eval_every < 0 || training->checkpoint_every < 0 || training->patience < 0) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "batch_size, epochs, steps, eval_every, checkpoint_every and patience cannot "
                      "be negative");
  }
  if (!training->batch_size) training->batch_size = OAR_DEFAULT_BATCH_SIZE;
  if (!training->epochs && !training->steps) training->epochs = 1;
  training->seed = oar_executor_seed(executor);
  return NULL;
}

// A model can be trained if it has an optimizer, or `update` ops that were written by hand.
static oar_error *check_has_updates(oar_arena *arena, const oar_program *program) {
  if (oar_program_list(program, OAR_LIST_OPTIMIZERS, NULL, 0)) return NULL;
  size_t count = oar_program_list(program, OAR_LIST_OP_TYPES, NULL, 0);
  const char **types = OAR_NEW(arena, const char *, count);
  if (!types) return oar_out_of_memory();
  oar_program_list(program, OAR_LIST_OP_TYPES, types, count);
  for (size_t i = 0; i < count; i++) {
    if (strcmp(types[i], "update") == 0) return NULL;
  }
  return oar_errorf(OAR_ERROR_PROGRAM, "there is nothing to train: the model has no optimizer");
}

oar_error *oar_fit_config_read(oar_fit_config *config, oar_arena *arena, oar_executor *executor,
                               const oar_fit_options *options) {
  *config = (oar_fit_config){.options = OAR_FIT_OPTIONS_INIT};
  OAR_TRY(oar_read_options(&config->options, options, "oar_fit_options"));
  OAR_TRY(check_options(&config->options, executor));
  OAR_TRY(resolve_training(config, executor));
  return check_has_updates(arena, oar_executor_program(executor));
}

oar_error *oar_fit_config_choose_metric(oar_fit_config *config, const oar_meter *meter) {
  const char *choice = config->training.best_by ? config->training.best_by : "loss";
  config->maximizes = strncmp(choice, "max:", strlen("max:")) == 0;
  bool has_direction = config->maximizes || strncmp(choice, "min:", strlen("min:")) == 0;
  const char *name = has_direction ? choice + strlen("max:") : choice;
  oar_suggestion suggestion = {.name = name};
  for (size_t i = 0; i < meter->count; i++) {
    oar_suggestion_consider(&suggestion, meter->names[i]);
    if (strcmp(meter->names[i], name) != 0) continue;
    config->watched_metric = i;
    // Only the loss has a default direction. A metric's is never guessed from its name.
    if (has_direction || i == OAR_METER_LOSS) return NULL;
    return oar_errorf(
        OAR_ERROR_ARGUMENT,
        "best_by: say whether higher or lower is better, with \"max:%s\" or \"min:%s\"", name,
        name);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "best_by: \"%s\" is neither \"loss\" nor a metric%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

int64_t oar_fit_config_total_steps(const oar_fit_config *config, int64_t steps_per_epoch) {
  const oar_training *training = &config->training;
  int64_t total;
  bool overflows = __builtin_mul_overflow(training->epochs, steps_per_epoch, &total);
  if (!training->epochs || overflows) total = INT64_MAX;
  return training->steps ? oar_min(total, training->steps) : total;
}

uint64_t oar_fit_config_digest(const oar_fit_config *config, int64_t total_steps) {
  const oar_training *training = &config->training;
  const int64_t settings[] = {
      total_steps,
      training->batch_size,
      training->eval_every,
      training->checkpoint_every,
      training->patience,
      (int64_t)config->watched_metric,
      config->maximizes,
      training->best_by != NULL,
      config->options.shuffle,
  };
  return crc32_z(0, (const Bytef *)settings, sizeof settings);
}
