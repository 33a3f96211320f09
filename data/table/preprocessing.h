// The preprocessing state: all that was fitted to the training data, like the attributes of
// scikit-learn's fitted transformers. Checkpoints keep it as JSON, and evaluation, prediction, a
// resumed run and an export all apply it. docs/data.md describes every key.
//
//   "vocabulary"  the characters of a text
//   "targets"     for each output, the input that it predicts, or null
//   "tables"      for each input that is read from a table, a list with an entry for each column:
//     {"name": "mass", "decimal_mark": ".", "mean": 4201.7, "std": 800.8, "missing": "FILL_MEAN"}
//     {"name": "sex", "categories": ["female", "male"], "spellings": {"Male": "male"},
//      "missing_words": ["", "NA"]}
//
// A column with "categories" is encoded one-hot, and one with "classes" as an index.
#ifndef OARLOCK_DATA_TABLE_PREPROCESSING_H_
#define OARLOCK_DATA_TABLE_PREPROCESSING_H_

#include <jansson.h>

#include "base/error.h"

// Parses a state. A NULL `text` gives an empty one. The caller releases `*state` even if this
// fails.
oar_error *oar_preprocessing_parse(const char *text, json_t **state);

// Sets a key of any object in the state, and takes over the reference to `value`.
oar_error *oar_preprocessing_set(json_t *object, const char *key, json_t *value);

// Returns the `train_data` settings of an input, or NULL. `training` may be NULL.
const oar_data_file *oar_training_file(const oar_training *training, const char *input);

// ---- An input's columns -------------------------------------------------------------------------

// Returns a borrowed list of the input's column entries, or NULL if it was not read from a table.
json_t *oar_preprocessing_columns(const json_t *state, const char *input);

// Adds the keys that entries from an earlier version of Oarlock lack. `trained` is the input's
// `train_data` settings. Either argument may be NULL.
oar_error *oar_preprocessing_upgrade(json_t *columns, const oar_data_file *trained);

// Fails if `columns` is NULL although `settings`, which may be NULL, call for fitted values.
oar_error *oar_preprocessing_require(const json_t *columns, const oar_data_file *settings);

// Fails if the input cannot take an array, because its table's numbers were transformed in
// training. An array is never transformed, and nothing shows whether its numbers already are.
oar_error *oar_preprocessing_check_array_allowed(const json_t *columns, const char *input);

// ---- A column's entry ---------------------------------------------------------------------------

// Returns a borrowed list of the column's categories or classes, or NULL for a numeric column.
json_t *oar_preprocessing_category_names(const json_t *entry);

// Get and set the column's policy for missing values. The default, an error, is not stored.
oar_missing oar_preprocessing_missing_policy(const json_t *entry);
oar_error *oar_preprocessing_set_missing_policy(json_t *entry, oar_missing policy);

#endif  // OARLOCK_DATA_TABLE_PREPROCESSING_H_
