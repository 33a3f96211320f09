// Decides which of a table's columns an encoder reads, and with which encoding. Before fitting, the
// settings and the cells decide. After it, the columns are matched with the fitted entries.
#include <string.h>

#include "data/table/cell.h"
#include "data/table/columns.h"
#include "data/table/encoder.h"
#include "data/table/numbers.h"

// The columns that the user has named for an input.
typedef struct {
  oar_column_list columns;
  bool *is_selected, *is_categorical;  // Both have an item for each column of the table.
} column_selection;

// Categorical columns that `columns` lacks are placed after the others.
static oar_error *make_selection(oar_table *table, oar_column_list columns,
                                 oar_column_list categorical, column_selection *selection) {
  *selection = (column_selection){
      .columns = columns,
      .is_selected = OAR_NEW(&table->arena, bool, table->width),
      .is_categorical = OAR_NEW(&table->arena, bool, table->width),
  };
  if (table->arena.failed) return oar_out_of_memory();
  OAR_EACH (index, columns) selection->is_selected[*index] = true;
  OAR_EACH (index, categorical) {
    selection->is_categorical[*index] = true;
    if (selection->is_selected[*index]) continue;
    selection->is_selected[*index] = true;
    if (!OAR_PUSH(&table->arena, selection->columns, *index)) return oar_out_of_memory();
  }
  return NULL;
}

static oar_error *add_column(oar_encoder *encoder, oar_encoded_column column) {
  encoder->table->columns[column.index].is_taken = true;
  return OAR_PUSH(&encoder->table->arena, encoder->columns, column) ? NULL : oar_out_of_memory();
}

// ---- Columns that have been fitted --------------------------------------------------------------

static const char *trained_name(const oar_encoder *encoder, size_t position) {
  return json_string_value(json_object_get(json_array_get(encoder->entries, position), "name"));
}

static oar_error *check_entries(const oar_encoder *encoder) {
  size_t count = json_array_size(encoder->entries);
  bool is_valid = count > 0;
  for (size_t i = 0; is_valid && i < count; i++) is_valid = trained_name(encoder, i) != NULL;
  if (is_valid) return NULL;
  return oar_errorf(OAR_ERROR_DATA,
                    "the checkpoint's preprocessing state for input \"%s\" is damaged",
                    encoder->settings->input);
}

// Columns are matched with the entries by name if none are selected, or if the selected ones have
// the entries' names. Otherwise they are matched in order, as they also are if every name is a
// number, since a table with no header has only such names.
static bool matches_by_name(const oar_encoder *encoder, const column_selection *selection) {
  if (!selection->columns.count) return true;
  bool has_a_word = false;
  for (size_t i = 0; i < selection->columns.count; i++) {
    size_t index = 0;
    oar_error *error = oar_table_find(encoder->table, trained_name(encoder, i), &index);
    bool is_selected = !error && selection->is_selected[index];
    oar_error_free(error);
    if (!is_selected) return false;
    if (!oar_cell_is_number(trained_name(encoder, i))) has_a_word = true;
  }
  return has_a_word;
}

// Folding may lead two of training's columns, such as "x" and "X", to one column of this table,
// which is an error.
static oar_error *find_trained_column(oar_table *table, const char *name, size_t *index) {
  OAR_TRY(oar_table_find(table, name, index));
  oar_table_column *column = &table->columns[*index];
  if (column->trained_name && strcmp(column->trained_name, name) != 0) {
    return oar_errorf(OAR_ERROR_DATA, "%s: has one column \"%s\", but needs both \"%s\" and \"%s\"",
                      table->path, column->name, column->trained_name, name);
  }
  column->trained_name = name;
  return NULL;
}

static oar_column_encoding fitted_encoding(const json_t *entry) {
  if (json_object_get(entry, "classes")) return OAR_ENCODING_ORDINAL;
  if (json_object_get(entry, "categories")) return OAR_ENCODING_ONE_HOT;
  return OAR_ENCODING_NUMBER;
}

static oar_error *add_fitted_columns(oar_encoder *encoder, const column_selection *selection) {
  oar_table *table = encoder->table;
  OAR_TRY(check_entries(encoder));
  size_t count = json_array_size(encoder->entries);
  if (selection->columns.count && selection->columns.count != count) {
    return oar_errorf(OAR_ERROR_DATA, "%s: input \"%s\" was trained on %zu columns, not %zu",
                      table->path, encoder->settings->input, count, selection->columns.count);
  }
  bool by_name = matches_by_name(encoder, selection);
  if (table->arena.failed) return oar_out_of_memory();
  for (size_t i = 0; i < count; i++) {
    json_t *entry = json_array_get(encoder->entries, i);
    oar_encoded_column column = {.encoding = fitted_encoding(entry), .entry = entry};
    if (by_name) {
      OAR_TRY(find_trained_column(table, trained_name(encoder, i), &column.index));
    } else {
      column.index = selection->columns.items[i];
    }
    const char *mark = json_string_value(json_object_get(entry, "decimal_mark"));
    if (mark) table->columns[column.index].trained_mark = *mark;
    OAR_TRY(add_column(encoder, column));
  }
  return NULL;
}

// ---- Selecting ----------------------------------------------------------------------------------

static oar_column_encoding choose_encoding(const oar_encoder *encoder, size_t index,
                                           bool is_categorical) {
  if (encoder->settings->class_count) return OAR_ENCODING_ORDINAL;
  if (oar_is_floating(encoder->dtype)) {
    return is_categorical ? OAR_ENCODING_ONE_HOT : OAR_ENCODING_NUMBER;
  }
  bool is_words = is_categorical || oar_table_holds_words(encoder->table, index);
  return is_words ? OAR_ENCODING_ORDINAL : OAR_ENCODING_NUMBER;
}

static oar_error *add_columns(oar_encoder *encoder, oar_column_list columns,
                              oar_column_list categorical) {
  column_selection selection;
  OAR_TRY(make_selection(encoder->table, columns, categorical, &selection));
  if (encoder->entries) return add_fitted_columns(encoder, &selection);
  OAR_EACH (index, selection.columns) {
    oar_encoded_column column = {
        .index = *index,
        .encoding = choose_encoding(encoder, *index, selection.is_categorical[*index]),
    };
    OAR_TRY(add_column(encoder, column));
  }
  return NULL;
}

oar_error *oar_encoder_select_columns(oar_encoder *encoder, const char *selector) {
  oar_table *table = encoder->table;
  const oar_data_file *settings = encoder->settings;
  oar_column_list columns = {0}, categorical = {0};
  if (selector) {
    OAR_TRY(oar_table_select(table, selector, &columns));
  } else {
    OAR_TRY(oar_table_select_each(table, settings->columns, settings->column_count, &columns));
  }
  OAR_TRY(oar_table_select_each(table, settings->categorical, settings->categorical_count,
                                &categorical));
  return add_columns(encoder, columns, categorical);
}

oar_error *oar_encoder_select_remaining(oar_encoder *encoder) {
  if (encoder->columns.count) return NULL;
  oar_table *table = encoder->table;
  oar_column_list remaining = {0};
  OAR_TRY(encoder->settings->window ? oar_table_select(table, "..", &remaining)
                                    : oar_table_select_remaining(table, &remaining));
  if (remaining.count) return add_columns(encoder, remaining, (oar_column_list){0});
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: no column is left for input \"%s\"; choose some, as in %s:NAME,NAME",
                    table->path, encoder->settings->input, table->path);
}
