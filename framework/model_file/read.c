// Reads a model's declarations: everything but its ops.
#include <inttypes.h>
#include <math.h>

#include "framework/ir/parameter.h"
#include "framework/model_file/model_file.h"
#include "framework/model_file/reader.h"
#include "framework/optimizers/optimizer.h"

// A tensor that one number fills takes memory out of all proportion to the file.
#define MAX_FILLED_ELEMENTS ((int64_t)1 << 28)

bool oar_reader_ok(oar_reader *reader) {
  reader->document.arena.failed |= reader->scratch->failed;
  if (reader->document.arena.failed) oar_fail_with(reader->b, oar_out_of_memory());
  return oar_builder_ok(reader->b);
}

void oar_reader_set_location(oar_reader *reader, const void *message, const char *type,
                             const char *name) {
  oar_source_info *location = &reader->b->program->location;
  *location =
      (oar_source_info){type, name, location->file, oar_document_line(&reader->document, message)};
  reader->b->scope.source_info = location;
}

static int rank_of(size_t size_count) { return (int)oar_min((int64_t)size_count, INT32_MAX); }

bool oar_reader_tensor(oar_reader *reader, const Oarlock__Tensor *message, oar_feed *tensor) {
  oar_builder *b = reader->b;
  *tensor = (oar_feed){NULL, (oar_dtype)message->dtype, rank_of(message->n_shape), message->shape};
  oar_type type;
  oar_fail_with(b, oar_type_of_feed(tensor, &type));
  if (!oar_builder_ok(b)) return false;
  int64_t count = oar_element_count(&type);
  int64_t given = (int64_t)(message->n_floats + message->n_ints);
  if (message->n_floats && message->n_ints) return oar_fail(b, "a tensor has both floats and ints");
  if (given != count && (given != 1 || count > MAX_FILLED_ELEMENTS)) {
    return oar_fail(b, "a tensor of shape %s has %" PRId64 " elements, not %" PRId64,
                    oar_shape_phrase(type.shape, type.rank).text, count, given);
  }
  void *data = oar_arena_allocate(reader->scratch, oar_byte_count(&type), 1);
  for (int64_t i = 0; data && i < count; i++) {
    int64_t at = given == 1 ? 0 : i;
    double number = message->n_ints ? (double)message->ints[at] : message->floats[at];
    if (!(message->n_ints && type.dtype == OAR_INT64) && !oar_dtype_holds(type.dtype, number)) {
      return oar_fail(b, "%s cannot hold %s", oar_dtype_name(type.dtype), oar_number(number).text);
    }
    if (message->n_ints) {
      oar_store_int(type.dtype, data, i, message->ints[at]);
    } else {
      oar_store_float(type.dtype, data, i, number);
    }
  }
  tensor->data = data;
  return oar_reader_ok(reader);
}

static void read_versions(oar_reader *reader, const Oarlock__Program *model) {
  for (size_t i = 0; i < model->n_op_version; i++) {
    const Oarlock__OpVersion *listed = model->op_version[i];
    oar_reader_set_location(reader, listed, "op_version", listed->type);
    const oar_op_def *def = oar_find_def(reader->b, listed->type);
    if (!def) return;
    if (listed->version < 1 || listed->version > oar_op_version(def)) {
      oar_fail(reader->b, "is at version %d, but this release has version %d", listed->version,
               oar_op_version(def));
    }
    if (oar_hash_table_get(&reader->versions, def->type)) oar_fail(reader->b, "is listed twice");
    oar_hash_table_put(&reader->document.arena, &reader->versions, def->type, listed);
  }
}

static void read_input(oar_reader *reader, const Oarlock__Input *input) {
  oar_reader_set_location(reader, input, "input", input->name);
  if (input->n_dim_name && input->n_dim_name != input->n_shape) {
    oar_fail(reader->b, "has %zu sizes but %zu names for them", input->n_shape, input->n_dim_name);
  }
  oar_input(reader->b, input->name, (oar_dtype)input->dtype, rank_of(input->n_shape), input->shape,
            input->n_dim_name ? (const char *const *)input->dim_name : NULL);
}

static oar_initializer read_initializer(oar_reader *reader, const Oarlock__Initializer *message) {
  oar_initializer read = {sizeof read,    (oar_initializer_type)message->type,
                          message->value, message->low,
                          message->high,  message->mean,
                          message->std};
  if (!message->has_type) oar_fail(reader->b, "the initializer has no type");
  if ((message->has_value && read.type != OAR_INIT_CONSTANT) ||
      ((message->has_low || message->has_high) && read.type != OAR_INIT_UNIFORM) ||
      ((message->has_mean || message->has_std) && read.type != OAR_INIT_NORMAL)) {
    oar_fail(reader->b, "value is for CONSTANT, low and high for UNIFORM, mean and std for NORMAL");
  }
  return read;
}

