// Checks and stores a program's training section: its loss, metrics, data files and schedule of
// epochs and steps. The trainer reads it.
#include <string.h>

#include "base/options.h"
#include "framework/ir/data_file.h"
#include "framework/ir/program.h"

oar_error *oar_program_get_training(const oar_program *program, oar_training *training) {
  OAR_TRY(oar_check_struct_size(training, sizeof *training, "oar_training"));
  *training = program->training;
  if (!training->loss && program->optimizers.count) {
    training->loss = program->optimizers.items[0].loss;
  }
  return NULL;
}

static oar_error *check_numbers(const oar_training *training) {
  if (training->batch_size < 0 || training->epochs < 0 || training->steps < 0 ||
      training->eval_every < 0 || training->checkpoint_every < 0 || training->patience < 0) {
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "batch_size, epochs, steps, eval_every, checkpoint_every and patience cannot "
                      "be negative");
  }
  if (training->precision && !oar_is_half(training->precision)) {
    return oar_errorf(OAR_ERROR_PROGRAM, "precision must be float32, bfloat16 or float16");
  }
  return oar_check_eval_fraction(training->eval_fraction);
}

// Checks that a loss or a metric names a value with one element. `field` is for the message.
static oar_error *check_scalar(const oar_program *program, const char *name, const char *field) {
  oar_value *value;
  OAR_TRY(oar_error_prefix(oar_graph_find(program->graph, name, &value), "%s", field));
  if (oar_type_is_static(&value->type) && oar_element_count(&value->type) == 1) return NULL;
  return oar_errorf(OAR_ERROR_PROGRAM, "%s \"%s\" must be one number, but has shape %s", field,
                    name, oar_value_shape_phrase(value).text);
}

// Checks entry `index` of a list of data files, against the graph and the entries before it.
static oar_error *check_file(const oar_program *program, const char *field,
                             const oar_data_file *files, size_t index) {
  const oar_data_file *file = &files[index];
  oar_value *value;
  OAR_TRY(oar_error_prefix(oar_graph_find(program->graph, file->input, &value), "%s", field));
  if (value->op->def->kind != OAR_KIND_INPUT) {
    return oar_errorf(OAR_ERROR_PROGRAM, "%s: \"%s\" is not an input", field, file->input);
  }
  if (!file->file || !*file->file) {
    return oar_errorf(OAR_ERROR_PROGRAM, "%s: \"%s\" has no file", field, file->input);
  }
  for (size_t i = 0; i < index; i++) {
    if (strcmp(files[i].input, file->input) != 0) continue;
    return oar_errorf(OAR_ERROR_PROGRAM, "%s: \"%s\" has two files", field, file->input);
  }
  return oar_error_prefix(oar_check_data_file(file), "%s", field);
}

// Checks a list of data files, and points `*files` to a copy in the persistent arena.
static oar_error *copy_files(oar_program *program, const char *field, const oar_data_file **files,
                             size_t count) {
  oar_data_file *copy = oar_arena_copy(&program->persistent, *files, count, sizeof *copy);
  if (!copy) return oar_out_of_memory();
  for (size_t i = 0; i < count; i++) {
    OAR_TRY(check_file(program, field, *files, i));
    oar_deep_copy_data_file(&program->persistent, &copy[i]);
  }
  *files = copy;
  return NULL;
}

oar_error *oar_program_set_training(oar_program *program, const oar_training *given) {
  oar_training training = OAR_TRAINING_INIT;
  OAR_TRY(oar_read_options(&training, given, "oar_training"));
  if (training.precision == OAR_FLOAT32) training.precision = OAR_ANY_DTYPE;  // Nothing to round.
  OAR_TRY(check_numbers(&training));

  oar_arena *persistent = &program->persistent;
  if (training.loss) OAR_TRY(check_scalar(program, training.loss, "loss"));
  training.loss = oar_arena_string(persistent, training.loss);
  training.best_by = oar_arena_string(persistent, training.best_by);

  const char **metrics = OAR_NEW(persistent, const char *, training.metric_count);
  for (size_t i = 0; metrics && i < training.metric_count; i++) {
    OAR_TRY(check_scalar(program, training.metrics[i], "metric"));
    metrics[i] = oar_arena_string(persistent, training.metrics[i]);
  }
  training.metrics = metrics;

  OAR_TRY(copy_files(program, "train_data", &training.train_files, training.train_file_count));
  OAR_TRY(copy_files(program, "eval_data", &training.eval_files, training.eval_file_count));
  if (persistent->failed) return oar_out_of_memory();
  program->training = training;
  program->graph->precision = training.precision;
  return NULL;
}
