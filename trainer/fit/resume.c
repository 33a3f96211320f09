// What a checkpoint says of its run, and going on from it. docs/files.md describes the JSON.
#include <inttypes.h>
#include <string.h>

#include "trainer/checkpoint/same_model.h"
#include "trainer/checkpoint/save.h"
#include "trainer/fit/loop.h"
#include "trainer/input/datasets.h"

// ---- What makes two runs the same ---------------------------------------------------------------

static json_t *settings_of(const oar_fit *fit) {
  const oar_meter *meter = &fit->train.meter;
  oar_text metrics = {0};
  for (size_t i = 1; i < meter->count; i++) {
    oar_text_printf(&metrics, "%s\"%s\"", i > 1 ? ", " : "", meter->names[i]);
  }
  json_t *settings = metrics.failed ? NULL : json_object();
  oar_json_put(&settings, "seed", json_sprintf("%" PRIu64, fit->training.seed));
  oar_json_put(&settings, "batch_size", json_sprintf("%" PRId64, fit->training.batch_size));
  oar_json_put(&settings, "shuffle", json_string(fit->options.shuffle ? "on" : "off"));
  oar_training own = OAR_TRAINING_INIT;
  oar_program_get_training(oar_executor_program(fit->executor), &own);
  oar_json_put(&settings, "precision",
               json_string(oar_dtype_name(own.precision ? own.precision : OAR_FLOAT32)));
  oar_json_put(&settings, "loss", json_sprintf("\"%s\"", fit->training.loss));
  if (metrics.size) oar_json_put(&settings, "metrics", json_string(metrics.data));
  oar_json_put(&settings, "best_by",
               json_sprintf("%s:%s", fit->sign > 0 ? "min" : "max", meter->names[fit->watched]));
  oar_text_free(&metrics);
  return settings;
}

