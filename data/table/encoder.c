#include "data/table/encoder.h"

#include <inttypes.h>
#include <math.h>

#include "base/suggest.h"
#include "data/table/category_index.h"
#include "data/table/cell.h"
#include "data/table/preprocessing.h"

// ---- Reading ------------------------------------------------------------------------------------

static bool is_missing(const oar_encoder *encoder, const oar_field *field, int64_t row) {
  if (field->numbers) return isnan(field->numbers[row]);
  const char *cell = oar_table_cell(encoder->table, row, field->column);
  return oar_hash_table_get(&field->missing_words, cell);
}

static bool can_fill(const oar_encoder *encoder, const oar_field *field) {
  return field->kind != OAR_FIELD_INDEX && oar_is_floating(encoder->dtype);
}

static oar_error *refuse_gap(const oar_encoder *encoder, const oar_field *field, int64_t row) {
  const char *cell = oar_table_cell(encoder->table, row, field->column);
  oar_phrase what =
      *cell ? oar_phrasef("\"%s\" marks a missing value", cell) : oar_phrasef("it is blank");
  bool fills = can_fill(encoder, field), drops = !encoder->settings->window;
  if (!fills && !drops) {
    return oar_table_cell_error(encoder->table, row, field->column, "%s; fill it in", what.text);
  }
  return oar_table_cell_error(encoder->table, row, field->column,
                              "%s; fill it in, or give the data of input \"%s\" %s%s%s", what.text,
                              encoder->settings->input, fills ? "`missing: FILL_MEAN`" : "",
                              fills && drops ? " or " : "", drops ? "`missing: DROP_ROW`" : "");
}

static oar_error *read_numbers(const oar_encoder *encoder, oar_field *field) {
  oar_table *table = encoder->table;
  field->numbers = OAR_NEW(&table->arena, double, (size_t)table->rows);
  if (!field->numbers) return oar_out_of_memory();
  return oar_table_numbers(table, field->column, encoder->settings->decimal_mark, field->numbers);
}

// A feature loses nothing by a category too many, so doubt makes one. A target's classes are what
// the user gets back, so doubt about them is for the user to settle.
static oar_error *read_words(const oar_encoder *encoder, oar_field *field) {
  oar_table *table = encoder->table;
  const oar_data_file *settings = encoder->settings;
  oar_categories *words = &field->words;
  bool are_classes = encoder->is_target || settings->class_count;
  OAR_TRY(oar_count_spellings(table, field->column, are_classes, words));
  for (size_t i = 0; i < settings->class_count; i++) {
    oar_spelling *listed = oar_hash_table_get(&words->by_text, settings->classes[i]);
    if (listed) listed->is_missing = false;
  }
  if (settings->class_count) return NULL;
  if (!are_classes) {
    bool wants_gaps_gone = settings->missing == OAR_MISSING_DROP_ROW;
    oar_keep_doubtful_words(words, wants_gaps_gone ? OAR_DOUBT_CODE : OAR_DOUBT_DISTINCT);
    return oar_group_spellings(table, false, words);
  }
  const oar_spelling *doubtful = oar_find_doubtful_word(words, OAR_DOUBT_CODE);
  if (doubtful) {
    return oar_table_cell_error(
        table, doubtful->first_row, field->column,
        "\"%s\" marks a missing value, but here it may be a class; list the "
        "classes, with or without it, as `class_name`",
        doubtful->text);
  }
  OAR_TRY(oar_group_spellings(table, true, words));
  return oar_check_classes_differ(table, field->column, words, "list the classes as `class_name`");
}

