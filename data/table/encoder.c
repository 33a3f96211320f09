// Parses an encoder's columns, applies the policy for missing values, and writes the encoded rows,
// one column at a time. encoder_columns.c selects the columns, and encoder_fit.c fits them.
#include "data/table/encoder.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/suggest.h"
#include "data/table/category_index.h"
#include "data/table/cell.h"
#include "data/table/numbers.h"
#include "data/table/preprocessing.h"

// ---- Missing values -----------------------------------------------------------------------------

static bool is_missing(const oar_encoder *encoder, const oar_encoded_column *column, int64_t row) {
  if (column->encoding == OAR_ENCODING_NUMBER) return isnan(column->numbers[row]);
  const char *cell = oar_table_cell(encoder->table, row, column->index);
  return oar_hash_table_get(&column->missing_words, cell);
}

static bool can_fill(const oar_encoder *encoder, const oar_encoded_column *column) {
  return column->encoding != OAR_ENCODING_ORDINAL && oar_is_floating(encoder->dtype);
}

// Dropping a row from a sequence would join the rows on either side of it.
static bool can_drop(const oar_encoder *encoder) { return !encoder->settings->window; }

// Names the policies that would accept a missing value, or returns NULL if none would.
static const char *possible_policies(const oar_encoder *encoder, const oar_encoded_column *column) {
  if (!can_fill(encoder, column)) return can_drop(encoder) ? "`missing: DROP_ROW`" : NULL;
  return can_drop(encoder) ? "`missing: FILL_MEAN` or `missing: DROP_ROW`" : "`missing: FILL_MEAN`";
}

static oar_error *missing_value(const oar_encoder *encoder, const oar_encoded_column *column,
                                int64_t row) {
  const char *cell = oar_table_cell(encoder->table, row, column->index);
  oar_phrase what =
      *cell ? oar_phrasef("\"%s\" marks a missing value", cell) : oar_phrasef("it is blank");
  const char *policies = possible_policies(encoder, column);
  if (!policies) {
    return oar_table_cell_error(encoder->table, row, column->index, "%s; fill it in", what.text);
  }
  return oar_table_cell_error(encoder->table, row, column->index,
                              "%s; fill it in, or give the data of input \"%s\" %s", what.text,
                              encoder->settings->input, policies);
}

static oar_error *apply_missing_policy(const oar_encoder *encoder, const oar_encoded_column *column,
                                       bool *is_dropped) {
  oar_missing policy = encoder->settings->missing;
  if (policy == OAR_MISSING_ERROR) policy = oar_preprocessing_missing_policy(column->entry);
  if (policy == OAR_MISSING_FILL_MEAN && can_fill(encoder, column)) return NULL;
  bool drops = policy == OAR_MISSING_DROP_ROW && can_drop(encoder);
  for (int64_t row = 0; row < encoder->table->rows; row++) {
    if (!is_missing(encoder, column, row)) continue;
    bool drops_as_blank = encoder->drops_blank_rows && oar_table_row_is_blank(encoder->table, row);
    if (!drops && !drops_as_blank) return missing_value(encoder, column, row);
    is_dropped[row] = true;
  }
  return NULL;
}

// ---- Reading ------------------------------------------------------------------------------------

static oar_error *read_numbers(const oar_encoder *encoder, oar_encoded_column *column) {
  oar_table *table = encoder->table;
  column->numbers = OAR_NEW(&table->parsed, double, (size_t)table->rows);
  if (!column->numbers) return oar_out_of_memory();
  return oar_table_numbers(table, column->index, encoder->settings->decimal_mark, column->numbers);
}

// An extra category does a feature no harm, so a marker that looks like a category becomes one.
static oar_error *group_feature(const oar_encoder *encoder, oar_encoded_column *column) {
  bool drops_rows = encoder->settings->missing == OAR_MISSING_DROP_ROW;
  oar_keep_hinted_markers(&column->categories, drops_rows ? OAR_HINT_CODE : OAR_HINT_STRONG);
  return oar_group_spellings(encoder->table, false, &column->categories);
}

