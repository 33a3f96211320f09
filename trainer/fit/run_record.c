// Writes and parses the JSON of a run record.
#include "trainer/fit/run_record.h"

#include "base/json.h"

// No real run trains on this many samples. The limit keeps a damaged record from causing overflow.
static const int64_t max_samples = (int64_t)1 << 53;

void oar_run_record_write(const oar_run_record *record, oar_text *out) {
  const oar_fit_progress *progress = record->progress;
  json_t *json = json_object();
  oar_json_put(&json, "step", json_integer(oar_run_record_step(record)));
  oar_json_put(&json, "earlier_steps", json_integer((json_int_t)progress->earlier_steps));
  oar_json_put(&json, "line_step", json_integer(progress->line_step));
  oar_meter_save(record->train_meter, &json);
  oar_json_put(&json, "least_score", oar_json_number_text(progress->least_score));
  oar_json_put(&json, "stale_lines", json_integer(progress->stale_lines));
  oar_json_put(&json, "best_step", json_integer(progress->best_step));
  oar_json_put(&json, "best_score", oar_json_number_text(progress->best_score));
  if (json_array_size(record->pretrained)) {
    oar_json_put(&json, "pretrained", json_incref(record->pretrained));
  }
  oar_json_put(&json, "identity", json_incref(record->identity));
  oar_json_write(json, JSON_COMPACT, out);
  json_decref(json);
}

static bool is_plausible(const oar_fit_progress *progress, int64_t batch_size) {
  if (progress->line_step < 0 || progress->line_step > progress->step) return false;
  if (progress->stale_lines < 0 || progress->stale_lines > progress->step) return false;
  return progress->best_step >= 0 && progress->step <= max_samples / batch_size;
}

oar_error *oar_run_record_read(json_t *json, int64_t batch_size, oar_fit_progress *progress,
                               json_t **identity) {
  static const char damaged[] = "its record of the run is damaged";
  json_int_t step, earlier_steps, line_step, stale_lines, best_step;
  const char *least_score, *best_score;
  int status =
      json_unpack(json, "{sI sI sI ss sI sI ss so}", "step", &step, "earlier_steps", &earlier_steps,
                  "line_step", &line_step, "least_score", &least_score, "stale_lines", &stale_lines,
                  "best_step", &best_step, "best_score", &best_score, "identity", identity);
  if (status != 0) return oar_json_unpack_error(damaged);
  *progress = (oar_fit_progress){
      .earlier_steps = (uint64_t)earlier_steps,
      .first_step = step,
      .step = step,
      .line_step = line_step,
      .least_score = oar_parse_number(least_score, NULL),
      .stale_lines = stale_lines,
      .best_step = best_step,
      .best_score = oar_parse_number(best_score, NULL),
  };
  return is_plausible(progress, batch_size) ? NULL : oar_errorf(OAR_ERROR_DATA, "%s", damaged);
}
