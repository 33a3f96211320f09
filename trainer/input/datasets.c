// Decides which files or arrays make up the training and evaluation data, and opens them.
#include "trainer/input/datasets.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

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
  oar_training from_program = OAR_TRAINING_INIT;
  oar_program_get_training(oar_executor_program(executor), &from_program);
  *training = (oar_training)OAR_TRAINING_INIT;
  OAR_TRY(oar_read_options(training, given ? given : &from_program, "oar_training"));
  if (!training->loss) training->loss = from_program.loss;
  if (!training->batch_size) training->batch_size = OAR_DEFAULT_BATCH_SIZE;
  if (training->batch_size > 0) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "batch_size cannot be negative");
}

// ---- Opening one data set -----------------------------------------------------------------------

static oar_error *store_preprocessing(oar_executor *executor, const json_t *preprocessing) {
  if (!json_object_size(preprocessing)) return NULL;
  oar_text text = {0};
  oar_json_write(preprocessing, 0, &text);
  oar_error *error =
      text.failed ? oar_out_of_memory() : oar_executor_set_preprocessing(executor, text.data);
  oar_text_free(&text);
  return error;
}

oar_error *oar_open_data(oar_executor *executor, oar_dataset_options options, int64_t batch_size,
                         oar_dataset *dataset) {
  const oar_program *program = oar_executor_program(executor);
  oar_error *error =
      oar_preprocessing_parse(oar_executor_preprocessing(executor), &options.preprocessing);
  if (!error) error = oar_dataset_open(program, &options, batch_size, dataset);
  if (!error && options.fits_preprocessing) {
    error = store_preprocessing(executor, options.preprocessing);
  }
  json_decref(options.preprocessing);
  OAR_TRY(error);
  OAR_EACH (reader, dataset->readers) {
    OAR_TRY(oar_executor_use_file(executor, (*reader)->path, OAR_FILE_DATA));
  }
  return NULL;
}

// ---- Training and evaluation data ---------------------------------------------------------------

// Returns whether evaluation has files or arrays of its own, rather than held-out training rows.
static bool has_separate_eval_data(const oar_fit_options *options, const oar_training *training) {
  return training->eval_file_count || options->eval_data_count;
}

static oar_error *open_train(oar_executor *executor, const oar_fit_options *options,
                             const oar_training *training, oar_dataset *train) {
  OAR_TRY(oar_check_eval_fraction(training->eval_fraction));
  oar_dataset_options dataset_options = {
      .split = "training",
      .directory = options->data_dir,
      .files = training->train_files,
      .file_count = training->train_file_count,
      .tensors = options->train_data,
      .tensor_count = options->train_data_count,
      .fits_preprocessing = true,
      .eval_fraction = has_separate_eval_data(options, training) ? 0 : training->eval_fraction,
  };
  OAR_TRY(oar_open_data(executor, dataset_options, training->batch_size, train));
  return train->rows ? NULL : oar_errorf(OAR_ERROR_DATA, "no training data is given");
}

static oar_error *open_eval(oar_executor *executor, const oar_fit_options *options,
                            const oar_training *training, const oar_dataset *train,
                            oar_dataset *eval) {
  if (train->held_out.count) return oar_dataset_open_held_out(train, training->batch_size, eval);
  oar_dataset_options dataset_options = {
      .split = "evaluation",
      .directory = options->data_dir,
      .files = training->eval_files,
      .file_count = training->eval_file_count,
      .tensors = options->eval_data,
      .tensor_count = options->eval_data_count,
      .training = training,
  };
  return oar_open_data(executor, dataset_options, training->batch_size, eval);
}

oar_error *oar_open_fit_data(oar_executor *executor, const oar_fit_options *options,
                             const oar_training *training, oar_dataset *train, oar_dataset *eval) {
  OAR_TRY(open_train(executor, options, training, train));
  OAR_TRY(open_eval(executor, options, training, train, eval));
  if (!eval->rows) return NULL;
  OAR_EACH (input, train->inputs) {
    if (oar_dataset_find(eval, input->name)) continue;
    return oar_errorf(OAR_ERROR_DATA, "input \"%s\" has training data but no evaluation data",
                      input->name);
  }
  return NULL;
}

oar_error *oar_open_eval_data(oar_executor *executor, const oar_fit_options *options,
                              const oar_training *training, oar_dataset *train, oar_dataset *eval) {
  if (!has_separate_eval_data(options, training)) {
    // Hold out the same rows that the executor's last run did.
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

// ---- Once the data is open ----------------------------------------------------------------------

oar_error *oar_agree_on_data(oar_executor *executor, oar_error *local_error,
                             const oar_dataset *dataset) {
  // The digest reads all of the data, which a single process has no reason to do.
  if (!oar_executor_spans_processes(executor)) return local_error;
  uint64_t digest = local_error ? 0 : oar_dataset_digest(dataset);
  return oar_executor_agree(executor, local_error, digest, "set of data");
}

void oar_report_data_notes(const oar_fit_options *options, oar_dataset *dataset) {
  char *rest = dataset->notes.data;
  while (rest && strchr(rest, '\n')) {
    char *note = strsep(&rest, "\n");
    oar_make_printable(note);
    if (options->on_note) options->on_note(note, options->user);
  }
}

// Lists the files behind a data set. Held-out rows have none of their own, and nor do arrays in
// memory. Running out of memory sets `arena->failed`.
static const oar_data_file *list_files(oar_arena *arena, const oar_dataset *dataset,
                                       size_t *count) {
  OAR_LIST(oar_data_file) files = {0};
  OAR_EACH (input, dataset->inputs) {
    if (!input->path || dataset->is_held_out) continue;
    char *absolute = realpath(input->path, NULL);
    if (!absolute && errno == ENOMEM) arena->failed = true;
    const char *path = absolute ? absolute : input->path;
    oar_data_file file = input->settings;
    file.file = input->part ? oar_arena_printf(arena, "%s:%s", path, input->part)
                            : oar_arena_string(arena, path);
    free(absolute);
    if (!OAR_PUSH(arena, files, file)) break;
  }
  *count = files.count;
  return files.items;
}

oar_error *oar_record_data_files(oar_arena *arena, const oar_dataset *train,
                                 const oar_dataset *eval, oar_training *training) {
  training->train_files = list_files(arena, train, &training->train_file_count);
  training->eval_files = list_files(arena, eval, &training->eval_file_count);
  return arena->failed ? oar_out_of_memory() : NULL;
}