// A target's classes are what the user gets back, so any doubt about them is the user's to settle.
static oar_error *group_classes(const oar_encoder *encoder, oar_encoded_column *column) {
  oar_table *table = encoder->table;
  const oar_category_spelling *marker = oar_find_hinted_marker(&column->categories, OAR_HINT_CODE);
  if (marker) {
    return oar_table_cell_error(table, marker->first_row, column->index,
                                "\"%s\" marks a missing value, but here it may be a class; list "
                                "the classes, with or without it, as `class_name`",
                                marker->text);
  }
  OAR_TRY(oar_group_spellings(table, true, &column->categories));
  return oar_check_classes_differ(table, column->index, &column->categories,
                                  "list the classes as `class_name`");
}

static oar_error *find_categories(const oar_encoder *encoder, oar_encoded_column *column) {
  const oar_data_file *settings = encoder->settings;
  bool are_classes = encoder->is_target || settings->class_count;
  OAR_TRY(oar_count_spellings(encoder->table, column->index, are_classes, &column->categories));
  if (!are_classes) return group_feature(encoder, column);
  if (!settings->class_count) return group_classes(encoder, column);
  // The model lists the classes, and a marker that it lists is one of them.
  for (size_t i = 0; i < settings->class_count; i++) {
    oar_category_spelling *listed =
        oar_hash_table_get(&column->categories.by_text, settings->classes[i]);
    if (listed) listed->is_missing = false;
  }
  return NULL;
}