static oar_error *gather_missing_words(oar_arena *arena, oar_field *field) {
  const json_t *learnt = json_object_get(field->learnt, "missing_words");
  for (size_t i = 0; i < json_array_size(learnt); i++) {
    const char *word = json_string_value(json_array_get(learnt, i));
    if (word) oar_hash_table_put(arena, &field->missing_words, word, word);
  }
  OAR_EACH (s, field->words.spellings) {
    if ((*s)->is_missing) oar_hash_table_put(arena, &field->missing_words, (*s)->text, *s);
  }
  return arena->failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_encoder_read(oar_encoder *encoder, bool *is_dropped) {
  const oar_table *table = encoder->table;
  OAR_EACH (field, encoder->fields) {
    if (field->kind == OAR_FIELD_NUMBER) {
      OAR_TRY(read_numbers(encoder, field));
    } else {
      if (!field->learnt) OAR_TRY(read_words(encoder, field));
      OAR_TRY(gather_missing_words(&encoder->table->arena, field));
    }
    oar_missing policy = encoder->settings->missing;
    if (!policy) policy = oar_preprocessing_missing_policy(field->learnt);
    if (policy == OAR_MISSING_FILL_MEAN && can_fill(encoder, field)) continue;
    bool drops = policy == OAR_MISSING_DROP_ROW && !encoder->settings->window;
    for (int64_t row = 0; row < table->rows; row++) {
      if (!is_missing(encoder, field, row)) continue;
      bool is_excused = encoder->drops_blank_rows && oar_table_row_is_blank(table, row);
      if (!drops && !is_excused) return refuse_gap(encoder, field, row);
      is_dropped[row] = true;
    }
  }
  return NULL;
}

// ---- Encoding -----------------------------------------------------------------------------------

typedef struct {
  const oar_encoder *encoder;
  const bool *is_dropped;
  oar_tensor *encoded;
  const oar_field *field;
  int64_t offset;  // Where in a row the field starts.
} writer;

static int64_t place_of(const writer *w, int64_t row) {
  return row * w->encoded->type.shape[1] + w->offset;
}

static oar_error *store(const writer *w, int64_t row, int64_t index, double number) {
  oar_dtype dtype = w->encoded->type.dtype;
  int64_t at = place_of(w, row) + index;
  oar_store_float(dtype, w->encoded->data, at, number);
  bool fits = oar_is_floating(dtype) ? isfinite(oar_load_float(dtype, w->encoded->data, at))
                                     : oar_dtype_holds(dtype, number);
  if (fits) return NULL;
  return oar_table_cell_error(
      w->encoder->table, row, w->field->column, "input \"%s\" is %s, which cannot hold %s",
      w->encoder->settings->input, oar_dtype_name(dtype), oar_number(number).text);
}

static oar_error *store_long_integer(const writer *w, int64_t row, double number) {
  int64_t *integer = (int64_t *)w->encoded->data + place_of(w, row);
  return oar_table_integer(w->encoder->table, row, w->field->column, number, integer);
}

static oar_error *encode_numbers(const writer *w) {
  json_t *mean = json_object_get(w->field->learnt, "mean");
  json_t *std = json_object_get(w->field->learnt, "std");
  for (int64_t row = 0; row < w->encoder->table->rows; row++) {
    if (w->is_dropped[row]) continue;
    double number = w->field->numbers[row];
    if (isnan(number) && !mean) return refuse_gap(w->encoder, w->field, row);
    if (isnan(number)) number = json_number_value(mean);
    if (std) number = (number - json_number_value(mean)) / json_number_value(std);
    bool is_long = w->encoder->dtype == OAR_INT64 && fabs(number) >= OAR_EXACT_INTEGER_LIMIT;
    OAR_TRY(is_long ? store_long_integer(w, row, number) : store(w, row, 0, number));
  }
  return NULL;
}

static oar_error *refuse_class(const writer *w, const oar_category_index *d, int64_t row) {
  oar_suggestion suggestion = {.name = oar_table_cell(w->encoder->table, row, w->field->column)};
  OAR_EACH (name, d->names) oar_suggestion_consider(&suggestion, *name);
  return oar_table_cell_error(
      w->encoder->table, row, w->field->column, "\"%s\" is none of the %zu classes %s%s",
      suggestion.name, d->names.count,
      w->encoder->settings->class_count ? "that the model lists" : "in the training rows",
      oar_suggestion_phrase(&suggestion).text);
}

static oar_error *encode_names(const writer *w, oar_text *notes) {
  oar_table *table = w->encoder->table;
  oar_category_index d;
  OAR_TRY(oar_category_index_create(&table->arena, w->field->learnt, &d));
  int64_t unknown = 0, example = 0;
  for (int64_t row = 0; row < table->rows; row++) {
    const char *cell = oar_table_cell(table, row, w->field->column);
    if (w->is_dropped[row] || is_missing(w->encoder, w->field, row)) continue;
    int64_t index = oar_category_index_find(&d, cell);
    if (table->arena.failed) return oar_out_of_memory();
    if (w->field->kind == OAR_FIELD_INDEX) {
      OAR_TRY(index < 0 ? refuse_class(w, &d, row) : store(w, row, 0, (double)index));
    } else if (index >= 0) {
      OAR_TRY(store(w, row, index, 1));
    } else if (!unknown++) {
      example = row;
    }
  }
  if (!unknown) return NULL;
  oar_error *note = oar_table_cell_error(
      table, example, w->field->column,
      "training saw no \"%s\", so it counts as none of the categories (%" PRId64 " such cell%s)",
      oar_table_cell(table, example, w->field->column), unknown, unknown == 1 ? "" : "s");
  oar_text_printf(notes, "%s\n", oar_error_message(note));
  oar_error_free(note);
  return NULL;
}

static int64_t width_of(const oar_field *field) {
  if (field->kind != OAR_FIELD_ONE_HOT) return 1;
  return (int64_t)json_array_size(oar_preprocessing_category_names(field->learnt));
}

static oar_error *settle_width(const oar_encoder *encoder, int64_t input_width, int64_t *width) {
  bool has_one_hot = false;
  *width = 0;
  OAR_EACH (field, encoder->fields) {
    *width += width_of(field);
    has_one_hot |= field->kind == OAR_FIELD_ONE_HOT;
  }
  if (has_one_hot && *width < input_width) *width = input_width;
  if (input_width < 0 || *width == input_width) return NULL;
  const oar_table_column *columns = encoder->table->columns;
  const oar_field *first = encoder->fields.items, *last = first + encoder->fields.count - 1;
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: input \"%s\" takes %" PRId64 " numbers a row, but gets %" PRId64
                    " from %zu column%s, \"%s\" to \"%s\"",
                    encoder->table->path, encoder->settings->input, input_width, *width,
                    encoder->fields.count, first == last ? "" : "s", columns[first->column].name,
                    columns[last->column].name);
}

oar_error *oar_encoder_encode(const oar_encoder *encoder, const bool *is_dropped,
                              int64_t input_width, oar_text *notes, oar_tensor *encoded) {
  int64_t shape[] = {encoder->table->rows, 0};
  OAR_TRY(settle_width(encoder, input_width, &shape[1]));
  OAR_TRY(oar_type_of_feed(&(oar_feed){NULL, encoder->dtype, 2, shape}, &encoded->type));
  encoded->data = oar_arena_allocate(&encoder->table->arena, oar_byte_count(&encoded->type), 1);
  if (!encoded->data) return oar_out_of_memory();
  writer w = {.encoder = encoder, .is_dropped = is_dropped, .encoded = encoded};
  OAR_EACH (field, encoder->fields) {
    w.field = field;
    OAR_TRY(field->numbers ? encode_numbers(&w) : encode_names(&w, notes));
    w.offset += width_of(field);
  }
  return NULL;
}
