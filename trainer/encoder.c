#include "trainer/encoder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/suggest.h"
#include "trainer/cell.h"

static const char *const name_keys[] = {
    [OAR_FIELD_NUMBER] = "", [OAR_FIELD_ONE_HOT] = "categories", [OAR_FIELD_INDEX] = "classes"};

static oar_error *damaged(const oar_encoder *encoder) {
  return oar_errorf(OAR_ERROR_DATA, "what the checkpoint has learnt for input \"%s\" is damaged",
                    encoder->settings->input);
}

// ---- Choosing -----------------------------------------------------------------------------------

static oar_error *add_field(oar_encoder *encoder, size_t column, oar_field_kind kind) {
  encoder->sheet->columns[column].is_taken = true;
  bool added = OAR_PUSH(&encoder->sheet->arena, encoder->fields, (oar_field){column, kind});
  return added ? NULL : oar_out_of_memory();
}

typedef struct {
  oar_column_list columns;
  bool *is_chosen, *is_categorical;  // For each of the sheet's.
} choice;

static oar_error *make_choice(oar_sheet *sheet, oar_column_list columns,
                              oar_column_list categorical, choice *c) {
  *c = (choice){columns, OAR_NEW(&sheet->arena, bool, sheet->width),
                OAR_NEW(&sheet->arena, bool, sheet->width)};
  if (sheet->arena.failed) return oar_out_of_memory();
  OAR_EACH (column, columns) c->is_chosen[*column] = true;
  OAR_EACH (column, categorical) {
    if (!c->is_chosen[*column] && !OAR_PUSH(&sheet->arena, c->columns, *column)) {
      return oar_out_of_memory();
    }
    c->is_chosen[*column] = c->is_categorical[*column] = true;
  }
  return NULL;
}

// Chosen columns stand in for the learnt ones in order, unless they have the same names.
static oar_error *find_learnt(oar_sheet *sheet, const choice *c, size_t index, const char *name,
                              size_t *column) {
  oar_error *error = oar_sheet_find(sheet, name, column);
  if (!c->columns.count) return error;
  if (error || !c->is_chosen[*column] || oar_cell_is_number(name)) {
    *column = c->columns.items[index];
  }
  oar_error_free(error);
  return NULL;
}

static oar_error *add_learnt_fields(oar_encoder *encoder, const choice *c) {
  size_t count = json_array_size(encoder->learnt);
  if (!count) return damaged(encoder);
  if (c->columns.count && c->columns.count != count) {
    return oar_errorf(OAR_ERROR_DATA, "%s: input \"%s\" was trained on %zu columns, not %zu",
                      encoder->sheet->path, encoder->settings->input, count, c->columns.count);
  }
  for (size_t i = 0; i < count; i++) {
    json_t *learnt = json_array_get(encoder->learnt, i);
    const char *name = json_string_value(json_object_get(learnt, "name"));
    if (!name) return damaged(encoder);
    size_t column = 0;
    OAR_TRY(find_learnt(encoder->sheet, c, i, name, &column));
    oar_field_kind kind = OAR_FIELD_INDEX;
    while (kind != OAR_FIELD_NUMBER && !json_object_get(learnt, name_keys[kind])) kind--;
    OAR_TRY(add_field(encoder, column, kind));
  }
  return NULL;
}

static oar_field_kind kind_of(const oar_encoder *encoder, const choice *c, size_t column) {
  if (encoder->settings->class_count) return OAR_FIELD_INDEX;
  if (oar_is_floating(encoder->dtype)) {
    return c->is_categorical[column] ? OAR_FIELD_ONE_HOT : OAR_FIELD_NUMBER;
  }
  bool is_words = c->is_categorical[column] || oar_sheet_holds_words(encoder->sheet, column);
  return is_words ? OAR_FIELD_INDEX : OAR_FIELD_NUMBER;
}

static oar_error *add_fields(oar_encoder *encoder, oar_column_list columns,
                             oar_column_list categorical) {
  choice c;
  OAR_TRY(make_choice(encoder->sheet, columns, categorical, &c));
  if (encoder->learnt) return add_learnt_fields(encoder, &c);
  OAR_EACH (column, c.columns) OAR_TRY(add_field(encoder, *column, kind_of(encoder, &c, *column)));
  return NULL;
}

oar_error *oar_encoder_choose(oar_encoder *encoder, const char *part) {
  oar_sheet *sheet = encoder->sheet;
  const oar_data_file *settings = encoder->settings;
  oar_column_list columns = {0}, categorical = {0};
  OAR_TRY(part ? oar_sheet_choose(sheet, part, &columns)
               : oar_sheet_choose_all(sheet, settings->columns, settings->column_count, &columns));
  OAR_TRY(oar_sheet_choose_all(sheet, settings->categorical, settings->categorical_count,
                               &categorical));
  return add_fields(encoder, columns, categorical);
}

