// Runs the inference form on a data set, and writes a row of a table or an array for each sample.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/options.h"
#include "base/text.h"
#include "data/formats/npy.h"
#include "data/table/decoder.h"
#include "data/table/prediction_writer.h"
#include "data/table/preprocessing.h"
#include "data/table/target.h"
#include "executor/executor.h"
#include "framework/ir/program.h"
#include "trainer/batch_errors.h"
#include "trainer/input/datasets.h"

typedef struct {
  oar_arena arena;
  oar_executor *executor;
  oar_predict_options options;
  oar_training training;
  oar_value *output;
  OAR_LIST(oar_data_file) files;
  oar_dataset data;
  bool is_array;
  oar_prediction_writer table;
  oar_tensor row;  // For an array.
  double *values;  // Of a row.
} prediction;

static bool ends_with(const char *path, const char *extension) {
  const char *dot = strrchr(path, '.');
  return dot && strcasecmp(dot, extension) == 0;
}

// ---- Setting up ---------------------------------------------------------------------------------

static bool is_given(const prediction *p, const char *input) {
  OAR_EACH (file, p->files) {
    if (file->input && strcmp(file->input, input) == 0) return true;
  }
  return false;
}

// The table feeds each input that the output needs.
static oar_error *list_files(prediction *p) {
  const bool *needed = oar_find_dependencies(&p->arena, p->output);
  for (size_t i = 0; i < p->options.file_count; i++) {
    if (!OAR_PUSH(&p->arena, p->files, p->options.files[i])) break;
  }
  if (p->arena.failed) return oar_out_of_memory();
  OAR_EACH (op, p->output->graph->ops) {
    if ((*op)->def->kind != OAR_KIND_INPUT) continue;
    const oar_value *input = (*op)->outputs[0];
    if (!p->options.table || !needed[input->id] || is_given(p, input->name)) continue;
    oar_data_file file = {.input = input->name, .file = p->options.table};
    if (!OAR_PUSH(&p->arena, p->files, file)) return oar_out_of_memory();
  }
  if (!p->options.table || p->files.count > p->options.file_count) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "no input of \"%s\" is left for the table %s to feed",
                    p->output->name, p->options.table);
}

// Other programs go by a file's name, and would not read CSV under one of these.
static oar_error *check_format(const char *path) {
  static const char *const others[] = {
      ".xlsx",   ".xlsm", ".xlsb",  ".xls",     ".ods",  ".numbers", ".parquet",     ".pq",
      ".orc",    ".avro", ".arrow", ".feather", ".ipc",  ".json",    ".jsonl",       ".ndjson",
      ".xml",    ".html", ".yaml",  ".npz",     ".h5",   ".hdf5",    ".mat",         ".pkl",
      ".pickle", ".pt",   ".pth",   ".onnx",    ".pb",   ".pbtxt",   ".safetensors", ".db",
      ".sqlite", ".dta",  ".sav",   ".rds",     ".gz",   ".bz2",     ".xz",          ".zst",
      ".zip",    ".tar",  ".png",   ".jpg",     ".jpeg", ".svg",     ".pdf",         ".docx",
  };
  for (size_t i = 0; i < OAR_COUNT(others); i++) {
    if (!ends_with(path, others[i])) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "%s: predictions are not written as %s; end the name in .csv, .tsv or .npy",
                      path, others[i]);
  }
  return NULL;
}

// The first that is read from a table, or NULL.
static const oar_dataset_input *first_in_a_table(const prediction *p) {
  OAR_EACH (column, p->data.inputs) {
    if (column->encoder.table) return column;
  }
  return NULL;
}

static oar_error *choose_kept(prediction *p) {
  if (!p->options.keep_count) return NULL;
  const oar_dataset_input *column = first_in_a_table(p);
  if (!column || p->is_array) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "columns are kept only from a table, and in a table");
  }
  if (column->settings.window) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "a window has many rows, so no column can be kept");
  }
  oar_table *sheet = column->encoder.table;
  p->table.input_table = sheet;
  return oar_table_select_each(sheet, p->options.keep, p->options.keep_count, &p->table.kept);
}

static oar_error *open_data(prediction *p) {
  oar_dataset_options sources = {
      .split = "prediction",
      .files = p->files.items,
      .file_count = p->files.count,
      .training = &p->training,
      .keeps_blank_rows = true,
  };
  OAR_TRY(oar_open_data(p->executor, sources, p->training.batch_size, &p->data));
  if (!p->data.rows) return oar_errorf(OAR_ERROR_ARGUMENT, "no data to predict for is given");
  OAR_TRY(oar_executor_check_output(p->executor, p->options.out_file));
  return check_format(p->options.out_file);
}

static oar_error *create_decoder(prediction *p) {
  oar_decoder *decoder = &p->table.decoder;
  OAR_TRY(oar_decoder_create(p->output, &p->training, p->data.preprocessing, decoder));
  if (decoder->target && first_in_a_table(p)) {
    OAR_TRY(
        oar_preprocessing_require(oar_preprocessing_columns(p->data.preprocessing, decoder->target),
                                  oar_training_file(&p->training, decoder->target)));
  }
  if (!p->options.probabilities || oar_decoder_has_scores(decoder)) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "\"%s\" scores no classes, so it has no probabilities",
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
  p->is_array = ends_with(p->options.out_file, ".npy");
  p->table = (oar_prediction_writer){
      .separator = ends_with(p->options.out_file, ".tsv") ? '\t' : ',',
      .has_probabilities = p->options.probabilities,
  };
  OAR_TRY(create_decoder(p));
  return choose_kept(p);
}

