// Implements oar_executor_predict(): runs inference on a data set, batch by batch, and streams one
// row for each sample to a table or a .npy file. Each row is decoded into the target's own terms,
// such as class names or unscaled numbers (see data/table/decoder.h).
#include <math.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/options.h"
#include "base/text.h"
#include "data/formats/npy.h"
#include "data/table/decoder.h"
#include "data/table/prediction_writer.h"
#include "data/table/preprocessing.h"
#include "data/table/target_input.h"
#include "executor/executor.h"
#include "framework/ir/program.h"
#include "trainer/input/batch_errors.h"
#include "trainer/input/datasets.h"

typedef struct {
  oar_arena arena;
  oar_executor *executor;
  oar_predict_options options;
  oar_training training;
  oar_value *output;              // The value that is predicted.
  OAR_LIST(oar_data_file) files;  // The file of each input.
  oar_dataset dataset;
  bool writes_npy;              // Whether the result is a .npy file, and not a table.
  oar_prediction_writer table;  // The writer's decoder and width serve a .npy file too.
  oar_tensor row;               // One row, in the type in which a .npy file holds it.
  double *values;               // One row as float64, for decoding.
} prediction;

static bool has_extension(const char *path, const char *extension) {
  const char *dot = strrchr(path, '.');
  return dot && strcasecmp(dot, extension) == 0;
}

// ---- Setting up ---------------------------------------------------------------------------------

static bool has_file(const prediction *p, const char *input) {
  OAR_EACH (file, p->files) {
    if (file->input && strcmp(file->input, input) == 0) return true;
  }
  return false;
}

// Lists the files that were given for inputs. The table feeds every other input that the output
// needs.
static oar_error *list_files(prediction *p) {
  const bool *needed = oar_find_dependencies(&p->arena, p->output);
  for (size_t i = 0; i < p->options.file_count; i++) {
    if (!OAR_PUSH(&p->arena, p->files, p->options.files[i])) break;
  }
  if (p->arena.failed) return oar_out_of_memory();
  OAR_EACH (op, p->output->graph->ops) {
    if ((*op)->def->kind != OAR_KIND_INPUT) continue;
    const oar_value *input = (*op)->outputs[0];
    if (!p->options.table || !needed[input->id] || has_file(p, input->name)) continue;
    oar_data_file file = {.input = input->name, .file = p->options.table};
    if (!OAR_PUSH(&p->arena, p->files, file)) return oar_out_of_memory();
  }
  if (!p->options.table || p->files.count > p->options.file_count) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "no input of \"%s\" would be read from the table %s",
                    p->output->name, p->options.table);
}

// Any unknown extension gets CSV. These are refused, because other programs would expect another
// format under such a name.
static oar_error *check_extension(const char *path) {
  static const char *const other_formats[] = {
      ".xlsx",   ".xlsm", ".xlsb",  ".xls",     ".ods",  ".numbers", ".parquet",     ".pq",
      ".orc",    ".avro", ".arrow", ".feather", ".ipc",  ".json",    ".jsonl",       ".ndjson",
      ".xml",    ".html", ".yaml",  ".npz",     ".h5",   ".hdf5",    ".mat",         ".pkl",
      ".pickle", ".pt",   ".pth",   ".onnx",    ".pb",   ".pbtxt",   ".safetensors", ".db",
      ".sqlite", ".dta",  ".sav",   ".rds",     ".gz",   ".bz2",     ".xz",          ".zst",
      ".zip",    ".tar",  ".png",   ".jpg",     ".jpeg", ".svg",     ".pdf",         ".docx",
  };
  for (size_t i = 0; i < OAR_COUNT(other_formats); i++) {
    if (!has_extension(path, other_formats[i])) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "%s: predictions are not written as %s; end the name in .csv, .tsv or .npy",
                      path, other_formats[i]);
  }
  return NULL;
}

// Returns the first input that is read from a table, or NULL.
static const oar_dataset_input *first_table_input(const prediction *p) {
  OAR_EACH (input, p->dataset.inputs) {
    if (input->encoder.table) return input;
  }
  return NULL;
}

// Finds the columns that `keep` copies from the input table to the output.
static oar_error *select_kept_columns(prediction *p) {
  if (!p->options.keep_count) return NULL;
  const oar_dataset_input *input = first_table_input(p);
  if (!input || p->writes_npy) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "columns can be kept only if the input and the output are both tables");
  }
  if (input->settings.window) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "no column can be kept, because each sample is a window of several rows");
  }
  oar_table *table = input->encoder.table;
  p->table.input_table = table;
  return oar_table_select_each(table, p->options.keep, p->options.keep_count, &p->table.kept);
}