oar_error *oar_encoder_choose_rest(oar_encoder *encoder) {
  if (encoder->fields.count) return NULL;
  oar_column_list rest = {0};
  OAR_TRY(oar_sheet_choose_rest(encoder->sheet, &rest));
  if (rest.count) return add_fields(encoder, rest, (oar_column_list){0});
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: no column is left for input \"%s\"; choose some, as in %s:NAME,NAME",
                    encoder->sheet->path, encoder->settings->input, encoder->sheet->path);
}

// ---- Reading ------------------------------------------------------------------------------------

static bool is_missing(const oar_encoder *encoder, const oar_field *field, int64_t row) {
  if (field->numbers) return isnan(field->numbers[row]);
  const char *cell = oar_sheet_cell(encoder->sheet, row, field->column);
  if (!oar_cell_is_missing_word(cell)) return false;
  for (size_t i = 0; i < encoder->settings->class_count; i++) {
    if (strcmp(encoder->settings->classes[i], cell) == 0) return false;
  }
  return true;
}

static oar_error *refuse_gap(const oar_encoder *encoder, const oar_field *field, int64_t row) {
  const char *cell = oar_sheet_cell(encoder->sheet, row, field->column);
  return oar_sheet_fault(
      encoder->sheet, row, field->column, "%s; fill it in, or give the data of input \"%s\" %s",
      *cell ? oar_phrasef("\"%s\" marks a missing value", cell).text : "it is blank",
      encoder->settings->input,
      field->kind == OAR_FIELD_INDEX || !oar_is_floating(encoder->dtype)
          ? "`missing: DROP_ROW`"
          : "`missing: FILL_MEAN` or `missing: DROP_ROW`");
}

oar_error *oar_encoder_read(oar_encoder *encoder, bool *is_dropped) {
  oar_sheet *sheet = encoder->sheet;
  oar_missing policy = encoder->settings->missing;
  OAR_EACH (field, encoder->fields) {
    if (field->kind == OAR_FIELD_NUMBER) {
      field->numbers = OAR_NEW(&sheet->arena, double, (size_t)sheet->rows);
      if (!field->numbers) return oar_out_of_memory();
      OAR_TRY(
          oar_sheet_numbers(sheet, field->column, encoder->settings->decimal_mark, field->numbers));
    }
    bool can_fill = field->kind != OAR_FIELD_INDEX && oar_is_floating(encoder->dtype);
    if (policy == OAR_MISSING_FILL_MEAN && can_fill) continue;
    for (int64_t row = 0; row < sheet->rows; row++) {
      if (!is_missing(encoder, field, row)) continue;
      if (policy != OAR_MISSING_DROP_ROW) return refuse_gap(encoder, field, row);
      is_dropped[row] = true;
    }
  }
  return NULL;
}

// ---- Learning -----------------------------------------------------------------------------------

static oar_error *set(json_t *object, const char *key, json_t *value) {
  return json_object_set_new(object, key, value) == 0 ? NULL : oar_out_of_memory();
}

static oar_error *refuse_column(const oar_encoder *encoder, const oar_field *field,
                                const char *reason) {
  return oar_errorf(OAR_ERROR_DATA, "%s: column \"%s\" %s", encoder->sheet->path,
                    encoder->sheet->columns[field->column].name, reason);
}

static oar_error *learn_names(const oar_encoder *encoder, const oar_field *field,
                              const oar_selection *rows, json_t *learnt) {
  const oar_data_file *settings = encoder->settings;
  oar_name_list names = {(const char **)settings->classes, settings->class_count};
  if (!names.count && !rows) {
    return refuse_column(encoder, field, "holds words, but the model was trained on numbers");
  }
  if (!names.count) {
    oar_categories found;
    OAR_TRY(oar_find_categories(encoder->sheet, field->column, rows, &found));
    names = found.names;
  }
  json_t *list = json_array();
  OAR_TRY(set(learnt, name_keys[field->kind], list));
  OAR_EACH (name, names) {
    if (json_array_append_new(list, json_string(*name)) != 0) return oar_out_of_memory();
  }
  return NULL;
}