// ---- Writing ------------------------------------------------------------------------------------

// Those that were left out for a missing value keep their place.
static int64_t rows_to_write(const prediction *p) {
  return p->data.subset.kept_rows ? oar_raw_array_rows(&p->data.inputs.items->data) : p->data.rows;
}

// The first batch tells the sizes that the program leaves open.
static oar_error *begin(prediction *p, FILE *stream, const oar_type *result) {
  p->row.type = *result;
  if (oar_is_half(result->dtype)) p->row.type.dtype = OAR_FLOAT32;
  p->row.type.shape[0] = 1;
  p->table.width = oar_element_count(&p->row.type);
  p->table.dtype = p->row.type.dtype;
  p->table.is_on_a_terminal = isatty(fileno(stream));
  p->row.data = oar_arena_allocate(&p->arena, oar_byte_count(&p->row.type), 1);
  p->values = OAR_NEW(&p->arena, double, (size_t)p->table.width);
  if (p->arena.failed) return oar_out_of_memory();
  if (p->is_array) {
    oar_type all = p->row.type;
    all.shape[0] = rows_to_write(p);
    if (all.shape[0] > p->data.rows && !oar_is_floating(all.dtype)) {
      return oar_errorf(OAR_ERROR_DATA, "%s has no NaN for the rows with a missing value",
                        oar_dtype_name(all.dtype));
    }
    oar_write_npy_header(stream, &all);
    return NULL;
  }
  if (result->rank > 2 || !p->table.width) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "\"%s\" is %s, which fits no table; write a .npy file",
                      p->output->name, oar_value_shape_phrase(p->output).text);
  }
  return oar_prediction_writer_header(&p->table, stream);
}

// `result` is the row as the program gave it, or NULL for one that was left out.
static void write_row(prediction *p, FILE *stream, int64_t row, oar_dtype dtype,
                      const void *result) {
  int64_t width = p->table.width, last = p->row.type.shape[p->row.type.rank - 1];
  for (int64_t i = 0; i < width; i++)
    p->values[i] = result ? oar_load_float(dtype, result, i) : NAN;
  const oar_decoder *decoder = &p->table.decoder;
  bool keeps_scores = p->is_array && !p->options.probabilities && oar_decoder_has_scores(decoder);
  if (!keeps_scores) oar_decode(decoder, p->values, width, last);
  if (!p->is_array) {
    oar_prediction_writer_row(&p->table, stream, row, p->values, result);
  } else if (oar_is_floating(dtype)) {
    oar_cast_elements(OAR_FLOAT64, p->values, p->row.type.dtype, p->row.data, width);
    oar_write_npy_elements(stream, &p->row);
  } else {
    oar_write_npy_elements(stream, &(oar_tensor){p->row.type, (void *)result});
  }
}

static oar_error *infer(prediction *p, int64_t batch, oar_tensor *result) {
  oar_dataset *data = &p->data;
  OAR_TRY(oar_dataset_agree(data, p->executor, oar_dataset_load_batch(data, NULL, batch)));
  oar_fetch fetch = {.name = p->output->name};
  oar_error *error = oar_executor_infer(p->executor, data->feeds, data->inputs.count, &fetch, 1);
  if (error) return oar_dataset_explain(data, p->executor, error, "predicting");
  OAR_TRY(oar_type_of_feed(&(oar_feed){NULL, fetch.dtype, fetch.rank, fetch.shape}, &result->type));
  result->data = (void *)fetch.result;
  oar_type row = result->type;
  row.shape[0] = 1;
  bool has_rows = fetch.rank && fetch.shape[0] == data->batch_row_count;
  if (has_rows && (!batch || oar_same_shape(&row, &p->row.type))) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "\"%s\" is %s, which is not a row for each sample",
                    p->output->name, oar_value_shape_phrase(p->output).text);
}

static oar_error *write_all(FILE *stream, void *context) {
  prediction *p = context;
  const oar_dataset *data = &p->data;
  int64_t row = 0;
  for (int64_t batch = 0; batch < oar_dataset_batch_count(data); batch++) {
    oar_tensor result = {0};
    OAR_TRY(infer(p, batch, &result));
    if (!batch) OAR_TRY(begin(p, stream, &result.type));
    oar_dtype dtype = result.type.dtype;
    size_t size = (size_t)p->table.width * oar_dtype_size(dtype);
    for (int64_t i = 0; i < data->batch_row_count; i++) {
      while (data->subset.kept_rows && row < data->batch_rows[i]) {
        write_row(p, stream, row++, dtype, NULL);
      }
      write_row(p, stream, row++, dtype, (const char *)result.data + (size_t)i * size);
    }
  }
  while (row < rows_to_write(p)) write_row(p, stream, row++, p->row.type.dtype, NULL);
  return NULL;
}

static oar_error *write_file(prediction *p) {
  const char *path = oar_executor_rank(p->executor) == 0 ? p->options.out_file : "/dev/null";
  return oar_file_replace(path, write_all, p);
}

oar_error *oar_executor_predict(oar_executor *executor, const oar_predict_options *options,
                                char **notes) {
  prediction p = {.executor = executor, .options = OAR_PREDICT_OPTIONS_INIT};
  if (notes) *notes = NULL;
  oar_error *error = oar_agree_on_data(executor, set_up(&p, options), &p.data);
  if (!error) error = oar_executor_agree(executor, write_file(&p), 0, "predictions");
  if (!error && notes) error = oar_text_finish_printable(&p.data.notes, notes);
  oar_decoder_free(&p.table.decoder);
  oar_dataset_free(&p.data);
  oar_arena_free(&p.arena);
  return error;
}
