// Describes a run's settings and data as JSON, and compares them with a checkpoint's.
#include "trainer/fit/identity.h"

#include <inttypes.h>

#include "base/json.h"
#include "executor/executor.h"
#include "trainer/checkpoint/format.h"
#include "trainer/checkpoint/same_model.h"
#include "trainer/input/fingerprint.h"

// ---- Describing a run ---------------------------------------------------------------------------

// Returns NULL if memory runs out.
static json_t *describe_settings(const oar_fit_config *config, const oar_meter *meter) {
  const oar_training *training = &config->training;
  oar_text metrics = {0};
  for (size_t i = OAR_METER_LOSS + 1; i < meter->count; i++) {
    oar_text_printf(&metrics, "%s\"%s\"", metrics.size ? ", " : "", meter->names[i]);
  }
  oar_dtype precision = training->precision ? training->precision : OAR_FLOAT32;
  const char *direction = config->maximizes ? "max" : "min";
  json_t *settings = metrics.failed ? NULL : json_object();
  oar_json_put(&settings, "seed", json_sprintf("%" PRIu64, training->seed));
  oar_json_put(&settings, "batch_size", json_sprintf("%" PRId64, training->batch_size));
  oar_json_put(&settings, "shuffle", json_string(config->options.shuffle ? "on" : "off"));
  oar_json_put(&settings, "precision", json_string(oar_dtype_name(precision)));
  oar_json_put(&settings, "loss", json_sprintf("\"%s\"", training->loss));
  if (metrics.size) oar_json_put(&settings, "metrics", json_string(metrics.data));
  oar_json_put(&settings, "best_by",
               json_sprintf("%s:%s", direction, meter->names[config->watched_metric]));
  oar_text_free(&metrics);
  return settings;
}

// A resumed run reads tables with the checkpoint's preprocessing state. A change to these settings
// would therefore not show in the data's fingerprint, and would be ignored without a word.
static json_t *describe_table_settings(const oar_dataset *dataset) {
  static const char *const missing_policies[] = {
      [OAR_MISSING_ERROR] = "an error",
      [OAR_MISSING_DROP_ROW] = "DROP_ROW",
      [OAR_MISSING_FILL_MEAN] = "FILL_MEAN",
  };
  json_t *settings = json_object();
  OAR_EACH (input, dataset->inputs) {
    if (!input->encoder.table) continue;
    const oar_data_file *file = &input->settings;
    oar_text text = {0};
    oar_text_printf(&text, "standardize %s, missing %s, decimal_mark %s",
                    file->standardize ? "on" : "off", missing_policies[file->missing],
                    file->decimal_mark ? file->decimal_mark : "unset");
    for (size_t k = 0; k < file->class_count; k++) {
      oar_text_printf(&text, ", class \"%s\"", file->classes[k]);
    }
    oar_json_put(&settings, oar_phrasef("input \"%s\"", file->input).text,
                 text.failed ? NULL : json_string(text.data));
    oar_text_free(&text);
  }
  return settings;
}

// Adds each optimizer's current learning rate to `*rates`, under the name of its state.
static oar_error *add_learning_rates(oar_arena *arena, oar_executor *executor, json_t **rates) {
  const oar_program *program = oar_executor_program(executor);
  size_t count = oar_program_list(program, OAR_LIST_OPTIMIZERS, NULL, 0);
  const char **optimizers = OAR_NEW(arena, const char *, count);
  if (!optimizers) return oar_out_of_memory();
  oar_program_list(program, OAR_LIST_OPTIMIZERS, optimizers, count);
  for (size_t i = 0; i < count; i++) {
    const char *name = oar_arena_printf(arena, "%s.learning_rate", optimizers[i]);
    if (!name) return oar_out_of_memory();
    double rate;
    oar_fetch fetch = {.name = name, .dtype = OAR_FLOAT64, .data = &rate, .capacity = sizeof rate};
    OAR_TRY(oar_executor_read_state(executor, &fetch));
    oar_json_put(rates, name, oar_json_number_text(rate));
  }
  return NULL;
}

oar_error *oar_run_identity_create(oar_arena *arena, oar_executor *executor,
                                   const oar_fit_config *config, const oar_fit_splits *splits,
                                   json_t **identity) {
  json_t *rates = json_object();
  oar_error *error = add_learning_rates(arena, executor, &rates);
  *identity = json_object();
  oar_json_put(identity, "settings", describe_settings(config, &splits->train.meter));
  oar_json_put(identity, "rates", rates);
  oar_json_put(identity, "tables", describe_table_settings(&splits->train.dataset));
  oar_json_put(identity, "train", oar_dataset_fingerprint(&splits->train.dataset));
  oar_json_put(identity, "eval", oar_dataset_fingerprint(&splits->eval.dataset));
  OAR_TRY(error);
  return *identity ? NULL : oar_out_of_memory();
}

// ---- Comparing two runs -------------------------------------------------------------------------

// An identity holds the learning rates that its run began with, but a callback may have changed a
// rate since. An executor that was stopped and is now resumed still has the changed rate. So a rate
// that equals the one in the checkpoint's state also counts as the same, and is replaced by the
// rate that the run began with.
static void accept_scheduled_rates(json_t *identity, const json_t *saved,
                                   const oar_safetensors *checkpoint) {
  json_t *rates = json_object_get(identity, "rates");
  const json_t *saved_rates = json_object_get(saved, "rates");
  OAR_EACH (entry, checkpoint->tensors) {
    const char *rate = json_string_value(json_object_get(rates, entry->name));
    if (!rate || oar_element_count(&entry->tensor.type) != 1) continue;
    double rate_in_state = oar_load_float(entry->tensor.type.dtype, entry->tensor.data, 0);
    if (oar_parse_number(rate, NULL) != rate_in_state) continue;
    json_object_set(rates, entry->name, json_object_get(saved_rates, entry->name));
  }
}

static oar_error *compare_part(const json_t *saved, const json_t *identity, const char *part) {
  return oar_json_check_unchanged(json_object_get(saved, part), json_object_get(identity, part));
}

oar_error *oar_run_identity_check(const oar_executor *executor, json_t *identity,
                                  const json_t *saved, const oar_safetensors *checkpoint) {
  const char *model = oar_checkpoint_metadata(checkpoint, OAR_METADATA_PROGRAM);
  if (model) OAR_TRY(oar_check_same_model(model, oar_executor_program(executor)));
  accept_scheduled_rates(identity, saved, checkpoint);
  OAR_TRY(compare_part(saved, identity, "settings"));
  OAR_TRY(compare_part(saved, identity, "rates"));
  // Checkpoints from earlier releases lack this part.
  if (json_object_get(saved, "tables")) OAR_TRY(compare_part(saved, identity, "tables"));
  OAR_TRY(
      oar_error_prefix(compare_part(saved, identity, "train"), "the training data has changed"));
  return oar_error_prefix(compare_part(saved, identity, "eval"), "the evaluation data has changed");
}