static oar_error *learn_scale(const oar_encoder *encoder, const oar_field *field,
                              const oar_selection *rows, json_t *learnt) {
  const oar_data_file *settings = encoder->settings;
  if (!rows || (!settings->standardize && settings->missing != OAR_MISSING_FILL_MEAN)) return NULL;
  double count = 0, mean = 0, squares = 0;  // By Welford's method, which does not cancel.
  for (int64_t i = 0; i < rows->count; i++) {
    double number = field->numbers[oar_selection_row(rows, i)], before = mean;
    if (isnan(number)) continue;
    mean += (number - before) / ++count;
    squares += (number - before) * (number - mean);
  }
  if (count == 0) return refuse_column(encoder, field, "has no numbers in the training rows");
  if (!isfinite(squares)) return refuse_column(encoder, field, "has numbers too large to average");
  OAR_TRY(set(learnt, "mean", json_real(mean)));
  if (!settings->standardize) return NULL;
  double std = sqrt(squares / count);
  return set(learnt, "std", json_real(std > 0 ? std : 1));
}

oar_error *oar_encoder_learn(const oar_encoder *encoder, const oar_selection *rows,
                             json_t **learnt) {
  *learnt = json_array();
  OAR_EACH (field, encoder->fields) {
    // Later tables are searched for this name, so it must be this column's alone.
    const char *name = encoder->sheet->columns[field->column].name;
    size_t found;
    if (*name) OAR_TRY(oar_sheet_find(encoder->sheet, name, &found));
    json_t *entry = json_pack("{ss}", "name", name);
    if (json_array_append_new(*learnt, entry) != 0) return oar_out_of_memory();
    OAR_TRY(field->numbers ? learn_scale(encoder, field, rows, entry)
                           : learn_names(encoder, field, rows, entry));
  }
  return NULL;
}

// ---- Encoding -----------------------------------------------------------------------------------

typedef struct {
  const oar_encoder *encoder;
  const bool *is_dropped;
  oar_tensor *encoded;
  const oar_field *field;
  json_t *learnt;  // Of the field.
  int64_t offset;  // Where in a row the field starts.
} writer;

static oar_error *store(const writer *w, int64_t row, int64_t index, double number) {
  oar_dtype dtype = w->encoded->type.dtype;
  int64_t at = row * w->encoded->type.shape[1] + w->offset + index;
  oar_store_float(dtype, w->encoded->data, at, number);
  // From 2^53 on, a whole number may have been rounded as it was read.
  bool fits = oar_is_floating(dtype) ? isfinite(oar_load_float(dtype, w->encoded->data, at))
                                     : oar_dtype_holds(dtype, number) && fabs(number) < 0x1p53;
  if (fits) return NULL;
  return oar_sheet_fault(w->encoder->sheet, row, w->field->column,
                         "input \"%s\" is %s, which cannot hold %s", w->encoder->settings->input,
                         oar_dtype_name(dtype), oar_number(number).text);
}

static oar_error *encode_numbers(const writer *w) {
  json_t *mean = json_object_get(w->learnt, "mean"), *std = json_object_get(w->learnt, "std");
  for (int64_t row = 0; row < w->encoder->sheet->rows; row++) {
    if (w->is_dropped[row]) continue;
    double number = w->field->numbers[row];
    if (isnan(number) && !mean) return refuse_gap(w->encoder, w->field, row);
    if (isnan(number)) number = json_number_value(mean);
    if (std) number = (number - json_number_value(mean)) / json_number_value(std);
    OAR_TRY(store(w, row, 0, number));
  }
  return NULL;
}

// Finds names as they stand or, failing that, folded.
typedef struct {
  oar_arena *arena;
  oar_name_list names;
  oar_table exact, folded;  // To the name's place in `names`, or to `none`.
} dictionary;

static const char *const none;

static oar_error *fill_dictionary(const writer *w, dictionary *d) {
  json_t *list = json_object_get(w->learnt, name_keys[w->field->kind]);
  for (size_t i = 0; i < json_array_size(list); i++) {
    const char *name = json_string_value(json_array_get(list, i));
    if (!name) return damaged(w->encoder);
    if (!OAR_PUSH(d->arena, d->names, name)) return oar_out_of_memory();
  }
  OAR_EACH (name, d->names) {
    const char *folded = oar_cell_folded(d->arena, *name);
    if (!folded) break;
    oar_table_put(d->arena, &d->exact, *name, name);
    oar_table_put(d->arena, &d->folded, folded, oar_table_get(&d->folded, folded) ? &none : name);
  }
  return d->arena->failed ? oar_out_of_memory() : NULL;
}