// The markers come from the column's entry if it has been fitted, and otherwise from its cells.
static oar_error *collect_missing_words(oar_arena *arena, oar_encoded_column *column) {
  const json_t *fitted = json_object_get(column->entry, "missing_words");
  for (size_t i = 0; i < json_array_size(fitted); i++) {
    const char *word = json_string_value(json_array_get(fitted, i));
    if (word) oar_hash_table_put(arena, &column->missing_words, word, word);
  }
  OAR_EACH (item, column->categories.spellings) {
    const char *word = (*item)->text;
    if ((*item)->is_missing) oar_hash_table_put(arena, &column->missing_words, word, word);
  }
  return arena->failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_encoder_read(oar_encoder *encoder, bool *is_dropped) {
  OAR_EACH (column, encoder->columns) {
    if (column->encoding == OAR_ENCODING_NUMBER) {
      OAR_TRY(read_numbers(encoder, column));
    } else {
      if (!column->entry) OAR_TRY(find_categories(encoder, column));
      OAR_TRY(collect_missing_words(&encoder->table->arena, column));
    }
    OAR_TRY(apply_missing_policy(encoder, column, is_dropped));
  }
  return NULL;
}

// ---- Encoding -----------------------------------------------------------------------------------

// Writes one column's values into its stretch of the encoded matrix, which starts as zeros.
typedef struct {
  const oar_encoder *encoder;
  const oar_encoded_column *column;
  const bool *is_dropped;
  const oar_matrix_stretch *stretch;
  int64_t offset;  // Where the column's value is within a row of a dense stretch.
} column_writer;

static int64_t element_of(const column_writer *writer, int64_t row) {
  return row * writer->stretch->width + writer->offset;
}

// Stores the column's value for a row, and checks that the dtype holds it.
static oar_error *store(const column_writer *writer, int64_t row, double number) {
  oar_dtype dtype = writer->encoder->dtype;
  void *data = writer->stretch->elements;
  int64_t at = element_of(writer, row);
  oar_store_float(dtype, data, at, number);
  bool fits = oar_is_floating(dtype) ? isfinite(oar_load_float(dtype, data, at))
                                     : oar_dtype_holds(dtype, number);
  if (fits) return NULL;
  return oar_table_cell_error(writer->encoder->table, row, writer->column->index,
                              "input \"%s\" is %s, which cannot hold %s",
                              writer->encoder->settings->input, oar_dtype_name(dtype),
                              oar_number(number).text);
}

static oar_error *store_long_integer(const column_writer *writer, int64_t row, double number) {
  int64_t *integer = (int64_t *)writer->stretch->elements + element_of(writer, row);
  return oar_table_integer(writer->encoder->table, row, writer->column->index, number, integer);
}

static oar_error *encode_numbers(const column_writer *writer) {
  const oar_encoder *encoder = writer->encoder;
  json_t *mean = json_object_get(writer->column->entry, "mean");
  json_t *std = json_object_get(writer->column->entry, "std");
  for (int64_t row = 0; row < encoder->table->rows; row++) {
    if (writer->is_dropped[row]) continue;
    double number = writer->column->numbers[row];
    if (isnan(number)) {
      if (!mean) return missing_value(encoder, writer->column, row);
      number = json_number_value(mean);
    }
    if (std) number = (number - json_number_value(mean)) / json_number_value(std);
    bool is_long = encoder->dtype == OAR_INT64 && fabs(number) >= OAR_EXACT_INTEGER_LIMIT;
    OAR_TRY(is_long ? store_long_integer(writer, row, number) : store(writer, row, number));
  }
  return NULL;
}

static oar_error *unknown_class(const column_writer *writer, const oar_category_index *classes,
                                int64_t row) {
  const oar_table *table = writer->encoder->table;
  const char *cell = oar_table_cell(table, row, writer->column->index);
  oar_suggestion suggestion = {.name = cell};
  OAR_EACH (name, classes->names) oar_suggestion_consider(&suggestion, *name);
  const char *origin =
      writer->encoder->settings->class_count ? "that the model lists" : "in the training rows";
  return oar_table_cell_error(table, row, writer->column->index,
                              "\"%s\" is none of the %zu classes %s%s", cell, classes->names.count,
                              origin, oar_suggestion_phrase(&suggestion).text);
}

static void note_unknown_categories(const column_writer *writer, int64_t first_row, int64_t count,
                                    oar_text *notes) {
  const oar_table *table = writer->encoder->table;
  size_t column = writer->column->index;
  // The note names its cell as an error would.
  oar_error *note = oar_table_cell_error(
      table, first_row, column,
      "training saw no \"%s\", so it counts as none of the categories (%" PRId64 " such cell%s)",
      oar_table_cell(table, first_row, column), count, count == 1 ? "" : "s");
  oar_text_printf(notes, "%s\n", oar_error_message(note));
  oar_error_free(note);
}

// An unknown class is an error. An unknown or missing category leaves its one-hot values at zero.
static oar_error *encode_categories(const column_writer *writer, oar_text *notes) {
  oar_table *table = writer->encoder->table;
  const oar_encoded_column *column = writer->column;
  oar_category_index categories;
  OAR_TRY(oar_category_index_create(&table->arena, column->entry, &categories));
  int64_t unknown_count = 0, first_unknown_row = 0;
  for (int64_t row = 0; row < table->rows; row++) {
    if (writer->is_dropped[row] || is_missing(writer->encoder, column, row)) continue;
    int64_t index = oar_category_index_find(&categories, oar_table_cell(table, row, column->index));
    if (table->arena.failed) return oar_out_of_memory();
    if (column->encoding == OAR_ENCODING_ORDINAL) {
      if (index < 0) return unknown_class(writer, &categories, row);
      OAR_TRY(store(writer, row, (double)index));
    } else if (index >= 0) {
      writer->stretch->indices[row] = (int32_t)index;
    } else {
      if (!unknown_count) first_unknown_row = row;
      unknown_count++;
    }
  }
  if (unknown_count) note_unknown_categories(writer, first_unknown_row, unknown_count, notes);
  return NULL;
}

static int64_t encoded_width(const oar_encoded_column *column) {
  if (column->encoding != OAR_ENCODING_ONE_HOT) return 1;
  return (int64_t)json_array_size(oar_preprocessing_category_names(column->entry));
}

// A one-hot input may be wider than needed, because a category may occur only in held-out rows.
static oar_error *find_row_width(const oar_encoder *encoder, int64_t input_width, int64_t *width) {
  bool has_one_hot = false;
  *width = 0;
  OAR_EACH (column, encoder->columns) {
    *width += encoded_width(column);
    if (column->encoding == OAR_ENCODING_ONE_HOT) has_one_hot = true;
  }
  if (has_one_hot && *width < input_width) *width = input_width;
  if (input_width < 0 || *width == input_width) return NULL;
  size_t count = encoder->columns.count;
  const char *first = encoder->table->columns[encoder->columns.items[0].index].name;
  const char *last = encoder->table->columns[encoder->columns.items[count - 1].index].name;
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: input \"%s\" takes %" PRId64 " numbers a row, but gets %" PRId64
                    " from %zu column%s, \"%s\" to \"%s\"",
                    encoder->table->path, encoder->settings->input, input_width, *width, count,
                    count == 1 ? "" : "s", first, last);
}

