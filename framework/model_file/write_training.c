// Converts the training section and the optimizers to messages, leaving out what is at its default.
#include "framework/model_file/write_training.h"

#include <string.h>

#include "framework/optimizers/options.h"

// Returns NULL for the default schedule, which is a constant rate.
static Oarlock__Schedule *write_schedule(oar_model_writer *w, const oar_rate_schedule *schedule) {
  if (schedule->type == OAR_SCHEDULE_CONSTANT && !schedule->warmup_steps) return NULL;
  Oarlock__Schedule *message = OAR_NEW_MESSAGE(w, schedule);
  message->has_type = true;
  message->type = (Oarlock__Schedule__Type)schedule->type;
  OAR_SET_FIELD(message, warmup_steps, schedule->warmup_steps);
  OAR_SET_FIELD(message, steps, schedule->steps);
  OAR_SET_FIELD(message, final_factor, schedule->final_factor);
  OAR_SET_FIELD(message, step_size, schedule->step_size);
  if (schedule->type == OAR_SCHEDULE_STEP) OAR_SET_FIELD(message, gamma, schedule->gamma);
  return message;
}

static Oarlock__ParameterGroup *write_group(oar_model_writer *w, const oar_parameter_group *group) {
  Oarlock__ParameterGroup *message = OAR_NEW_MESSAGE(w, parameter_group);
  message->match = oar_borrowed(group->match);
  // An absent field means OAR_INHERIT, so that is the default to compare with.
  message->learning_rate_factor = OAR_INHERIT;
  message->weight_decay = OAR_INHERIT;
  message->frozen = OAR_INHERIT;
  OAR_SET_FIELD(message, learning_rate_factor, group->learning_rate_factor);
  OAR_SET_FIELD(message, weight_decay, group->weight_decay);
  OAR_SET_FIELD(message, frozen, group->frozen);
  return message;
}

static void write_hyperparameters(Oarlock__Optimizer *message, const oar_optimizer *options) {
  const oar_optimizer defaults = OAR_OPTIMIZER_INIT(options->type);
  message->has_learning_rate = true;
  message->learning_rate = options->learning_rate;
  message->weight_decay = defaults.weight_decay;  // The default depends on the optimizer's type.
  OAR_SET_FIELD(message, weight_decay, options->weight_decay);
  OAR_SET_FIELD(message, momentum, options->momentum);
  OAR_SET_FIELD(message, nesterov, options->nesterov);
  OAR_SET_FIELD(message, clip_norm, options->clip_norm);

  // The reader refuses these on a type that they do not apply to.
  if (options->type != OAR_SGD) OAR_SET_FIELD(message, eps, options->eps);
  if (options->type == OAR_RMSPROP) OAR_SET_FIELD(message, alpha, options->alpha);
  bool has_default_betas =
      options->betas[0] == defaults.betas[0] && options->betas[1] == defaults.betas[1];
  if (oar_is_adam(options->type) && !has_default_betas) {
    message->betas = oar_borrowed(options->betas);
    message->n_betas = OAR_COUNT(options->betas);
  }
}

static Oarlock__Optimizer *write_optimizer(oar_model_writer *w, const oar_optimizer_record *record,
                                           const char *default_loss) {
  const oar_optimizer *options = &record->options;
  const oar_optimizer defaults = OAR_OPTIMIZER_INIT(options->type);
  Oarlock__Optimizer *message = OAR_NEW_MESSAGE(w, optimizer);
  message->has_type = true;
  message->type = (Oarlock__Optimizer__Type)options->type;
  if (strcmp(options->name, defaults.name) != 0) message->name = oar_borrowed(options->name);
  if (strcmp(record->loss, default_loss) != 0) message->loss = oar_borrowed(record->loss);

  // No list of parameters means every trainable one.
  size_t trainable_count = oar_program_list(w->program, OAR_LIST_TRAINABLE_PARAMETERS, NULL, 0);
  if (record->parameters.count != trainable_count) {
    message->parameter = oar_borrowed(record->parameters.items);
    message->n_parameter = record->parameters.count;
  }

  write_hyperparameters(message, options);
  message->schedule = write_schedule(w, &options->schedule);
  for (size_t i = 0; i < options->group_count; i++) {
    OAR_APPEND_FIELD(w, message, group, write_group(w, &options->groups[i]));
  }
  return message;
}

static Oarlock__Data *write_data_file(oar_model_writer *w, const oar_data_file *file) {
  Oarlock__Data *message = OAR_NEW_MESSAGE(w, data);
  message->input = oar_borrowed(file->input);
  message->file = oar_borrowed(file->file);
  OAR_SET_FIELD(message, window, file->window);
  OAR_SET_FIELD(message, shift, file->shift);
  message->column = oar_borrowed(file->columns);
  message->n_column = file->column_count;
  message->categorical = oar_borrowed(file->categorical);
  message->n_categorical = file->categorical_count;
  message->class_name = oar_borrowed(file->classes);
  message->n_class_name = file->class_count;
  OAR_SET_FIELD(message, standardize, file->standardize);
  message->has_missing = file->missing != OAR_MISSING_ERROR;
  message->missing = (Oarlock__Data__Missing)file->missing;
  message->decimal_mark = oar_borrowed(file->decimal_mark);
  return message;
}

void oar_write_training(oar_model_writer *w) {
  oar_training training = OAR_TRAINING_INIT;
  oar_program_get_training(w->program, &training);
  Oarlock__Training *message = OAR_NEW_MESSAGE(w, training);
  message->loss = oar_borrowed(training.loss);
  message->metric = oar_borrowed(training.metrics);
  message->n_metric = training.metric_count;
  OAR_SET_FIELD(message, batch_size, training.batch_size);
  OAR_SET_FIELD(message, epochs, training.epochs);
  OAR_SET_FIELD(message, steps, training.steps);
  OAR_SET_FIELD(message, eval_every, training.eval_every);
  OAR_SET_FIELD(message, seed, training.seed);
  OAR_SET_FIELD(message, eval_fraction, training.eval_fraction);
  OAR_SET_FIELD(message, checkpoint_every, training.checkpoint_every);
  message->best_by = oar_borrowed(training.best_by);
  OAR_SET_FIELD(message, patience, training.patience);
  if (training.precision) OAR_SET_FIELD(message, precision, (Oarlock__DType)training.precision);
  OAR_EACH (record, w->program->optimizers) {
    OAR_APPEND_FIELD(w, message, optimizer, write_optimizer(w, record, training.loss));
  }
  for (size_t i = 0; i < training.train_file_count; i++) {
    OAR_APPEND_FIELD(w, message, train_data, write_data_file(w, &training.train_files[i]));
  }
  for (size_t i = 0; i < training.eval_file_count; i++) {
    OAR_APPEND_FIELD(w, message, eval_data, write_data_file(w, &training.eval_files[i]));
  }
  if (w->arena.failed) return;
  bool is_empty = oarlock__training__get_packed_size(message) == 0;
  if (!is_empty) w->model.training = message;
}
