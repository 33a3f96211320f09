// Writes, restores and checks the record of which rows a run held out for evaluation.
#include "trainer/input/split_record.h"

#include <string.h>

#include "base/json.h"
#include "executor/executor.h"
#include "trainer/input/fingerprint.h"

static bool model_holds_out_rows(const oar_executor *executor) {
  oar_training training = OAR_TRAINING_INIT;
  oar_program_get_training(oar_executor_program(executor), &training);
  return training.eval_fraction != 0;
}

// ---- Writing the record -------------------------------------------------------------------------

// Gives `record` to the executor as text, and frees it.
static oar_error *set_record(oar_executor *executor, json_t *record) {
  oar_text text = {0};
  oar_json_write(record, JSON_COMPACT | JSON_SORT_KEYS, &text);
  oar_error *error =
      text.failed ? oar_out_of_memory() : oar_executor_set_split_record(executor, text.data);
  oar_text_free(&text);
  json_decref(record);
  return error;
}

oar_error *oar_split_record_store(oar_executor *executor, const oar_training *training,
                                  const oar_dataset *train, json_t *fingerprint) {
  bool holds_out_rows = train->held_out.count > 0;
  // If the model names a fraction but this run held nothing out, the record must say so. A later
  // evaluation would otherwise use that fraction, and measure rows that were trained on.
  if (!holds_out_rows && !model_holds_out_rows(executor)) {
    return oar_executor_set_split_record(executor, NULL);
  }
  json_t *record = json_object();
  oar_json_put(&record, "eval_fraction", json_real(holds_out_rows ? training->eval_fraction : 0));
  if (holds_out_rows) {
    oar_json_put(&record, "train",
                 fingerprint ? json_incref(fingerprint) : oar_dataset_fingerprint(train));
  }
  return set_record(executor, record);
}

oar_error *oar_split_record_restore(oar_executor *executor, const char *split_text,
                                    const char *run_text) {
  if (split_text) return oar_executor_set_split_record(executor, split_text);
  if (!run_text || !model_holds_out_rows(executor)) {
    return oar_executor_set_split_record(executor, NULL);
  }
  // A checkpoint without a split record still has the training data's fingerprint in its run
  // record.
  json_t *run;
  OAR_TRY(oar_json_read(run_text, strlen(run_text), &run));
  json_t *fingerprint = json_object_get(json_object_get(run, "identity"), "train");
  json_t *record = json_object();
  if (fingerprint) oar_json_put(&record, "train", json_incref(fingerprint));
  json_decref(run);
  return set_record(executor, record);
}

oar_error *oar_executor_copy_data_record(oar_executor *executor, const oar_executor *source) {
  const char *preprocessing = oar_executor_preprocessing(source);
  const char *split_text = oar_executor_split_record(source);
  if (preprocessing) OAR_TRY(oar_executor_set_preprocessing(executor, preprocessing));
  return split_text ? oar_executor_set_split_record(executor, split_text) : NULL;
}

// ---- Reading the record -------------------------------------------------------------------------

// Parses the executor's record. An executor without one gives an empty object.
static oar_error *get_record(const oar_executor *executor, json_t **record) {
  const char *text = oar_executor_split_record(executor);
  if (!text) text = "{}";
  return oar_error_prefix(oar_json_read(text, strlen(text), record),
                          "the checkpoint's record of its held-out rows is damaged");
}

oar_error *oar_split_record_fraction(const oar_executor *executor, double *eval_fraction) {
  json_t *record;
  OAR_TRY(get_record(executor, &record));
  const json_t *fraction = json_object_get(record, "eval_fraction");
  bool is_recorded = json_is_number(fraction);
  if (is_recorded) *eval_fraction = json_number_value(fraction);
  json_decref(record);
  if (!is_recorded || *eval_fraction != 0) return NULL;
  return oar_errorf(
      OAR_ERROR_DATA,
      "the run trained on all its rows and held none out; name the data to evaluate on");
}

// Frees `difference`, and returns an error that adds the data's files and what the user can do.
// NULL stays NULL.
static oar_error *explain_change(const oar_dataset *train, oar_error *difference) {
  if (!difference) return NULL;
  oar_text files = {0};
  OAR_EACH (reader, train->readers) {
    oar_text_printf(&files, "%s%s", files.size ? ", " : " in ", (*reader)->path);
  }
  oar_error *error =
      oar_errorf(OAR_ERROR_DATA,
                 "the training data%s has changed, so the run's held-out rows cannot be told from "
                 "those that it trained on: %s; name the data to evaluate on",
                 files.size ? files.data : "", oar_error_message(difference));
  oar_text_free(&files);
  oar_error_free(difference);
  return error;
}

oar_error *oar_split_record_check(const oar_executor *executor, const oar_dataset *train) {
  json_t *record;
  OAR_TRY(get_record(executor, &record));
  json_t *recorded = json_object_get(record, "train");
  oar_error *error = NULL;
  if (recorded) {
    json_t *current = oar_dataset_fingerprint(train);
    error = current ? explain_change(train, oar_json_check_unchanged(recorded, current))
                    : oar_out_of_memory();
    json_decref(current);
  }
  json_decref(record);
  return error;
}
