// Makes the decisions about tables that involve more than one input, or the program: which files
// are tables, whether blank rows count, and which inputs are targets.
#include "data/dataset_tables.h"

#include <string.h>

#include "data/table/csv.h"
#include "data/table/encoder.h"
#include "data/table/preprocessing.h"
#include "data/table/target_input.h"

// ---- Which files are tables ---------------------------------------------------------------------

static bool has_table_settings(const oar_dataset_input *input, const json_t *preprocessing) {
  const oar_data_file *settings = &input->settings;
  return input->part || settings->column_count || settings->categorical_count ||
         settings->class_count || settings->standardize || settings->missing != OAR_MISSING_ERROR ||
         settings->decimal_mark || oar_preprocessing_columns(preprocessing, input->name);
}

// Without a window, a text file is always a table. With one, it may be a sequence of characters. If
// no setting tells, lines of numbers are a table for a floating input, unless the run has already
// been trained on characters.
static oar_error *reads_as_table(const oar_dataset_input *input, const json_t *preprocessing,
                                 bool *answer) {
  *answer = !input->settings.window || has_table_settings(input, preprocessing);
  if (*answer || !oar_is_floating(oar_value_dtype(input->value))) return NULL;
  if (json_object_get(preprocessing, "vocabulary")) return NULL;
  oar_span text;
  OAR_TRY(oar_data_reader_text(input->reader, &text));
  return oar_csv_looks_numeric(text, answer);
}

// This matters only to a table of one column, so the first entry is enough.
static bool expects_decimal_commas(const oar_dataset_input *input, const json_t *preprocessing) {
  const json_t *first = json_array_get(oar_preprocessing_columns(preprocessing, input->name), 0);
  const char *mark = input->settings.decimal_mark;
  if (!mark) mark = json_string_value(json_object_get(first, "decimal_mark"));
  return mark && *mark == ',';
}

// Inputs that share a file share its parse, so each loop must finish before the next. If one input
// reads a file as a table, all do.
static oar_error *parse_tables(oar_dataset *dataset, const json_t *preprocessing, bool *has_any) {
  OAR_EACH (input, dataset->inputs) {
    if (input->reader && expects_decimal_commas(input, preprocessing)) {
      input->reader->expects_decimal_commas = true;
    }
  }
  OAR_EACH (input, dataset->inputs) {
    if (!input->reader || input->reader->format != OAR_DATA_TEXT) continue;
    bool is_table;
    OAR_TRY(reads_as_table(input, preprocessing, &is_table));
    if (!is_table) continue;
    OAR_TRY(oar_data_reader_table(input->reader, &input->encoder.table));
    *has_any = true;
  }
  OAR_EACH (input, dataset->inputs) {
    if (input->reader && input->reader->is_table) input->encoder.table = &input->reader->table;
  }
  return NULL;
}

// ---- Blank rows ---------------------------------------------------------------------------------

static int64_t rows_including_blank(const oar_dataset_input *input) {
  const oar_table *table = input->encoder.table;
  return table ? table->rows + (int64_t)table->blank_rows.count : oar_raw_array_rows(&input->data);
}

// A NULL table stands for an array, which has no blank rows.
static bool have_same_blank_rows(const oar_table *a, const oar_table *b) {
  size_t count = a ? a->blank_rows.count : 0;
  size_t other_count = b ? b->blank_rows.count : 0;
  if (count != other_count) return false;
  return !count || memcmp(a->blank_rows.items, b->blank_rows.items, count * sizeof(int64_t)) == 0;
}

// A blank row is normally skipped. It must count, as a row of missing values, where skipping it
// would shift the later rows: in a sequence, and if another file has data in its place.
static bool needs_blank_rows(const oar_dataset *dataset) {
  const oar_dataset_input *first = &dataset->inputs.items[0];
  if (first->settings.window) return true;
  bool differ = false;
  OAR_EACH (input, dataset->inputs) {
    if (rows_including_blank(input) != rows_including_blank(first)) return false;
    if (!have_same_blank_rows(input->encoder.table, first->encoder.table)) differ = true;
  }
  return differ;
}