// A resumed run reads its data by the checkpoint's record, and would pass over a change in these.
static json_t *table_settings_of(const oar_dataset *data) {
  static const char *const policies[] = {"an error", "DROP_ROW", "FILL_MEAN"};
  json_t *settings = json_object();
  OAR_EACH (column, data->inputs) {
    if (!column->encoder.table) continue;
    const oar_data_file *file = &column->settings;
    oar_text text = {0};
    oar_text_printf(&text, "standardize %s, missing %s, decimal_mark %s",
                    file->standardize ? "on" : "off", policies[file->missing],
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

static oar_error *add_learning_rates(oar_fit *fit, json_t **rates) {
  const oar_program *program = oar_executor_program(fit->executor);
  size_t count = oar_program_list(program, OAR_LIST_OPTIMIZERS, NULL, 0);
  const char **names = OAR_NEW(&fit->arena, const char *, count);
  if (!names) return oar_out_of_memory();
  oar_program_list(program, OAR_LIST_OPTIMIZERS, names, count);
  for (size_t i = 0; i < count; i++) {
    double rate;
    oar_fetch state = {oar_arena_printf(&fit->arena, "%s.learning_rate", names[i]), OAR_FLOAT64,
                       &rate, sizeof rate};
    OAR_TRY(state.name ? oar_executor_read_state(fit->executor, &state) : oar_out_of_memory());
    oar_json_put(rates, state.name, oar_json_number_text(rate));
  }
  return NULL;
}

oar_error *oar_fit_identify(oar_fit *fit) {
  json_t *rates = json_object();
  oar_error *error = add_learning_rates(fit, &rates);
  fit->identity = json_object();
  oar_json_put(&fit->identity, "settings", settings_of(fit));
  oar_json_put(&fit->identity, "rates", rates);
  oar_json_put(&fit->identity, "tables", table_settings_of(&fit->train.data));
  oar_json_put(&fit->identity, "train", oar_dataset_fingerprint(&fit->train.data));
  oar_json_put(&fit->identity, "eval", oar_dataset_fingerprint(&fit->eval.data));
  return error || fit->identity ? error : oar_out_of_memory();
}

static oar_error *compare_part(const oar_fit *fit, const json_t *identity, const char *part) {
  return oar_json_check_unchanged(json_object_get(identity, part),
                                  json_object_get(fit->identity, part));
}

// A callback may have changed a rate since the run began. An executor that was stopped has that
// one.
static void excuse_rates_reached(oar_fit *fit, const json_t *identity, oar_safetensors *file) {
  json_t *own = json_object_get(fit->identity, "rates");
  OAR_EACH (entry, file->tensors) {
    const char *rate = json_string_value(json_object_get(own, entry->name));
    if (!rate || oar_element_count(&entry->tensor.type) != 1) continue;
    double reached = oar_load_float(entry->tensor.type.dtype, entry->tensor.data, 0);
    if (oar_parse_number(rate, NULL) != reached) continue;
    json_object_set(own, entry->name,
                    json_object_get(json_object_get(identity, "rates"), entry->name));
  }
}

static oar_error *check_same_run(oar_fit *fit, const json_t *identity, oar_safetensors *file) {
  const char *model = oar_checkpoint_metadata(file, OAR_METADATA_PROGRAM);
  if (model) OAR_TRY(oar_check_same_model(model, oar_executor_program(fit->executor)));
  excuse_rates_reached(fit, identity, file);
  OAR_TRY(compare_part(fit, identity, "settings"));
  OAR_TRY(compare_part(fit, identity, "rates"));
  if (json_object_get(identity, "tables")) OAR_TRY(compare_part(fit, identity, "tables"));
  OAR_TRY(oar_error_prefix(compare_part(fit, identity, "train"), "the training data has changed"));
  return oar_error_prefix(compare_part(fit, identity, "eval"), "the evaluation data has changed");
}

// ---- Where a run stands -------------------------------------------------------------------------

void oar_fit_describe(const oar_fit *fit, oar_text *out) {
  const oar_fit_progress *course = &fit->course;
  const oar_meter *meter = &fit->train.meter;
  json_t *run = json_object();
  oar_json_put(&run, "step", json_integer(meter->tally.steps));
  oar_json_put(&run, "earlier_steps", json_integer((json_int_t)course->earlier_steps));
  oar_json_put(&run, "line_step", json_integer(course->line_step));
  oar_meter_save(meter, &run);
  oar_json_put(&run, "least_score", oar_json_number_text(course->least_score));
  oar_json_put(&run, "stale_lines", json_integer(course->stale_lines));
  oar_json_put(&run, "best_step", json_integer(course->best_step));
  oar_json_put(&run, "best_score", oar_json_number_text(course->best_score));
  if (json_array_size(fit->pretrained))
    oar_json_put(&run, "pretrained", json_incref(fit->pretrained));
  oar_json_put(&run, "identity", json_incref(fit->identity));
  oar_json_write(run, JSON_COMPACT, out);
  json_decref(run);
}

static oar_error *take_position(oar_fit *fit, json_t *run, oar_safetensors *file) {
  json_int_t step, earlier_steps, line_step, stale_lines, best_step;
  const char *least_score, *best_score;
  json_t *identity;
  const json_int_t most = (json_int_t)1 << 53;
  if (json_unpack(run, "{sI sI sI ss sI sI ss so}", "step", &step, "earlier_steps", &earlier_steps,
                  "line_step", &line_step, "least_score", &least_score, "stale_lines", &stale_lines,
                  "best_step", &best_step, "best_score", &best_score, "identity", &identity) != 0 ||
      (line_step | stale_lines | best_step) < 0 || line_step > step || stale_lines > step ||
      step > most / fit->train.data.batch_size) {
    return oar_json_unpack_error("its record of the run is damaged");
  }
  OAR_TRY(check_same_run(fit, identity, file));
  fit->course = (oar_fit_progress){
      .earlier_steps = (uint64_t)earlier_steps,
      .line_step = line_step,
      .least_score = oar_parse_number(least_score, NULL),
      .stale_lines = stale_lines,
      .best_step = best_step,
      .best_score = oar_parse_number(best_score, NULL),
  };
  oar_meter *meter = &fit->train.meter;
  if (!oar_meter_restore(meter, run,
                         oar_fit_samples(fit, step) - oar_fit_samples(fit, line_step))) {
    return oar_errorf(OAR_ERROR_DATA, "its record of the run is damaged");
  }
  fit->first_step = fit->step = meter->tally.steps = step;
  fit->steps = oar_max(fit->steps, step);
  return NULL;
}

static oar_error *read_record(oar_fit *fit) {
  const oar_safetensors *file = &fit->resumed.file;
  const char *text = oar_checkpoint_metadata(file, OAR_METADATA_RUN);
  if (!text) {
    return oar_errorf(OAR_ERROR_DATA,
                      "it was not saved by a training run; start from its weights (--init-from)");
  }
  OAR_TRY(oar_json_read(text, strlen(text), &fit->resumed.run));
  // The data is read as the run first read it, so any change shows in its fingerprint.
  return oar_executor_set_preprocessing(fit->executor,
                                        oar_checkpoint_metadata(file, OAR_METADATA_PREPROCESSING));
}

oar_error *oar_fit_read_checkpoint(oar_fit *fit) {
  OAR_TRY(oar_checkpoint_read(fit->resumed.path, &fit->resumed.file));
  return oar_error_prefix(read_record(fit), "%s: cannot resume", fit->resumed.path);
}

oar_error *oar_fit_resume(oar_fit *fit) {
  const char *path = fit->resumed.path;
  oar_safetensors *file = &fit->resumed.file;
  oar_error *error =
      oar_error_prefix(take_position(fit, fit->resumed.run, file), "%s: cannot resume", path);
  if (!error) error = oar_run_folder_read_history(&fit->folder, fit->course.line_step);
  error = oar_executor_agree(fit->executor, error, (uint64_t)fit->step, "checkpoint to resume");
  OAR_TRY(oar_checkpoint_restore(fit->executor, error, path, file));
  fit->saved_step = fit->step;
  return NULL;
}
