// Converts the Training message and its optimizers to the structs of the public API, which checks
// them. Only what depends on whether a field is present is checked here.
#include "framework/model_file/read_training.h"

#include <string.h>

#include "framework/optimizers/options.h"

static oar_rate_schedule read_schedule(const Oarlock__Schedule *message) {
  return (oar_rate_schedule){
      .type = (oar_rate_schedule_type)message->type,
      .warmup_steps = message->warmup_steps,
      .steps = message->steps,
      .step_size = message->step_size,
      .final_factor = message->final_factor,
      .gamma = message->gamma,
  };
}

static const oar_parameter_group *read_groups(oar_model_reader *reader,
                                              Oarlock__ParameterGroup *const *messages,
                                              size_t count) {
  oar_parameter_group *groups = OAR_NEW(&reader->document.arena, oar_parameter_group, count);
  for (size_t i = 0; groups && i < count; i++) {
    const Oarlock__ParameterGroup *message = messages[i];
    // A negative number could otherwise be taken for OAR_INHERIT.
    if (message->learning_rate_factor < 0 || message->weight_decay < 0) {
      oar_fail(reader->b, "a group's learning_rate_factor and weight_decay cannot be negative");
    }
    groups[i] = (oar_parameter_group){
        .match = message->match,
        .learning_rate_factor =
            message->has_learning_rate_factor ? message->learning_rate_factor : OAR_INHERIT,
        .weight_decay = message->has_weight_decay ? message->weight_decay : OAR_INHERIT,
        .frozen = message->has_frozen ? message->frozen : OAR_INHERIT,
    };
  }
  return groups;
}

// Fails if the message sets a field that does not apply to its type of optimizer.
static void check_fields(oar_builder *b, const Oarlock__Optimizer *message) {
  oar_optimizer_type type = (oar_optimizer_type)message->type;
  if (!message->has_type) {
    oar_fail(b, "the optimizer has no type: choose SGD, ADAM, ADAMW or RMSPROP");
  }
  if (message->n_betas && message->n_betas != 2) oar_fail(b, "betas takes two numbers");
  if (message->n_betas && !oar_is_adam(type)) oar_fail(b, "betas is for ADAM and ADAMW");
  if (message->has_eps && type == OAR_SGD) oar_fail(b, "SGD takes no eps");
  if (message->has_alpha && type != OAR_RMSPROP) oar_fail(b, "alpha is for RMSPROP");
}

// Returns everything about an optimizer but its groups and parameters.
static oar_optimizer read_options(const Oarlock__Optimizer *message) {
  oar_optimizer optimizer = OAR_OPTIMIZER_INIT((oar_optimizer_type)message->type);
  optimizer.name = message->name;
  optimizer.momentum = message->momentum;
  optimizer.eps = message->eps;
  optimizer.alpha = message->alpha;
  optimizer.nesterov = message->nesterov;
  optimizer.clip_norm = message->clip_norm;
  // The schema cannot give the defaults of these, so an absent field keeps OAR_OPTIMIZER_INIT's.
  if (message->has_learning_rate) optimizer.learning_rate = message->learning_rate;
  if (message->has_weight_decay) optimizer.weight_decay = message->weight_decay;
  if (message->n_betas == 2) memcpy(optimizer.betas, message->betas, sizeof optimizer.betas);
  if (message->schedule) optimizer.schedule = read_schedule(message->schedule);
  return optimizer;
}

static void read_optimizer(oar_model_reader *reader, const Oarlock__Optimizer *message,
                           const char *default_loss) {
  oar_builder *b = reader->b;
  oar_model_reader_set_location(reader, message, "optimizer", message->name);
  oar_optimizer optimizer = read_options(message);
  optimizer.groups = read_groups(reader, message->group, message->n_group);
  optimizer.group_count = message->n_group;
  check_fields(b, message);

  oar_value **parameters = OAR_NEW(&reader->document.arena, oar_value *, message->n_parameter);
  for (size_t i = 0; i < message->n_parameter && oar_model_reader_ok(reader); i++) {
    parameters[i] = oar_model_reader_value(reader, message->parameter[i]);
  }
  optimizer.parameters = message->n_parameter ? parameters : NULL;
  optimizer.parameter_count = message->n_parameter;

  const char *loss = message->loss ? message->loss : default_loss;
  if (!loss) {
    oar_fail(b, "there is no loss to minimize: set `loss` in the optimizer or in `training`");
  }
  if (oar_model_reader_ok(reader))
    oar_minimize(b, oar_model_reader_value(reader, loss), &optimizer);
}

static const oar_data_file *read_data_files(oar_model_reader *reader,
                                            Oarlock__Data *const *messages, size_t count) {
  oar_data_file *files = OAR_NEW(&reader->document.arena, oar_data_file, count);
  for (size_t i = 0; files && i < count; i++) {
    const Oarlock__Data *data = messages[i];
    files[i] = (oar_data_file){
        .input = data->input ? data->input : "",
        .file = data->file,
        .window = data->window,
        .shift = data->shift,
        .columns = (const char *const *)data->column,
        .column_count = data->n_column,
        .categorical = (const char *const *)data->categorical,
        .categorical_count = data->n_categorical,
        .classes = (const char *const *)data->class_name,
        .class_count = data->n_class_name,
        .standardize = data->standardize,
        .missing = data->has_missing ? (oar_missing)data->missing : OAR_MISSING_ERROR,
        .decimal_mark = data->decimal_mark,
    };
  }
  return files;
}

void oar_read_training(oar_model_reader *reader, const Oarlock__Training *message) {
  const oar_training training = {
      .size = sizeof training,
      .loss = message->loss,
      .metrics = (const char *const *)message->metric,
      .metric_count = message->n_metric,
      .batch_size = message->batch_size,
      .epochs = message->epochs,
      .steps = message->steps,
      .eval_every = message->eval_every,
      .seed = message->seed,
      .checkpoint_every = message->checkpoint_every,
      .best_by = message->best_by,
      .patience = message->patience,
      .precision = (oar_dtype)message->precision,
      .train_files = read_data_files(reader, message->train_data, message->n_train_data),
      .train_file_count = message->n_train_data,
      .eval_files = read_data_files(reader, message->eval_data, message->n_eval_data),
      .eval_file_count = message->n_eval_data,
      .eval_fraction = message->eval_fraction,
  };
  if (!oar_model_reader_ok(reader)) return;
  oar_model_reader_set_location(reader, message, "training", NULL);
  oar_error *error = oar_program_set_training(reader->b->program, &training);
  if (error) oar_fail(reader->b, "%s", oar_error_message(error));
  oar_error_free(error);
  for (size_t i = 0; i < message->n_optimizer; i++) {
    read_optimizer(reader, message->optimizer[i], message->loss);
  }
}
