// What the training rows teach about each column.
#include <math.h>

#include "data/table/category_index.h"
#include "data/table/cell.h"
#include "data/table/encoder.h"
#include "data/table/preprocessing.h"

static oar_error *refuse_column(const oar_encoder *encoder, const oar_field *field,
                                const char *reason) {
  return oar_errorf(OAR_ERROR_DATA, "%s: column \"%s\" %s", encoder->table->path,
                    encoder->table->columns[field->column].name, reason);
}

static oar_error *append(json_t *list, const char *word) {
  return json_array_append_new(list, json_string(word)) == 0 ? NULL : oar_out_of_memory();
}

// ---- Words --------------------------------------------------------------------------------------

// The column's categories that `rows` hold, as a set and in order.
static oar_error *find_seen(const oar_encoder *encoder, const oar_field *field,
                            const oar_subset *rows, oar_hash_table *seen, oar_name_list *names) {
  oar_table *table = encoder->table;
  for (int64_t i = 0; i < rows->count; i++) {
    const char *cell = oar_table_cell(table, oar_subset_row(rows, i), field->column);
    const oar_spelling *s = oar_hash_table_get(&field->words.by_text, cell);
    if (!oar_hash_table_put(&table->arena, seen, s->usual->text, s)) return oar_out_of_memory();
  }
  OAR_EACH (name, field->words.names) {
    if (!oar_hash_table_get(seen, *name)) continue;
    if (!OAR_PUSH(&table->arena, *names, *name)) return oar_out_of_memory();
  }
  return NULL;
}

// Those that joined another are kept, and so are those of other categories that would fold to one.
static oar_error *learn_spellings(const oar_encoder *encoder, const oar_field *field,
                                  const oar_hash_table *seen, json_t *spellings) {
  oar_category_index dictionary;
  OAR_TRY(oar_category_index_create(&encoder->table->arena, field->learnt, &dictionary));
  OAR_EACH (item, field->words.spellings) {
    const oar_spelling *s = *item;
    if (s->is_missing) continue;
    if (!oar_hash_table_get(seen, s->usual->text)) {
      if (oar_category_index_find(&dictionary, s->text) < 0) continue;
      OAR_TRY(oar_preprocessing_set(spellings, s->text, json_null()));
    } else if (s->usual != s) {
      OAR_TRY(oar_preprocessing_set(spellings, s->text, json_string(s->usual->text)));
    }
  }
  return encoder->table->arena.failed ? oar_out_of_memory() : NULL;
}

static oar_error *learn_missing_words(const oar_field *field, const oar_name_list *names) {
  json_t *list = json_array();
  OAR_TRY(oar_preprocessing_set(field->learnt, "missing_words", list));
  for (const char *const *word = oar_missing_words; *word; word++) {
    bool is_in_column = oar_hash_table_get(&field->words.by_text, *word);
    if (!is_in_column && !oar_name_list_has(names, *word)) OAR_TRY(append(list, *word));
  }
  OAR_EACH (s, field->words.spellings) {
    if ((*s)->is_missing) OAR_TRY(append(list, (*s)->text));
  }
  return NULL;
}

static oar_error *learn_words(const oar_encoder *encoder, const oar_field *field,
                              const oar_subset *rows) {
  const oar_data_file *settings = encoder->settings;
  oar_name_list names = {.items = (const char **)settings->classes, .count = settings->class_count};
  if (!names.count && !rows) {
    return refuse_column(encoder, field, "holds words, but the model was trained on numbers");
  }
  oar_hash_table seen = {0};
  if (!names.count) {
    names = (oar_name_list){0};
    OAR_TRY(find_seen(encoder, field, rows, &seen, &names));
  }
  json_t *list = json_array();
  OAR_TRY(oar_preprocessing_set(field->learnt,
                                field->kind == OAR_FIELD_INDEX ? "classes" : "categories", list));
  OAR_EACH (name, names) OAR_TRY(append(list, *name));
  json_t *spellings = json_object();
  OAR_TRY(oar_preprocessing_set(field->learnt, "spellings", spellings));
  if (!settings->class_count) OAR_TRY(learn_spellings(encoder, field, &seen, spellings));
  return learn_missing_words(field, &names);
}

// ---- Numbers ------------------------------------------------------------------------------------

static oar_error *learn_numbers(const oar_encoder *encoder, const oar_field *field,
                                const oar_subset *rows) {
  if (!rows) return NULL;
  const oar_data_file *settings = encoder->settings;
  char mark = oar_table_decimal_mark(encoder->table, field->column, settings->decimal_mark);
  if (mark) OAR_TRY(oar_preprocessing_set(field->learnt, "decimal_mark", json_stringn(&mark, 1)));
  if (!settings->standardize && settings->missing != OAR_MISSING_FILL_MEAN) return NULL;
  double count = 0, mean = 0, squares = 0;  // By Welford's method, which does not cancel.
  for (int64_t i = 0; i < rows->count; i++) {
    double number = field->numbers[oar_subset_row(rows, i)], before = mean;
    if (isnan(number)) continue;
    mean += (number - before) / ++count;
    squares += (number - before) * (number - mean);
  }
  if (count == 0) return refuse_column(encoder, field, "has no numbers in the training rows");
  if (!isfinite(squares)) return refuse_column(encoder, field, "has numbers too large to average");
  OAR_TRY(oar_preprocessing_set(field->learnt, "mean", json_real(mean)));
  if (!settings->standardize) return NULL;
  double std = sqrt(squares / count);
  return oar_preprocessing_set(field->learnt, "std", json_real(std > 0 ? std : 1));
}

oar_error *oar_encoder_fit(oar_encoder *encoder, const oar_subset *rows, json_t *learnt) {
  encoder->learnt = learnt;
  OAR_EACH (field, encoder->fields) {
    // Later tables are searched for this name, so it must be this column's alone.
    const char *name = encoder->table->columns[field->column].name;
    size_t found;
    if (*name) OAR_TRY(oar_table_find(encoder->table, name, &found));
    field->learnt = json_pack("{ss}", "name", name);
    if (json_array_append_new(learnt, field->learnt) != 0) return oar_out_of_memory();
    OAR_TRY(field->numbers ? learn_numbers(encoder, field, rows)
                           : learn_words(encoder, field, rows));
    OAR_TRY(oar_preprocessing_set_missing_policy(field->learnt, encoder->settings->missing));
  }
  return NULL;
}
