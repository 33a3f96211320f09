#include "data/dataset_tables.h"

#include "data/table/preprocessing.h"
#include "data/table/target.h"

// ---- Which files are tables ---------------------------------------------------------------------

static bool names_a_table(const oar_dataset_input *column, const json_t *learnt) {
  const oar_data_file *s = &column->settings;
  return column->part || s->column_count || s->categorical_count || s->class_count ||
         s->standardize || s->missing || s->decimal_mark ||
         oar_preprocessing_columns(learnt, column->name);
}

// With a window, a file may be a text or a table. Lines of numbers for a floating input are a
// table, unless the run has been trained on characters.
static oar_error *is_table(const oar_dataset_input *column, const json_t *learnt, bool *answer) {
  *answer = !column->settings.window || names_a_table(column, learnt);
  if (*answer || !oar_is_floating(oar_value_dtype(column->value))) return NULL;
  if (json_object_get(learnt, "vocabulary")) return NULL;
  oar_span text;
  OAR_TRY(oar_data_reader_text(column->source, &text));
  return oar_csv_looks_numeric(text, answer);
}

static bool has_decimal_commas(const oar_dataset_input *column, const json_t *learnt) {
  const json_t *first = json_array_get(oar_preprocessing_columns(learnt, column->name), 0);
  const char *mark = column->settings.decimal_mark;
  if (!mark) mark = json_string_value(json_object_get(first, "decimal_mark"));
  return mark && *mark == ',';
}

static oar_error *read_sheets(oar_dataset *dataset, const json_t *learnt, bool *has_any) {
  OAR_EACH (column, dataset->inputs) {
    if (!column->source) continue;
    column->source->table.expects_decimal_commas |= has_decimal_commas(column, learnt);
  }
  OAR_EACH (column, dataset->inputs) {
    if (!column->source || column->source->kind != OAR_SOURCE_TEXT) continue;
    bool has_rows;
    OAR_TRY(is_table(column, learnt, &has_rows));
    if (has_rows) OAR_TRY(oar_data_reader_table(column->source, &column->encoder.table));
    *has_any |= has_rows;
  }
  OAR_EACH (column, dataset->inputs) {
    if (!column->source || !column->source->table.path) continue;
    column->encoder.table = &column->source->table;
  }
  return NULL;
}

// ---- Blank rows ---------------------------------------------------------------------------------

static int64_t rows_with_blank_ones(const oar_dataset_input *column) {
  const oar_table *table = column->encoder.table;
  return table ? table->rows + (int64_t)table->blank_rows.count : oar_raw_array_rows(&column->data);
}

static bool have_the_same_blank_rows(const oar_table *a, const oar_table *b) {
  size_t count = a ? a->blank_rows.count : 0;
  if (count != (b ? b->blank_rows.count : 0)) return false;
  return !count || memcmp(a->blank_rows.items, b->blank_rows.items, count * sizeof(int64_t)) == 0;
}

// A blank row is no sample to learn from. But it is a step in time, and it is a row of missing
// values if another file has data in its place.
static bool needs_blank_rows(const oar_dataset *dataset) {
  const oar_dataset_input *first = dataset->inputs.items;
  if (first->settings.window) return true;
  bool differ = false;
  OAR_EACH (column, dataset->inputs) {
    if (rows_with_blank_ones(column) != rows_with_blank_ones(first)) return false;
    differ |= !have_the_same_blank_rows(column->encoder.table, first->encoder.table);
  }
  return differ;
}

// ---- Targets ------------------------------------------------------------------------------------

static oar_error *learn_targets(oar_dataset *dataset, const oar_program *program,
                                const oar_dataset_options *sources) {
  const oar_training training = {.train_files = sources->files,
                                 .train_file_count = sources->file_count};
  size_t count = oar_program_list(program, OAR_LIST_OUTPUTS, NULL, 0);
  const char **outputs = OAR_NEW(&dataset->arena, const char *, count);
  if (!outputs) return oar_out_of_memory();
  oar_program_list(program, OAR_LIST_OUTPUTS, outputs, count);
  json_t *targets = json_object();
  OAR_TRY(oar_preprocessing_set(sources->preprocessing, "targets", targets));
  for (size_t i = 0; i < count; i++) {
    oar_value *output;
    const oar_value *target;
    OAR_TRY(oar_program_find(program, outputs[i], &output));
    OAR_TRY(oar_find_target(output, &training, &target));
    OAR_TRY(oar_preprocessing_set(targets, output->name,
                                  target ? json_string(target->name) : json_null()));
  }
  return NULL;
}

// In a program that lists no output, any integer input may be one.
static bool is_target(const oar_dataset_input *column, const json_t *learnt) {
  json_t *targets = json_object_get(learnt, "targets");
  for (void *at = json_object_iter(targets); at; at = json_object_iter_next(targets, at)) {
    const char *name = json_string_value(json_object_iter_value(at));
    if (name && strcmp(name, column->value->name) == 0) return true;
  }
  return !json_object_size(targets) && !oar_is_floating(oar_value_dtype(column->value));
}

// ---- Opening ------------------------------------------------------------------------------------