// Gives each one-hot column a stretch of indices, and each run of other columns a dense stretch.
static oar_error *lay_out(const oar_encoder *encoder, oar_one_hot_matrix *matrix) {
  oar_arena *arena = &encoder->table->arena;
  size_t rows = (size_t)encoder->table->rows;
  const oar_encoded_column *columns = encoder->columns.items;
  int64_t first = 0;
  for (size_t i = 0; i < encoder->columns.count;) {
    oar_matrix_stretch stretch = {.first = first};
    if (columns[i].encoding == OAR_ENCODING_ONE_HOT) {
      stretch.width = encoded_width(&columns[i++]);
      stretch.indices = OAR_NEW(arena, int32_t, rows);
      if (stretch.indices) memset(stretch.indices, -1, rows * sizeof *stretch.indices);
    } else {
      for (; i < encoder->columns.count && columns[i].encoding != OAR_ENCODING_ONE_HOT; i++) {
        stretch.width++;
      }
      size_t row_bytes = (size_t)stretch.width * oar_dtype_size(encoder->dtype);
      stretch.elements = oar_arena_allocate(arena, rows, row_bytes);
    }
    OAR_PUSH(arena, matrix->stretches, stretch);
    first += stretch.width;
  }
  return arena->failed ? oar_out_of_memory() : NULL;
}

static oar_error *encode_columns(const oar_encoder *encoder, const bool *is_dropped,
                                 const oar_one_hot_matrix *matrix, oar_text *notes) {
  column_writer writer = {
      .encoder = encoder, .is_dropped = is_dropped, .stretch = matrix->stretches.items};
  OAR_EACH (column, encoder->columns) {
    writer.column = column;
    OAR_TRY(column->encoding == OAR_ENCODING_NUMBER ? encode_numbers(&writer)
                                                    : encode_categories(&writer, notes));
    writer.offset += encoded_width(column);
    if (writer.offset < writer.stretch->width) continue;
    writer.stretch++;
    writer.offset = 0;
  }
  return NULL;
}

oar_error *oar_encoder_encode(const oar_encoder *encoder, const bool *is_dropped,
                              int64_t input_width, oar_text *notes, oar_raw_array *encoded) {
  int64_t shape[] = {encoder->table->rows, 0};
  OAR_TRY(find_row_width(encoder, input_width, &shape[1]));
  oar_type type;
  OAR_TRY(oar_type_of_feed(&(oar_feed){.dtype = encoder->dtype, .rank = 2, .shape = shape}, &type));
  oar_one_hot_matrix *matrix = OAR_NEW(&encoder->table->arena, oar_one_hot_matrix, 1);
  if (!matrix) return oar_out_of_memory();
  *matrix = (oar_one_hot_matrix){.dtype = encoder->dtype, .width = shape[1]};
  OAR_TRY(lay_out(encoder, matrix));
  OAR_TRY(encode_columns(encoder, is_dropped, matrix, notes));

  void *dense = matrix->stretches.count == 1 ? matrix->stretches.items[0].elements : NULL;
  *encoded = dense ? oar_raw_array_of_tensor(&(oar_tensor){.type = type, .data = dense})
                   : oar_raw_array_of_one_hot(matrix, &type);
  return NULL;
}
