#include "trainer/input/split_record.h"

#include "base/json.h"
#include "executor/executor.h"
#include "trainer/checkpoint/save.h"
#include "trainer/input/datasets.h"

static double programs_fraction(const oar_executor *executor) {
  oar_training training = OAR_TRAINING_INIT;
  oar_program_get_training(oar_executor_program(executor), &training);
  return training.eval_fraction;
}

// Takes `record`.
static oar_error *keep(oar_executor *executor, json_t *record) {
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
  bool holds_out = train->held_out.count > 0;
  if (!holds_out && programs_fraction(executor) == 0)
    return oar_executor_set_split_record(executor, NULL);
  json_t *record = json_object();
  oar_json_put(&record, "eval_fraction", json_real(holds_out ? training->eval_fraction : 0));
  if (holds_out) {
    oar_json_put(&record, "train",
                 fingerprint ? json_incref(fingerprint) : oar_dataset_fingerprint(train));
  }
  return keep(executor, record);
}

// A checkpoint without a split of its own has the training rows' fingerprint in its run's record.
oar_error *oar_split_record_restore(oar_executor *executor, const oar_safetensors *file) {
  const char *split = oar_checkpoint_metadata(file, OAR_METADATA_SPLIT);
  if (split) return oar_executor_set_split_record(executor, split);
  const char *run = oar_checkpoint_metadata(file, OAR_METADATA_RUN);
  if (!run || programs_fraction(executor) == 0)
    return oar_executor_set_split_record(executor, NULL);
  json_t *whole, *record;
  OAR_TRY(oar_json_read(run, strlen(run), &whole));
  json_t *train = json_object_get(json_object_get(whole, "identity"), "train");
  record = json_object();
  if (train) oar_json_put(&record, "train", json_incref(train));
  json_decref(whole);
  return keep(executor, record);
}

oar_error *oar_executor_copy_data_record(oar_executor *executor, const oar_executor *source) {
  const char *learnt = oar_executor_preprocessing(source),
             *split = oar_executor_split_record(source);
  if (learnt) OAR_TRY(oar_executor_set_preprocessing(executor, learnt));
  return split ? oar_executor_set_split_record(executor, split) : NULL;
}

// With nothing remembered, the record is empty.
static oar_error *recall(const oar_executor *executor, json_t **record) {
  const char *text =
      oar_executor_split_record(executor) ? oar_executor_split_record(executor) : "{}";
  return oar_error_prefix(oar_json_read(text, strlen(text), record),
                          "the checkpoint's record of its held-out rows is damaged");
}

oar_error *oar_split_record_fraction(const oar_executor *executor, double *eval_fraction) {
  json_t *record;
  OAR_TRY(recall(executor, &record));
  const json_t *fraction = json_object_get(record, "eval_fraction");
  bool is_known = json_is_number(fraction);
  if (is_known) *eval_fraction = json_number_value(fraction);
  json_decref(record);
  if (!is_known || *eval_fraction != 0) return NULL;
  return oar_errorf(
      OAR_ERROR_DATA,
      "the run trained on all its rows and held none out; name the data to evaluate on");
}

static oar_error *explain(const oar_dataset *train, oar_error *difference) {
  if (!difference) return NULL;
  oar_text files = {0};
  OAR_EACH (source, train->readers) {
    oar_text_printf(&files, "%s%s", files.size ? ", " : " in ", (*source)->path);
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
  OAR_TRY(recall(executor, &record));
  json_t *was = json_object_get(record, "train"), *is = was ? oar_dataset_fingerprint(train) : NULL;
  oar_error *error =
      was && !is ? oar_out_of_memory() : explain(train, oar_json_check_unchanged(was, is));
  json_decref(is);
  json_decref(record);
  return error;
}