static void read_parameter(oar_reader *reader, const Oarlock__Parameter *parameter) {
  oar_reader_set_location(reader, parameter, "parameter", parameter->name);
  oar_feed tensor = {NULL, (oar_dtype)parameter->dtype, rank_of(parameter->n_shape),
                     parameter->shape};
  if (parameter->value) {
    // The type and shape may stand in either message.
    Oarlock__Tensor value = *parameter->value;
    if (!value.has_dtype) value.dtype = parameter->dtype;
    if (!value.n_shape) value.shape = parameter->shape;
    if (!value.n_shape) value.n_shape = parameter->n_shape;
    bool differs = (parameter->has_dtype && value.dtype != parameter->dtype) ||
                   (parameter->n_shape &&
                    (value.n_shape != parameter->n_shape ||
                     memcmp(value.shape, parameter->shape, value.n_shape * sizeof(int64_t)) != 0));
    if (differs) oar_fail(reader->b, "its value has another type or shape");
    if (parameter->initializer) oar_fail(reader->b, "has both a value and an initializer");
    oar_reader_tensor(reader, &value, &tensor);
  }
  oar_initializer initializer = OAR_INITIALIZER_INIT;
  if (parameter->initializer) initializer = read_initializer(reader, parameter->initializer);
  tensor.name = parameter->name;
  // In a stored program, the number was a double before it was written.
  bool is_hand_written = !reader->document.program->has_format_version;
  if (is_hand_written && tensor.dtype == OAR_INT64 && fabs(initializer.value) >= 0x1p53) {
    oar_fail(reader->b, "an initializer rounds so large an integer: write value { ints: NUMBER }");
  }
  oar_value *declared = oar_parameter(reader->b, &tensor, &initializer, parameter->trainable);
  if (parameter->has_zero_row) oar_zero_initialize_row(reader->b, declared, parameter->zero_row);
}

static oar_value *value_named(oar_reader *reader, const char *name) {
  oar_value *value = NULL;
  oar_error *error = oar_graph_find(reader->b->graph, name, &value);
  if (error) oar_fail(reader->b, "%s", oar_error_message(error));
  oar_error_free(error);
  return value;
}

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

static const oar_parameter_group *read_groups(oar_reader *reader,
                                              Oarlock__ParameterGroup *const *messages,
                                              size_t count) {
  oar_parameter_group *groups = OAR_NEW(&reader->document.arena, oar_parameter_group, count);
  for (size_t i = 0; groups && i < count; i++) {
    const Oarlock__ParameterGroup *message = messages[i];
    if (message->learning_rate_factor < 0 || message->weight_decay < 0) {
      oar_fail(reader->b, "a group's learning_rate_factor and weight_decay cannot be negative");
    }
    groups[i] = (oar_parameter_group){
        message->match,
        message->has_learning_rate_factor ? message->learning_rate_factor : OAR_INHERIT,
        message->has_weight_decay ? message->weight_decay : OAR_INHERIT,
        message->has_frozen ? message->frozen : OAR_INHERIT,
    };
  }
  return groups;
}

