#include "trainer/input/datasets.h"

#include <errno.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/options.h"
#include "data/table/preprocessing.h"
#include "executor/executor.h"
#include "framework/ir/data_file.h"
#include "trainer/input/split_record.h"

oar_error *oar_resolve_data_settings(oar_executor *executor, const oar_training *given,
                                     oar_training *training) {
  if (oar_executor_takes_local_rows(executor)) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "every rank reads the whole data set: make the executor without local_rows");
  }
  OAR_TRY(oar_executor_require_weights(executor));
  oar_training own = OAR_TRAINING_INIT;
  oar_program_get_training(oar_executor_program(executor), &own);
  *training = (oar_training)OAR_TRAINING_INIT;
  OAR_TRY(oar_read_options(training, given ? given : &own, "oar_training"));
  if (!training->loss) training->loss = own.loss;
  if (!training->batch_size) training->batch_size = OAR_DEFAULT_BATCH_SIZE;
  if (training->batch_size > 0) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "batch_size cannot be negative");
}

oar_error *oar_agree_on_data(oar_executor *executor, oar_error *own, const oar_dataset *data) {
  if (!oar_executor_spans_processes(executor)) return own;
  return oar_executor_agree(executor, own, own ? 0 : oar_dataset_digest(data), "set of data");
}

static oar_error *remember(oar_executor *executor, const json_t *learnt) {
  if (!json_object_size(learnt)) return NULL;
  oar_text text = {0};
  oar_json_write(learnt, 0, &text);
  oar_error *error =
      text.failed ? oar_out_of_memory() : oar_executor_set_preprocessing(executor, text.data);
  oar_text_free(&text);
  return error;
}

oar_error *oar_open_data(oar_executor *executor, oar_dataset_options sources, int64_t batch_size,
                         oar_dataset *dataset) {
  const oar_program *program = oar_executor_program(executor);
  oar_error *error =
      oar_preprocessing_parse(oar_executor_preprocessing(executor), &sources.preprocessing);
  if (!error) error = oar_dataset_open(program, &sources, batch_size, dataset);
  if (!error && sources.fits_preprocessing) error = remember(executor, sources.preprocessing);
  json_decref(sources.preprocessing);
  OAR_TRY(error);
  OAR_EACH (source, dataset->readers) {
    OAR_TRY(oar_executor_use_file(executor, (*source)->path, OAR_FILE_DATA));
  }
  return NULL;
}

static bool has_eval_data(const oar_fit_options *options, const oar_training *training) {
  return training->eval_file_count || options->eval_data_count;
}

static oar_error *open_train(oar_executor *executor, const oar_fit_options *options,
                             const oar_training *training, oar_dataset *train) {
  OAR_TRY(oar_check_eval_fraction(training->eval_fraction));
  oar_dataset_options sources = {
      .split = "training",
      .directory = options->data_dir,
      .files = training->train_files,
      .file_count = training->train_file_count,
      .tensors = options->train_data,
      .tensor_count = options->train_data_count,
      .fits_preprocessing = true,
      .eval_fraction = has_eval_data(options, training) ? 0 : training->eval_fraction,
  };
  OAR_TRY(oar_open_data(executor, sources, training->batch_size, train));
  return train->rows ? NULL : oar_errorf(OAR_ERROR_DATA, "no training data is given");
}

static oar_error *open_eval(oar_executor *executor, const oar_fit_options *options,
                            const oar_training *training, const oar_dataset *train,
                            oar_dataset *eval) {
  if (train->held_out.count) return oar_dataset_open_held_out(train, training->batch_size, eval);
  oar_dataset_options sources = {
      .split = "evaluation",
      .directory = options->data_dir,
      .files = training->eval_files,
      .file_count = training->eval_file_count,
      .tensors = options->eval_data,
      .tensor_count = options->eval_data_count,
      .training = training,
  };
  return oar_open_data(executor, sources, training->batch_size, eval);
}

oar_error *oar_open_fit_data(oar_executor *executor, const oar_fit_options *options,
                             const oar_training *training, oar_dataset *train, oar_dataset *eval) {
  OAR_TRY(open_train(executor, options, training, train));
  OAR_TRY(open_eval(executor, options, training, train, eval));
  OAR_EACH (column, train->inputs) {
    if (!eval->rows || oar_dataset_find(eval, column->name)) continue;
    return oar_errorf(OAR_ERROR_DATA, "input \"%s\" has training data but no evaluation data",
                      column->name);
  }
  return NULL;
}

oar_error *oar_open_eval_data(oar_executor *executor, const oar_fit_options *options,
                              const oar_training *training, oar_dataset *train, oar_dataset *eval) {
  if (!has_eval_data(options, training)) {
    oar_training as_trained = *training;
    OAR_TRY(oar_split_record_fraction(executor, &as_trained.eval_fraction));
    if (as_trained.eval_fraction == 0) {
      return oar_errorf(OAR_ERROR_DATA, "no evaluation data is given, and the model names none");
    }
    OAR_TRY(open_train(executor, options, &as_trained, train));
    OAR_TRY(oar_split_record_check(executor, train));
  }
  return open_eval(executor, options, training, train, eval);
}

void oar_emit_data_notes(const oar_fit_options *options, oar_dataset *dataset) {
  for (char *rest = dataset->notes.data, *line; (line = strsep(&rest, "\n")) && rest;) {
    oar_make_printable(line);
    if (options->on_note) options->on_note(line, options->user);
  }
}

static const oar_data_file *files_read(oar_arena *arena, const oar_dataset *data, size_t *count) {
  OAR_LIST(oar_data_file) files = {0};
  OAR_EACH (column, data->inputs) {
    if (!column->path || data->is_held_out) continue;
    char *absolute = realpath(column->path, NULL);
    arena->failed |= !absolute && errno == ENOMEM;
    oar_data_file file = column->settings;
    file.file = oar_arena_printf(arena, "%s%s%s", absolute ? absolute : column->path,
                                 column->part ? ":" : "", column->part ? column->part : "");
    free(absolute);
    if (!OAR_PUSH(arena, files, file)) break;
  }
  *count = files.count;
  return files.items;
}

oar_error *oar_record_data_files(oar_arena *arena, const oar_dataset *train,
                                 const oar_dataset *eval, oar_training *training) {
  training->train_files = files_read(arena, train, &training->train_file_count);
  training->eval_files = files_read(arena, eval, &training->eval_file_count);
  return arena->failed ? oar_out_of_memory() : NULL;
}

json_t *oar_dataset_fingerprint(const oar_dataset *dataset) {
  json_t *fingerprint = json_object();
  OAR_EACH (column, dataset->inputs) {
    oar_type type = column->data.type;
    type.shape[0] = dataset->rows;
    json_t *value = json_sprintf("%s %s with checksum %08x", oar_dtype_name(type.dtype),
                                 oar_shape_phrase(type.shape, type.rank).text,
                                 oar_dataset_input_checksum(dataset, column));
    oar_phrase key = oar_phrasef("input \"%s\"", column->name);
    if (json_object_set_new(fingerprint, key.text, value) == 0) continue;
    json_decref(fingerprint);
    return NULL;
  }
  return fingerprint;
}