// Weights may have come without a record. A model that needs nothing learnt then has its settings
// to go by.
static oar_error *do_without_record(oar_dataset_input *column, const oar_data_file *trained) {
  oar_data_file *settings = &column->settings;
  OAR_TRY(oar_preprocessing_require(NULL, settings));
  OAR_TRY(oar_preprocessing_require(NULL, trained));
  if (!trained) return NULL;
  if (!settings->decimal_mark) settings->decimal_mark = trained->decimal_mark;
  if (settings->column_count) return NULL;
  settings->columns = trained->columns;
  settings->column_count = trained->column_count;
  return NULL;
}

static oar_error *choose_columns(const oar_dataset_options *sources, oar_dataset_input *column) {
  oar_encoder *encoder = &column->encoder;
  encoder->settings = &column->settings;
  encoder->dtype = oar_value_dtype(column->value);
  encoder->is_target = is_target(column, sources->preprocessing);
  encoder->drops_blank_rows = sources->keeps_blank_rows && !column->settings.window;
  encoder->learnt = oar_preprocessing_columns(sources->preprocessing, column->name);
  const oar_data_file *trained = sources->fits_preprocessing
                                     ? &column->settings
                                     : oar_training_file(sources->training, column->name);
  OAR_TRY(oar_preprocessing_upgrade(encoder->learnt, trained));
  if (!encoder->learnt && !sources->fits_preprocessing) OAR_TRY(do_without_record(column, trained));
  column->data.type =
      (oar_type){.dtype = encoder->dtype, .rank = 1, .shape = {encoder->table->rows}};
  return oar_encoder_select_columns(encoder, column->part);
}

oar_error *oar_dataset_open_tables(oar_dataset *dataset, const oar_program *program,
                                   const oar_dataset_options *sources) {
  bool has_any = false;
  OAR_TRY(read_sheets(dataset, sources->preprocessing, &has_any));
  if (!has_any) return NULL;
  if (sources->fits_preprocessing) OAR_TRY(learn_targets(dataset, program, sources));
  bool keeps_blank_rows = sources->keeps_blank_rows || needs_blank_rows(dataset);
  OAR_EACH (column, dataset->inputs) {
    if (!column->encoder.table) continue;
    if (keeps_blank_rows) OAR_TRY(oar_table_keep_blank_rows(column->encoder.table));
    OAR_TRY(choose_columns(sources, column));
  }
  return NULL;
}

// ---- Reading and encoding -----------------------------------------------------------------------

oar_error *oar_dataset_read_tables(oar_dataset *dataset, bool **is_dropped) {
  *is_dropped = NULL;
  OAR_EACH (column, dataset->inputs) {
    const oar_table *table = column->encoder.table;
    if (!table) continue;
    if (!*is_dropped) *is_dropped = OAR_NEW(&dataset->arena, bool, (size_t)table->rows);
    if (!*is_dropped) return oar_out_of_memory();
    OAR_TRY(oar_encoder_select_remaining(&column->encoder));
    OAR_TRY(oar_encoder_read(&column->encoder, *is_dropped));
  }
  return NULL;
}

static oar_error *learn_table(json_t *learnt, oar_dataset_input *column, const oar_subset *rows) {
  json_t *tables = json_object_get(learnt, "tables");
  if (!json_is_object(tables)) {
    tables = json_object();
    OAR_TRY(oar_preprocessing_set(learnt, "tables", tables));
  }
  json_t *columns = json_array();
  OAR_TRY(oar_preprocessing_set(tables, column->name, columns));
  return oar_encoder_fit(&column->encoder, rows, columns);
}

// A table's row fills the axes of its input after the batch and any window, if their sizes are
// fixed. Gives their product, or -1.
static int64_t find_row_type(const oar_dataset_input *column, oar_type *rows) {
  const oar_value *input = column->value;
  int64_t window = column->settings.window, width = 1;
  int rank = oar_value_rank(input), first = window ? 2 : 1;
  if (window ? rank < 3 || oar_value_size(input, 1) != window : !rank) return -1;
  *rows = (oar_type){.dtype = column->encoder.dtype, .rank = 1};
  rows->shape[0] = column->encoder.table->rows;
  for (int axis = first; axis < rank; axis++) {
    int64_t size = oar_value_size(input, axis);
    if (size < 0) return -1;
    rows->shape[rows->rank++] = size;
    width *= size;
  }
  return width;
}

oar_error *oar_dataset_encode_tables(oar_dataset *dataset, const oar_dataset_options *sources,
                                     const oar_subset *training_rows, const bool *is_dropped) {
  OAR_EACH (column, dataset->inputs) {
    if (!column->encoder.table) continue;
    if (!column->encoder.learnt) {
      OAR_TRY(learn_table(sources->preprocessing, column,
                          sources->fits_preprocessing ? training_rows : NULL));
    }
    oar_type type;
    int64_t width = find_row_type(column, &type);
    oar_tensor encoded;
    OAR_TRY(oar_encoder_encode(&column->encoder, is_dropped, width, &dataset->notes, &encoded));
    if (width >= 0) encoded.type = type;
    column->data = oar_raw_array_of_tensor(&encoded);
  }
  return dataset->notes.failed ? oar_out_of_memory() : NULL;
}