// ---- Targets ------------------------------------------------------------------------------------

// Records each output's target in the preprocessing state.
static oar_error *record_targets(oar_dataset *dataset, const oar_program *program,
                                 const oar_dataset_options *options) {
  size_t count = oar_program_list(program, OAR_LIST_OUTPUTS, NULL, 0);
  const char **outputs = OAR_NEW(&dataset->arena, const char *, count);
  if (!outputs) return oar_out_of_memory();
  oar_program_list(program, OAR_LIST_OUTPUTS, outputs, count);

  const oar_training training = {.train_files = options->files,
                                 .train_file_count = options->file_count};
  json_t *targets = json_object();
  OAR_TRY(oar_preprocessing_set(options->preprocessing, "targets", targets));
  for (size_t i = 0; i < count; i++) {
    oar_value *output;
    OAR_TRY(oar_program_find(program, outputs[i], &output));
    const oar_value *target;
    OAR_TRY(oar_find_target_input(output, &training, &target));
    json_t *name = target ? json_string(target->name) : json_null();
    OAR_TRY(oar_preprocessing_set(targets, output->name, name));
  }
  return NULL;
}

// If the program lists no output, every integer input is taken for a target.
static bool is_target(const oar_dataset_input *input, const json_t *preprocessing) {
  json_t *targets = json_object_get(preprocessing, "targets");
  if (!json_object_size(targets)) return !oar_is_floating(oar_value_dtype(input->value));
  for (void *at = json_object_iter(targets); at; at = json_object_iter_next(targets, at)) {
    const char *name = json_string_value(json_object_iter_value(at));
    if (name && strcmp(name, input->value->name) == 0) return true;
  }
  return false;
}

// ---- Opening ------------------------------------------------------------------------------------

// Weights may have been loaded without a preprocessing state. That works if no setting needs fitted
// values, and the training file's settings, which may be NULL, then say which columns to read.
static oar_error *fall_back_on_settings(oar_dataset_input *input, const oar_data_file *trained) {
  oar_data_file *settings = &input->settings;
  OAR_TRY(oar_preprocessing_require(NULL, settings));
  OAR_TRY(oar_preprocessing_require(NULL, trained));
  if (!trained) return NULL;
  if (!settings->decimal_mark) settings->decimal_mark = trained->decimal_mark;
  if (!settings->column_count) {
    settings->columns = trained->columns;
    settings->column_count = trained->column_count;
  }
  return NULL;
}

static oar_error *set_up_encoder(const oar_dataset_options *options, oar_dataset_input *input) {
  oar_encoder *encoder = &input->encoder;
  encoder->settings = &input->settings;
  encoder->dtype = oar_value_dtype(input->value);
  encoder->is_target = is_target(input, options->preprocessing);
  encoder->drops_blank_rows = options->keeps_blank_rows && !input->settings.window;
  encoder->entries = oar_preprocessing_columns(options->preprocessing, input->name);

  const oar_data_file *trained = options->fits_preprocessing
                                     ? &input->settings
                                     : oar_training_file(options->training, input->name);
  OAR_TRY(oar_preprocessing_upgrade(encoder->entries, trained));
  if (!encoder->entries && !options->fits_preprocessing) {
    OAR_TRY(fall_back_on_settings(input, trained));
  }
  input->data.type =
      (oar_type){.dtype = encoder->dtype, .rank = 1, .shape = {encoder->table->rows}};
  return oar_encoder_select_columns(encoder, input->part);
}

oar_error *oar_dataset_open_tables(oar_dataset *dataset, const oar_program *program,
                                   const oar_dataset_options *options) {
  bool has_any = false;
  OAR_TRY(parse_tables(dataset, options->preprocessing, &has_any));
  if (!has_any) return NULL;
  if (options->fits_preprocessing) OAR_TRY(record_targets(dataset, program, options));
  bool keeps_blank_rows = options->keeps_blank_rows || needs_blank_rows(dataset);
  OAR_EACH (input, dataset->inputs) {
    if (!input->encoder.table) continue;
    if (keeps_blank_rows) OAR_TRY(oar_table_keep_blank_rows(input->encoder.table));
    OAR_TRY(set_up_encoder(options, input));
  }
  return NULL;
}

