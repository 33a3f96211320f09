// Which of a table's columns an input takes, and as what.
#include "data/table/cell.h"
#include "data/table/encoder.h"

static oar_error *damaged(const oar_encoder *encoder) {
  return oar_errorf(OAR_ERROR_DATA, "what the checkpoint has learnt for input \"%s\" is damaged",
                    encoder->settings->input);
}

static oar_error *add_field(oar_encoder *encoder, oar_field field) {
  encoder->table->columns[field.column].is_taken = true;
  return OAR_PUSH(&encoder->table->arena, encoder->fields, field) ? NULL : oar_out_of_memory();
}

typedef struct {
  oar_column_list columns;
  bool *is_chosen, *is_categorical;  // For each of the table's.
} choice;

static oar_error *make_choice(oar_table *table, oar_column_list columns,
                              oar_column_list categorical, choice *c) {
  *c = (choice){columns, OAR_NEW(&table->arena, bool, table->width),
                OAR_NEW(&table->arena, bool, table->width)};
  if (table->arena.failed) return oar_out_of_memory();
  OAR_EACH (column, columns) c->is_chosen[*column] = true;
  OAR_EACH (column, categorical) {
    if (!c->is_chosen[*column] && !OAR_PUSH(&table->arena, c->columns, *column)) {
      return oar_out_of_memory();
    }
    c->is_chosen[*column] = c->is_categorical[*column] = true;
  }
  return NULL;
}

static const char *learnt_name(const oar_encoder *encoder, size_t index) {
  return json_string_value(json_object_get(json_array_get(encoder->learnt, index), "name"));
}

// Chosen columns stand in for the learnt ones in order, unless they have the same names.
static bool goes_by_name(const oar_encoder *encoder, const choice *c) {
  bool has_a_word = false;
  for (size_t i = 0; i < c->columns.count; i++) {
    size_t column = 0;
    oar_error *error = oar_table_find(encoder->table, learnt_name(encoder, i), &column);
    bool is_chosen = !error && c->is_chosen[column];
    oar_error_free(error);
    if (!is_chosen) return false;
    has_a_word |= !oar_cell_is_number(learnt_name(encoder, i));
  }
  return has_a_word || !c->columns.count;
}

// A folded name may lead two of training's columns, such as "x" and "X", to one of this table's.
static oar_error *find_learnt(oar_table *table, const char *name, size_t *index) {
  OAR_TRY(oar_table_find(table, name, index));
  oar_table_column *column = &table->columns[*index];
  if (column->learnt_name && strcmp(column->learnt_name, name) != 0) {
    return oar_errorf(OAR_ERROR_DATA, "%s: has one column \"%s\", but needs both \"%s\" and \"%s\"",
                      table->path, column->name, column->learnt_name, name);
  }
  column->learnt_name = name;
  return NULL;
}

static oar_error *add_learnt_fields(oar_encoder *encoder, const choice *c) {
  oar_table *table = encoder->table;
  size_t count = json_array_size(encoder->learnt);
  if (!count) return damaged(encoder);
  for (size_t i = 0; i < count; i++) {
    if (!learnt_name(encoder, i)) return damaged(encoder);
  }
  if (c->columns.count && c->columns.count != count) {
    return oar_errorf(OAR_ERROR_DATA, "%s: input \"%s\" was trained on %zu columns, not %zu",
                      table->path, encoder->settings->input, count, c->columns.count);
  }
  bool by_name = goes_by_name(encoder, c);
  if (table->arena.failed) return oar_out_of_memory();
  for (size_t i = 0; i < count; i++) {
    oar_field field = {.kind = OAR_FIELD_NUMBER, .learnt = json_array_get(encoder->learnt, i)};
    if (by_name) {
      OAR_TRY(find_learnt(table, learnt_name(encoder, i), &field.column));
    } else {
      field.column = c->columns.items[i];
    }
    if (json_object_get(field.learnt, "categories")) field.kind = OAR_FIELD_ONE_HOT;
    if (json_object_get(field.learnt, "classes")) field.kind = OAR_FIELD_INDEX;
    const char *mark = json_string_value(json_object_get(field.learnt, "decimal_mark"));
    if (mark) table->columns[field.column].learnt_mark = *mark;
    OAR_TRY(add_field(encoder, field));
  }
  return NULL;
}

static oar_field_kind kind_of(const oar_encoder *encoder, const choice *c, size_t column) {
  if (encoder->settings->class_count) return OAR_FIELD_INDEX;
  if (oar_is_floating(encoder->dtype)) {
    return c->is_categorical[column] ? OAR_FIELD_ONE_HOT : OAR_FIELD_NUMBER;
  }
  bool is_words = c->is_categorical[column] || oar_table_holds_words(encoder->table, column);
  return is_words ? OAR_FIELD_INDEX : OAR_FIELD_NUMBER;
}

static oar_error *add_fields(oar_encoder *encoder, oar_column_list columns,
                             oar_column_list categorical) {
  choice c;
  OAR_TRY(make_choice(encoder->table, columns, categorical, &c));
  if (encoder->learnt) return add_learnt_fields(encoder, &c);
  OAR_EACH (column, c.columns) {
    oar_field field = {.column = *column, .kind = kind_of(encoder, &c, *column)};
    OAR_TRY(add_field(encoder, field));
  }
  return NULL;
}

oar_error *oar_encoder_select_columns(oar_encoder *encoder, const char *part) {
  oar_table *table = encoder->table;
  const oar_data_file *settings = encoder->settings;
  oar_column_list columns = {0}, categorical = {0};
  OAR_TRY(part ? oar_table_select(table, part, &columns)
               : oar_table_select_each(table, settings->columns, settings->column_count, &columns));
  OAR_TRY(oar_table_select_each(table, settings->categorical, settings->categorical_count,
                                &categorical));
  return add_fields(encoder, columns, categorical);
}

oar_error *oar_encoder_select_remaining(oar_encoder *encoder) {
  if (encoder->fields.count) return NULL;
  oar_column_list rest = {0};
  OAR_TRY(encoder->settings->window ? oar_table_select(encoder->table, "..", &rest)
                                    : oar_table_select_remaining(encoder->table, &rest));
  if (rest.count) return add_fields(encoder, rest, (oar_column_list){0});
  return oar_errorf(OAR_ERROR_DATA,
                    "%s: no column is left for input \"%s\"; choose some, as in %s:NAME,NAME",
                    encoder->table->path, encoder->settings->input, encoder->table->path);
}
