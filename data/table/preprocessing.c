// Accessors for the preprocessing state, and upgrades of states that earlier versions stored. A
// state comes from a file, so no key is trusted to exist or to have the right type.
#include "data/table/preprocessing.h"

#include <math.h>
#include <string.h>

#include "base/arena.h"
#include "base/json.h"
#include "data/table/cell.h"

oar_error *oar_preprocessing_parse(const char *text, json_t **state) {
  if (!text) text = "{}";
  oar_error *error = oar_json_read(text, strlen(text), state);
  if (!error && !json_is_object(*state))
    error = oar_errorf(OAR_ERROR_DATA, "it is not a JSON object");
  return oar_error_prefix(error, "the checkpoint's preprocessing state is damaged");
}

oar_error *oar_preprocessing_set(json_t *object, const char *key, json_t *value) {
  return json_object_set_new(object, key, value) == 0 ? NULL : oar_out_of_memory();
}

const oar_data_file *oar_training_file(const oar_training *training, const char *input) {
  for (size_t i = 0; training && i < training->train_file_count; i++) {
    const oar_data_file *file = &training->train_files[i];
    if (file->input && strcmp(file->input, input) == 0) return file;
  }
  return NULL;
}

// ---- A column's entry ---------------------------------------------------------------------------

static bool list_has(const json_t *list, const char *word) {
  for (size_t i = 0; i < json_array_size(list); i++) {
    const char *item = json_string_value(json_array_get(list, i));
    if (item && strcmp(item, word) == 0) return true;
  }
  return false;
}

json_t *oar_preprocessing_category_names(const json_t *entry) {
  json_t *classes = json_object_get(entry, "classes");
  return classes ? classes : json_object_get(entry, "categories");
}

// Records the standard missing-value markers, except for any that names one of the categories.
static oar_error *set_missing_words(json_t *entry) {
  json_t *words = json_array();
  OAR_TRY(oar_preprocessing_set(entry, "missing_words", words));
  for (const char *const *word = oar_missing_words; *word; word++) {
    if (list_has(oar_preprocessing_category_names(entry), *word)) continue;
    if (json_array_append_new(words, json_string(*word)) != 0) return oar_out_of_memory();
  }
  return NULL;
}

static const char *const policy_names[] = {
    [OAR_MISSING_DROP_ROW] = "DROP_ROW",
    [OAR_MISSING_FILL_MEAN] = "FILL_MEAN",
};

oar_missing oar_preprocessing_missing_policy(const json_t *entry) {
  const char *name = json_string_value(json_object_get(entry, "missing"));
  for (size_t i = 0; name && i < OAR_COUNT(policy_names); i++) {
    if (policy_names[i] && strcmp(name, policy_names[i]) == 0) return (oar_missing)i;
  }
  return OAR_MISSING_ERROR;
}

oar_error *oar_preprocessing_set_missing_policy(json_t *entry, oar_missing policy) {
  if (policy == OAR_MISSING_ERROR) return NULL;
  return oar_preprocessing_set(entry, "missing", json_string(policy_names[policy]));
}

// ---- An input's columns -------------------------------------------------------------------------

json_t *oar_preprocessing_columns(const json_t *state, const char *input) {
  return json_object_get(json_object_get(state, "tables"), input);
}

// Returns NaN if the name is not a number.
static double name_as_number(const json_t *names, size_t index) {
  const char *name = json_string_value(json_array_get(names, index));
  return name ? oar_cell_number(name) : NAN;
}

// An entry without "spellings" comes from a version that took long numbers for one category if they
// round to the same double. Its weights expect that, and "rounds" keeps it so.
static oar_error *upgrade_categories(json_t *entry) {
  if (json_object_get(entry, "spellings")) return NULL;
  const json_t *names = oar_preprocessing_category_names(entry);
  for (size_t i = 0; i < json_array_size(names); i++) {
    if (fabs(name_as_number(names, i)) >= OAR_EXACT_INTEGER_LIMIT) {
      OAR_TRY(oar_preprocessing_set(entry, "rounds", json_true()));
    }
  }
  OAR_TRY(oar_preprocessing_set(entry, "spellings", json_object()));
  return set_missing_words(entry);
}

oar_error *oar_preprocessing_upgrade(json_t *columns, const oar_data_file *trained) {
  for (size_t i = 0; i < json_array_size(columns); i++) {
    json_t *entry = json_array_get(columns, i);
    if (!json_is_object(entry)) continue;
    if (oar_preprocessing_category_names(entry)) {
      OAR_TRY(upgrade_categories(entry));
    } else if (trained && trained->decimal_mark && !json_object_get(entry, "decimal_mark")) {
      OAR_TRY(oar_preprocessing_set(entry, "decimal_mark", json_string(trained->decimal_mark)));
    }
  }
  return NULL;
}

oar_error *oar_preprocessing_require(const json_t *columns, const oar_data_file *settings) {
  if (columns || !settings || (!settings->standardize && !settings->categorical_count)) return NULL;
  return oar_errorf(OAR_ERROR_DATA,
                    "input \"%s\" needs the %s of the table that it was trained on, and these "
                    "weights came without them; load the run's checkpoint, whole",
                    settings->input, settings->standardize ? "means and deviations" : "categories");
}

// Returns whether a class is named by a number other than its index. A number in an array could
// then mean either.
static bool renumbers(const json_t *classes) {
  for (size_t i = 0; i < json_array_size(classes); i++) {
    if (islessgreater(name_as_number(classes, i), (double)i)) return true;
  }
  return false;
}

oar_error *oar_preprocessing_check_array_allowed(const json_t *columns, const char *input) {
  for (size_t i = 0; i < json_array_size(columns); i++) {
    const json_t *entry = json_array_get(columns, i);
    bool is_scaled = json_object_get(entry, "std");
    if (!is_scaled && !renumbers(json_object_get(entry, "classes"))) continue;
    const char *name = json_string_value(json_object_get(entry, "name"));
    return oar_errorf(OAR_ERROR_DATA,
                      "input \"%s\" was trained on a table whose column \"%s\" was %s, and an "
                      "array does not say whether it has been; give a table with named columns",
                      input, name ? name : "", is_scaled ? "standardised" : "renumbered from 0");
  }
  return NULL;
}