// ---- Reading, fitting and encoding --------------------------------------------------------------

oar_error *oar_dataset_read_tables(oar_dataset *dataset, bool **is_dropped) {
  *is_dropped = NULL;
  OAR_EACH (input, dataset->inputs) {
    const oar_table *table = input->encoder.table;
    if (!table) continue;
    if (!*is_dropped) *is_dropped = OAR_NEW(&dataset->arena, bool, (size_t)table->rows);
    if (!*is_dropped) return oar_out_of_memory();
    OAR_TRY(oar_encoder_select_remaining(&input->encoder));
    OAR_TRY(oar_encoder_read(&input->encoder, *is_dropped));
  }
  return NULL;
}

// Adds an empty list of column entries for an input to the state. `*entries` is borrowed.
static oar_error *add_entry_list(json_t *preprocessing, const char *name, json_t **entries) {
  json_t *tables = json_object_get(preprocessing, "tables");
  if (!json_is_object(tables)) {
    tables = json_object();
    OAR_TRY(oar_preprocessing_set(preprocessing, "tables", tables));
  }
  *entries = json_array();
  return oar_preprocessing_set(tables, name, *entries);
}

static oar_error *fit_encoder(const oar_dataset_options *options, const oar_subset *subset,
                              oar_dataset_input *input) {
  json_t *entries = NULL;
  OAR_TRY(add_entry_list(options->preprocessing, input->name, &entries));
  if (!options->fits_preprocessing) return oar_encoder_fit(&input->encoder, NULL, entries);

  oar_arena scratch = {0};
  int64_t *rows = OAR_NEW(&scratch, int64_t, (size_t)subset->count);
  if (!rows) return oar_out_of_memory();
  for (int64_t i = 0; i < subset->count; i++) rows[i] = oar_subset_row(subset, i);
  oar_training_rows training = {.rows = rows, .count = subset->count};
  oar_error *error = oar_encoder_fit(&input->encoder, &training, entries);
  oar_arena_free(&scratch);
  return error;
}

// A table's row fills the axes of its input after the batch axis and any window axis. If their
// sizes are fixed, sets `type` to [rows, those sizes...], and returns a row's width. Otherwise
// returns -1.
static int64_t find_encoded_type(const oar_dataset_input *input, oar_type *type) {
  const oar_value *value = input->value;
  int rank = oar_value_rank(value);
  int64_t window = input->settings.window;
  if (!rank) return -1;
  if (window && (rank < 3 || oar_value_size(value, 1) != window)) return -1;
  *type =
      (oar_type){.dtype = input->encoder.dtype, .rank = 1, .shape = {input->encoder.table->rows}};
  int64_t width = 1;
  for (int axis = window ? 2 : 1; axis < rank; axis++) {
    int64_t size = oar_value_size(value, axis);
    if (size < 0) return -1;
    type->shape[type->rank++] = size;
    width *= size;
  }
  return width;
}

oar_error *oar_dataset_encode_tables(oar_dataset *dataset, const oar_dataset_options *options,
                                     const oar_subset *training_rows, const bool *is_dropped) {
  OAR_EACH (input, dataset->inputs) {
    if (!input->encoder.table) continue;
    if (!input->encoder.entries) OAR_TRY(fit_encoder(options, training_rows, input));
    oar_type type;
    int64_t width = find_encoded_type(input, &type);
    OAR_TRY(oar_encoder_encode(&input->encoder, is_dropped, width, &dataset->notes, &input->data));
    if (width >= 0) input->data.type = type;
  }
  return dataset->notes.failed ? oar_out_of_memory() : NULL;
}
