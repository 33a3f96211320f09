// The record of all that a run decided about its data, which checkpoints keep as JSON. Evaluation,
// prediction, a resumed run and an export all go by it. docs/data.md describes its keys.
//   "vocabulary"  the characters of a text
//   "targets"     for each output, the input that it predicts, or null
//   "tables"      for each input that is read from a table, a list with an entry for each column:
//     {"name": "mass", "decimal_mark": ".", "mean": 4201.7, "std": 800.8, "missing": "FILL_MEAN"}
//     {"name": "sex", "categories": ["female", "male"], "spellings": {"Male": "male"},
//      "missing_words": ["", "NA"]}
//   "categories" are one-hot. An entry with "classes" in their place is an index.
#ifndef OARLOCK_DATA_TABLE_PREPROCESSING_H_
#define OARLOCK_DATA_TABLE_PREPROCESSING_H_

#include <jansson.h>

#include "base/error.h"

// `text` may be NULL, for an empty record. The caller owns the result whatever happens.
oar_error *oar_preprocessing_parse(const char *text, json_t **learnt);

// Takes `value`.
oar_error *oar_preprocessing_set(json_t *object, const char *key, json_t *value);

// The settings with which `input` was trained, or NULL.
const oar_data_file *oar_training_file(const oar_training *training, const char *input);

// ---- An input's columns -------------------------------------------------------------------------

// Borrowed. NULL if the input was not read from a table.
json_t *oar_preprocessing_columns(const json_t *learnt, const char *input);

// Gives the entries of an earlier version the keys that they lack. Either argument may be NULL.
oar_error *oar_preprocessing_upgrade(json_t *columns, const oar_data_file *trained);

// Refuses to go on without `columns` if `settings`, which may be NULL, need something learnt.
oar_error *oar_preprocessing_require(const json_t *columns, const oar_data_file *settings);

// An array is taken as it is. Refuses one if training changed the numbers of the table.
oar_error *oar_preprocessing_check_array_allowed(const json_t *columns, const char *input);

// ---- A column's entry ---------------------------------------------------------------------------

// Its categories or classes, or NULL.
json_t *oar_preprocessing_category_names(const json_t *entry);

oar_missing oar_preprocessing_missing_policy(const json_t *entry);
oar_error *oar_preprocessing_set_missing_policy(json_t *entry, oar_missing policy);

#endif  // OARLOCK_DATA_TABLE_PREPROCESSING_H_