static oar_error *open_data(prediction *p) {
  oar_dataset_options options = {
      .split = "prediction",
      .files = p->files.items,
      .file_count = p->files.count,
      .training = &p->training,
      .keeps_blank_rows = true,
      .keeps_cells = p->options.keep_count > 0,
  };
  OAR_TRY(oar_open_data(p->executor, options, p->training.batch_size, &p->dataset));
  if (!p->dataset.rows)
    return oar_errorf(OAR_ERROR_ARGUMENT, "no input data is given for the prediction");
  OAR_TRY(oar_executor_check_output(p->executor, p->options.out_file));
  return check_extension(p->options.out_file);
}

static oar_error *create_decoder(prediction *p) {
  oar_decoder *decoder = &p->table.decoder;
  OAR_TRY(oar_decoder_create(p->output, &p->training, p->dataset.preprocessing, decoder));
  if (decoder->target && first_table_input(p)) {
    json_t *columns = oar_preprocessing_columns(p->dataset.preprocessing, decoder->target);
    OAR_TRY(oar_preprocessing_require(columns, oar_training_file(&p->training, decoder->target)));
  }
  if (!p->options.probabilities || oar_decoder_has_scores(decoder)) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "\"%s\" does not hold class scores, so it has no probabilities",
                    p->output->name);
}

static oar_error *set_up(prediction *p, const oar_predict_options *options) {
  OAR_TRY(oar_read_options(&p->options, options, "oar_predict_options"));
  if (!p->options.out_file) return oar_errorf(OAR_ERROR_ARGUMENT, "out_file is not set");
  if (strcmp(p->options.out_file, "-") == 0) p->options.out_file = "/dev/stdout";
  OAR_TRY(oar_resolve_data_settings(p->executor, NULL, &p->training));
  OAR_TRY(oar_find_output(oar_executor_program(p->executor), p->options.output, &p->output));
  OAR_TRY(list_files(p));
  OAR_TRY(open_data(p));
  p->writes_npy = has_extension(p->options.out_file, ".npy");
  p->table = (oar_prediction_writer){
      .separator = has_extension(p->options.out_file, ".tsv") ? '\t' : ',',
      .has_probabilities = p->options.probabilities,
  };
  OAR_TRY(create_decoder(p));
  return select_kept_columns(p);
}

// ---- Writing ------------------------------------------------------------------------------------

// Rows that were dropped for a missing value are written too, so that the output lines up with the
// input.
static int64_t output_row_count(const prediction *p) {
  const oar_dataset *dataset = &p->dataset;
  if (!dataset->subset.kept_rows) return dataset->rows;
  return oar_raw_array_rows(&dataset->inputs.items[0].data);
}

// `batch_type` is the type of the first batch's result, which settles any dynamic sizes.
static oar_error *allocate_row(prediction *p, const oar_type *batch_type) {
  p->row.type = *batch_type;
  p->row.type.shape[0] = 1;
  if (oar_is_half(batch_type->dtype)) p->row.type.dtype = OAR_FLOAT32;
  p->table.width = oar_element_count(&p->row.type);
  p->table.dtype = p->row.type.dtype;
  p->row.data = oar_arena_allocate(&p->arena, oar_byte_count(&p->row.type), 1);
  p->values = OAR_NEW(&p->arena, double, (size_t)p->table.width);
  return p->arena.failed ? oar_out_of_memory() : NULL;
}

static oar_error *write_npy_header(const prediction *p, FILE *stream) {
  oar_type type = p->row.type;
  type.shape[0] = output_row_count(p);
  bool has_dropped_rows = type.shape[0] > p->dataset.rows;
  if (has_dropped_rows && !oar_is_floating(type.dtype)) {
    return oar_errorf(OAR_ERROR_DATA,
                      "the output is %s, which has no NaN to mark the rows with a missing value",
                      oar_dtype_name(type.dtype));
  }
  oar_write_npy_header(stream, &type);
  return NULL;
}

static oar_error *write_table_header(prediction *p, FILE *stream) {
  if (p->row.type.rank > 2 || !p->table.width) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "\"%s\" is %s, which does not fit in a table; write a .npy file",
                      p->output->name, oar_value_shape_phrase(p->output).text);
  }
  p->table.is_on_a_terminal = isatty(fileno(stream));
  return oar_prediction_writer_header(&p->table, stream);
}

