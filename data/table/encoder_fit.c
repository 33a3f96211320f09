// Fits an encoder's columns to the training rows, and writes their entries in the preprocessing
// state: categories for a column of words, and for numbers a mean and standard deviation by
// Welford's algorithm.
#include <math.h>

#include "data/table/category_index.h"
#include "data/table/cell.h"
#include "data/table/columns.h"
#include "data/table/encoder.h"
#include "data/table/numbers.h"
#include "data/table/preprocessing.h"

static oar_error *column_error(const oar_encoder *encoder, const oar_encoded_column *column,
                               const char *problem) {
  return oar_errorf(OAR_ERROR_DATA, "%s: column \"%s\" %s", encoder->table->path,
                    encoder->table->columns[column->index].name, problem);
}

static oar_error *append(json_t *list, const char *word) {
  return json_array_append_new(list, json_string(word)) == 0 ? NULL : oar_out_of_memory();
}

// ---- Categories ---------------------------------------------------------------------------------

// Finds the categories that occur in the training rows, both as a set and as a sorted list.
static oar_error *find_seen(const oar_encoder *encoder, const oar_encoded_column *column,
                            const oar_training_rows *training, oar_hash_table *seen,
                            oar_name_list *names) {
  oar_table *table = encoder->table;
  for (int64_t i = 0; i < training->count; i++) {
    const char *cell = oar_table_cell(table, training->rows[i], column->index);
    const oar_category_spelling *spelling = oar_hash_table_get(&column->categories.by_text, cell);
    if (!oar_hash_table_put(&table->arena, seen, spelling->canonical->text, spelling)) {
      return oar_out_of_memory();
    }
  }
  OAR_EACH (name, column->categories.names) {
    if (!oar_hash_table_get(seen, *name)) continue;
    if (!OAR_PUSH(&table->arena, *names, *name)) return oar_out_of_memory();
  }
  return NULL;
}

// Records each spelling that joined a category. A spelling of a category that training did not see
// is recorded as null if folding would otherwise take it for one that training did see.
static oar_error *record_spellings(const oar_encoder *encoder, const oar_encoded_column *column,
                                   const oar_hash_table *seen, json_t *spellings) {
  oar_category_index fitted;
  OAR_TRY(oar_category_index_create(&encoder->table->arena, column->entry, &fitted));
  OAR_EACH (item, column->categories.spellings) {
    const oar_category_spelling *spelling = *item;
    if (spelling->is_missing) continue;
    const char *category = spelling->canonical->text;
    if (!oar_hash_table_get(seen, category)) {
      if (oar_category_index_find(&fitted, spelling->text) < 0) continue;
      OAR_TRY(oar_preprocessing_set(spellings, spelling->text, json_null()));
    } else if (spelling->canonical != spelling) {
      OAR_TRY(oar_preprocessing_set(spellings, spelling->text, json_string(category)));
    }
  }
  return encoder->table->arena.failed ? oar_out_of_memory() : NULL;
}

// Records the column's own markers, after the standard ones that only a later table could have.
static oar_error *record_missing_words(const oar_encoded_column *column,
                                       const oar_name_list *names) {
  json_t *list = json_array();
  OAR_TRY(oar_preprocessing_set(column->entry, "missing_words", list));
  for (const char *const *word = oar_missing_words; *word; word++) {
    bool is_in_column = oar_hash_table_get(&column->categories.by_text, *word);
    if (!is_in_column && !oar_name_list_has(names, *word)) OAR_TRY(append(list, *word));
  }
  OAR_EACH (item, column->categories.spellings) {
    if ((*item)->is_missing) OAR_TRY(append(list, (*item)->text));
  }
  return NULL;
}

static oar_error *fit_categories(const oar_encoder *encoder, const oar_encoded_column *column,
                                 const oar_training_rows *training) {
  const oar_data_file *settings = encoder->settings;
  oar_name_list names = {0};
  oar_hash_table seen = {0};
  if (settings->class_count) {
    names.items = (const char **)settings->classes;
    names.count = settings->class_count;
  } else if (training) {
    OAR_TRY(find_seen(encoder, column, training, &seen, &names));
  } else {
    return column_error(encoder, column, "holds words, but the model was trained on numbers");
  }

  const char *key = column->encoding == OAR_ENCODING_ORDINAL ? "classes" : "categories";
  json_t *list = json_array();
  OAR_TRY(oar_preprocessing_set(column->entry, key, list));
  OAR_EACH (name, names) OAR_TRY(append(list, *name));

  json_t *spellings = json_object();
  OAR_TRY(oar_preprocessing_set(column->entry, "spellings", spellings));
  if (!settings->class_count) OAR_TRY(record_spellings(encoder, column, &seen, spellings));
  return record_missing_words(column, &names);
}

// ---- Numbers ------------------------------------------------------------------------------------

typedef struct {
  double count, mean;
  double squares;  // Sum of squared deviations from the mean.
} moments;

// Welford's algorithm avoids the cancellation in a plain sum of squares. Missing values are
// skipped.
static moments measure(const double *numbers, const oar_training_rows *training) {
  moments result = {0};
  for (int64_t i = 0; i < training->count; i++) {
    double number = numbers[training->rows[i]];
    if (isnan(number)) continue;
    double deviation = number - result.mean;
    result.count++;
    result.mean += deviation / result.count;
    result.squares += deviation * (number - result.mean);
  }
  return result;
}

static oar_error *fit_numbers(const oar_encoder *encoder, const oar_encoded_column *column,
                              const oar_training_rows *training) {
  if (!training) return NULL;
  const oar_data_file *settings = encoder->settings;
  char mark = oar_table_decimal_mark(encoder->table, column->index, settings->decimal_mark);
  if (mark) OAR_TRY(oar_preprocessing_set(column->entry, "decimal_mark", json_stringn(&mark, 1)));
  if (!settings->standardize && settings->missing != OAR_MISSING_FILL_MEAN) return NULL;

  moments found = measure(column->numbers, training);
  if (found.count == 0) return column_error(encoder, column, "has no numbers in the training rows");
  if (!isfinite(found.squares)) {
    return column_error(encoder, column, "has numbers too large to average");
  }
  OAR_TRY(oar_preprocessing_set(column->entry, "mean", json_real(found.mean)));
  if (!settings->standardize) return NULL;
  double std = sqrt(found.squares / found.count);
  bool varies = std > 0;  // A constant column is only centred.
  return oar_preprocessing_set(column->entry, "std", json_real(varies ? std : 1));
}

oar_error *oar_encoder_fit(oar_encoder *encoder, const oar_training_rows *training,
                           json_t *entries) {
  encoder->entries = entries;
  OAR_EACH (column, encoder->columns) {
    // Later tables are searched for this name, so check that no other column has it.
    const char *name = encoder->table->columns[column->index].name;
    size_t found;
    if (*name) OAR_TRY(oar_table_find(encoder->table, name, &found));

    column->entry = json_pack("{ss}", "name", name);
    if (json_array_append_new(entries, column->entry) != 0) return oar_out_of_memory();
    OAR_TRY(column->encoding == OAR_ENCODING_NUMBER ? fit_numbers(encoder, column, training)
                                                    : fit_categories(encoder, column, training));
    OAR_TRY(oar_preprocessing_set_missing_policy(column->entry, encoder->settings->missing));
  }
  return NULL;
}