// -1 if it is not there.
static int64_t look_up(dictionary *d, const char *cell) {
  const char *const *found = oar_table_get(&d->exact, cell);
  if (!found) {
    const char *folded = oar_cell_folded(d->arena, cell);
    found = folded ? oar_table_get(&d->folded, folded) : NULL;
    oar_table_put(d->arena, &d->exact, cell, found ? found : &none);
  }
  return found && found != &none ? found - d->names.items : -1;
}

static oar_error *refuse_class(const writer *w, const dictionary *d, int64_t row) {
  oar_suggestion suggestion = {.name = oar_sheet_cell(w->encoder->sheet, row, w->field->column)};
  OAR_EACH (name, d->names) oar_suggestion_consider(&suggestion, *name);
  return oar_sheet_fault(
      w->encoder->sheet, row, w->field->column, "\"%s\" is none of the %zu classes %s%s",
      suggestion.name, d->names.count,
      w->encoder->settings->class_count ? "that the model lists" : "in the training rows",
      oar_suggestion_phrase(&suggestion).text);
}

static oar_error *encode_names(const writer *w, oar_text *notes) {
  oar_sheet *sheet = w->encoder->sheet;
  dictionary d = {&sheet->arena};
  OAR_TRY(fill_dictionary(w, &d));
  int64_t unknown = 0, example = 0;
  for (int64_t row = 0; row < sheet->rows; row++) {
    const char *cell = oar_sheet_cell(sheet, row, w->field->column);
    if (w->is_dropped[row] || is_missing(w->encoder, w->field, row)) continue;
    int64_t index = look_up(&d, cell);
    if (sheet->arena.failed) return oar_out_of_memory();
    if (w->field->kind == OAR_FIELD_INDEX) {
      OAR_TRY(index < 0 ? refuse_class(w, &d, row) : store(w, row, 0, (double)index));
    } else if (index >= 0) {
      OAR_TRY(store(w, row, index, 1));
    } else if (!unknown++) {
      example = row;
    }
  }
  if (!unknown) return NULL;
  oar_error *note = oar_sheet_fault(
      sheet, example, w->field->column,
      "training saw no \"%s\", so it counts as none of the categories (%" PRId64 " such cell%s)",
      oar_sheet_cell(sheet, example, w->field->column), unknown, unknown == 1 ? "" : "s");
  oar_text_printf(notes, "%s\n", oar_error_message(note));
  oar_error_free(note);
  return NULL;
}

static int64_t width_of(const oar_field *field, const json_t *learnt) {
  if (field->kind != OAR_FIELD_ONE_HOT) return 1;
  return (int64_t)json_array_size(json_object_get(learnt, name_keys[field->kind]));
}

static oar_error *settle_width(const oar_encoder *encoder, int64_t input_width, int64_t *width) {
  bool has_one_hot = false;
  *width = 0;
  for (size_t i = 0; i < encoder->fields.count; i++) {
    *width += width_of(&encoder->fields.items[i], json_array_get(encoder->learnt, i));
    has_one_hot |= encoder->fields.items[i].kind == OAR_FIELD_ONE_HOT;
  }
  if (has_one_hot && *width < input_width) *width = input_width;
  if (input_width < 0 || *width == input_width) return NULL;
  const oar_sheet_column *columns = encoder->sheet->columns;
  const oar_field *first = encoder->fields.items, *last = first + encoder->fields.count - 1;
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: input \"%s\" takes %" PRId64 " numbers a row, but gets %" PRId64
                    " from %zu column%s, \"%s\" to \"%s\"",
                    encoder->sheet->path, encoder->settings->input, input_width, *width,
                    encoder->fields.count, first == last ? "" : "s", columns[first->column].name,
                    columns[last->column].name);
}

oar_error *oar_encoder_encode(const oar_encoder *encoder, const bool *is_dropped,
                              int64_t input_width, oar_text *notes, oar_tensor *encoded) {
  int64_t shape[] = {encoder->sheet->rows, 0};
  OAR_TRY(settle_width(encoder, input_width, &shape[1]));
  OAR_TRY(oar_type_of_feed(&(oar_feed){NULL, encoder->dtype, 2, shape}, &encoded->type));
  encoded->data = oar_arena_allocate(&encoder->sheet->arena, oar_byte_count(&encoded->type), 1);
  if (!encoded->data) return oar_out_of_memory();
  writer w = {encoder, is_dropped, encoded};
  for (size_t i = 0; i < encoder->fields.count; i++) {
    w.field = &encoder->fields.items[i];
    w.learnt = json_array_get(encoder->learnt, i);
    OAR_TRY(w.field->numbers ? encode_numbers(&w) : encode_names(&w, notes));
    w.offset += width_of(w.field, w.learnt);
  }
  return NULL;
}