static void read_optimizer(oar_reader *reader, const Oarlock__Optimizer *message,
                           const char *default_loss) {
  oar_builder *b = reader->b;
  oar_reader_set_location(reader, message, "optimizer", message->name);
  oar_optimizer optimizer = OAR_OPTIMIZER_INIT((oar_optimizer_type)message->type);
  optimizer.name = message->name;
  if (message->has_learning_rate) optimizer.learning_rate = message->learning_rate;
  optimizer.momentum = message->momentum;
  optimizer.eps = message->eps;
  optimizer.alpha = message->alpha;
  optimizer.nesterov = message->nesterov;
  optimizer.clip_norm = message->clip_norm;
  if (message->schedule) optimizer.schedule = read_schedule(message->schedule);
  optimizer.groups = read_groups(reader, message->group, message->n_group);
  optimizer.group_count = message->n_group;
  if (message->has_weight_decay) optimizer.weight_decay = message->weight_decay;
  if (message->n_betas == 2) memcpy(optimizer.betas, message->betas, sizeof optimizer.betas);
  if (!message->has_type) oar_fail(b, "has no type: choose SGD, ADAM, ADAMW or RMSPROP");
  if (message->n_betas && message->n_betas != 2) oar_fail(b, "betas takes two numbers");
  if (message->n_betas && !oar_is_adam(optimizer.type)) oar_fail(b, "betas is for ADAM and ADAMW");
  if (message->has_eps && optimizer.type == OAR_SGD) oar_fail(b, "SGD takes no eps");
  if (message->has_alpha && optimizer.type != OAR_RMSPROP) oar_fail(b, "alpha is for RMSPROP");

  oar_value **parameters = OAR_NEW(&reader->document.arena, oar_value *, message->n_parameter);
  for (size_t i = 0; i < message->n_parameter && oar_reader_ok(reader); i++) {
    parameters[i] = value_named(reader, message->parameter[i]);
  }
  optimizer.parameters = message->n_parameter ? parameters : NULL;
  optimizer.parameter_count = message->n_parameter;
  const char *loss = message->loss ? message->loss : default_loss;
  if (!loss) oar_fail(b, "has no loss to minimise");
  if (oar_reader_ok(reader)) oar_minimize(b, value_named(reader, loss), &optimizer);
}

static const oar_data_file *read_files(oar_reader *reader, Oarlock__Data *const *messages,
                                       size_t count) {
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

static void read_training(oar_reader *reader, const Oarlock__Training *message) {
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
      .train_files = read_files(reader, message->train_data, message->n_train_data),
      .train_file_count = message->n_train_data,
      .eval_files = read_files(reader, message->eval_data, message->n_eval_data),
      .eval_file_count = message->n_eval_data,
      .eval_fraction = message->eval_fraction,
  };
  if (!oar_reader_ok(reader)) return;
  oar_reader_set_location(reader, message, "training", NULL);
  oar_error *error = oar_program_set_training(reader->b->program, &training);
  if (error) oar_fail(reader->b, "%s", oar_error_message(error));
  oar_error_free(error);
  for (size_t i = 0; i < message->n_optimizer; i++) {
    read_optimizer(reader, message->optimizer[i], message->loss);
  }
}

static void read_model(oar_reader *reader, const Oarlock__Program *model) {
  oar_builder *b = reader->b;
  oar_reader_set_location(reader, NULL, NULL, NULL);
  read_versions(reader, model);
  for (size_t i = 0; i < model->n_input; i++) read_input(reader, model->input[i]);
  for (size_t i = 0; i < model->n_parameter; i++) read_parameter(reader, model->parameter[i]);
  for (size_t i = 0; i < model->n_initializer; i++) {
    oar_reader_set_location(reader, model->initializer[i], "initializer",
                            model->initializer[i]->match);
    oar_initializer initializer = read_initializer(reader, model->initializer[i]);
    oar_initialize(b, model->initializer[i]->match, &initializer);
  }
  oar_reader_build_ops(reader);
  for (size_t i = 0; i < model->n_output; i++) {
    oar_reader_set_location(reader, NULL, "output", NULL);
    oar_output(b, value_named(reader, model->output[i]));
  }
  for (size_t i = 0; i < model->n_pretrained; i++) {
    oar_reader_set_location(reader, NULL, "pretrained", model->pretrained[i]);
    oar_set_pretrained(b, value_named(reader, model->pretrained[i]), true);
  }
  if (model->training) read_training(reader, model->training);
  oar_warn_of_unused_initializers(b->program);
  oar_program_reserve_names(b->program);
}

oar_error *oar_model_read(const void *data, size_t size, oar_format format, const char *source,
                          const oar_op_registry *registry, oar_program **result) {
  oar_reader reader = {.scratch = &reader.document.arena};
  oar_program *program = NULL;
  oar_error *error = oar_document_parse(data, size, format, source, &reader.document);
  if (!error) error = oar_program_new(reader.document.program->name, registry, &program);
  if (!error) {
    reader.b = &program->builder;
    oar_builder_set_location(reader.b, source, 0);
    read_model(&reader, reader.document.program);
    error = oar_builder_take_error(reader.b);
    if (reader.document.arena.failed) {  // Then any other error is only a symptom.
      oar_error_free(error);
      error = oar_out_of_memory();
    }
    program->location = (oar_source_info){0};
    reader.b->scope = (oar_scope){0};
  }
  oar_document_free(&reader.document);
  if (error) {
    oar_program_free(program);
    return error;
  }
  *result = program;
  return NULL;
}