// `result` is the row as the model computed it, of type `dtype`. It is NULL for a dropped row,
// which is written as NaNs or as blank cells.
static void write_row(prediction *p, FILE *stream, int64_t row, oar_dtype dtype,
                      const void *result) {
  int64_t width = p->table.width;
  for (int64_t i = 0; i < width; i++) {
    p->values[i] = result ? oar_load_float(dtype, result, i) : NAN;
  }
  const oar_decoder *decoder = &p->table.decoder;
  bool keeps_scores = p->writes_npy && !p->options.probabilities && oar_decoder_has_scores(decoder);
  int64_t last_axis_size = p->row.type.shape[p->row.type.rank - 1];
  if (!keeps_scores) oar_decode(decoder, p->values, width, last_axis_size);

  if (!p->writes_npy) {
    oar_prediction_writer_row(&p->table, stream, row, p->values, result);
  } else if (oar_is_floating(dtype)) {
    oar_cast_elements(OAR_FLOAT64, p->values, p->row.type.dtype, p->row.data, width);
    oar_write_npy_elements(stream, &p->row);
  } else {
    // Integers are written as they are, since float64 cannot hold every int64.
    oar_write_npy_elements(stream, &(oar_tensor){.type = p->row.type, .data = (void *)result});
  }
}

// Returns whether a batch's result has a row for each sample, of the same shape as in the first
// batch.
static bool has_row_per_sample(const prediction *p, int64_t batch, oar_type type) {
  if (type.rank == 0 || type.shape[0] != p->dataset.batch_row_count) return false;
  type.shape[0] = 1;
  return batch == 0 || oar_same_shape(&type, &p->row.type);
}

// The result's data belongs to the executor, and lasts until its next call.
static oar_error *infer_batch(prediction *p, int64_t batch, oar_tensor *result) {
  oar_dataset *dataset = &p->dataset;
  OAR_TRY(oar_agree_on_batch(dataset, p->executor, oar_dataset_load_batch(dataset, NULL, batch)));
  oar_fetch fetch = {.name = p->output->name};
  oar_error *error =
      oar_executor_infer(p->executor, dataset->feeds, dataset->inputs.count, &fetch, 1);
  if (error) return oar_explain_batch_error(dataset, p->executor, error, "predicting");
  oar_feed fetched = {.dtype = fetch.dtype, .rank = fetch.rank, .shape = fetch.shape};
  OAR_TRY(oar_type_of_feed(&fetched, &result->type));
  result->data = (void *)fetch.result;
  if (has_row_per_sample(p, batch, result->type)) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "\"%s\" is %s, which does not have one row for each sample",
                    p->output->name, oar_value_shape_phrase(p->output).text);
}

static oar_error *write_rows(FILE *stream, void *context) {
  prediction *p = context;
  const oar_dataset *dataset = &p->dataset;
  int64_t row = 0;
  for (int64_t batch = 0; batch < oar_dataset_batch_count(dataset); batch++) {
    oar_tensor result = {0};
    OAR_TRY(infer_batch(p, batch, &result));
    if (batch == 0) {
      OAR_TRY(allocate_row(p, &result.type));
      OAR_TRY(p->writes_npy ? write_npy_header(p, stream) : write_table_header(p, stream));
    }
    oar_dtype dtype = result.type.dtype;
    size_t row_bytes = (size_t)p->table.width * oar_dtype_size(dtype);
    for (int64_t i = 0; i < dataset->batch_row_count; i++) {
      // First write the dropped rows that come before this one.
      while (dataset->subset.kept_rows && row < dataset->batch_rows[i]) {
        write_row(p, stream, row++, dtype, NULL);
      }
      write_row(p, stream, row++, dtype, (const char *)result.data + (size_t)i * row_bytes);
    }
  }
  while (row < output_row_count(p)) write_row(p, stream, row++, p->row.type.dtype, NULL);
  return NULL;
}

// Every process must take part in each batch's inference, but only rank 0 keeps the rows.
static oar_error *write_file(prediction *p) {
  const char *path = oar_executor_rank(p->executor) == 0 ? p->options.out_file : "/dev/null";
  return oar_file_replace(path, write_rows, p);
}

oar_error *oar_executor_predict(oar_executor *executor, const oar_predict_options *options,
                                char **notes) {
  prediction p = {.executor = executor, .options = OAR_PREDICT_OPTIONS_INIT};
  if (notes) *notes = NULL;
  oar_error *error = oar_agree_on_data(executor, set_up(&p, options), &p.dataset);
  if (!error) error = oar_executor_agree(executor, write_file(&p), 0, "predictions");
  if (!error && notes) error = oar_text_finish_printable(&p.dataset.notes, notes);
  oar_decoder_free(&p.table.decoder);
  oar_dataset_free(&p.dataset);
  oar_arena_free(&p.arena);
  return error;
}
