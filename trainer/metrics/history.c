#include "trainer/metrics/history.h"

#include <math.h>
#include <string.h>

#include "base/json.h"

static double *add_line(oar_history *history, int64_t step, const char *split) {
  double *values = OAR_NEW(&history->arena, double, history->count);
  oar_metrics_line line = {step, strcmp(split, "eval") == 0, values};
  return values && OAR_PUSH(&history->arena, history->lines, line) ? values : NULL;
}

void oar_history_add(oar_history *history, const oar_report *report, oar_text *text) {
  double *values = add_line(history, report->step, report->split);
  text->failed |= !values;
  if (!values) return;
  json_t *line = json_pack("{sI sI ss sI}", "step", (json_int_t)report->step, "epoch",
                           (json_int_t)report->epoch, "split", report->split, "samples",
                           (json_int_t)report->samples);
  for (size_t i = 0; i < report->count; i++) {
    values[i] = report->values[i];
    oar_json_put(&line, report->names[i], isfinite(values[i]) ? json_real(values[i]) : json_null());
  }
  oar_json_write(line, 0, text);
  oar_text_append(text, "\n", 1);
  json_decref(line);
}

static oar_error *read_line(oar_history *history, json_t *line, int64_t last_step, bool *is_kept) {
  json_int_t step;
  const char *split;
  if (json_unpack(line, "{sI ss}", "step", &step, "split", &split) != 0) {
    return oar_json_unpack_error("it is not a line of metrics");
  }
  *is_kept = step <= last_step;
  if (!*is_kept) return NULL;
  double *values = add_line(history, step, split);
  if (!values) return oar_out_of_memory();
  for (size_t i = 0; i < history->count; i++) {
    const json_t *value = json_object_get(line, history->names[i]);
    values[i] = json_is_number(value) ? json_number_value(value) : NAN;
  }
  return NULL;
}

oar_error *oar_history_read(oar_history *history, const oar_text *contents, int64_t last_step,
                            size_t *size) {
  *size = 0;
  // After a power cut, what was not synced may read as zeros, at which this stops too.
  for (const char *end; *size < contents->size && (end = strchr(contents->data + *size, '\n'));) {
    size_t length = (size_t)(end + 1 - contents->data) - *size;
    json_t *line;
    bool is_kept = false;
    oar_error *error = oar_json_read(contents->data + *size, length, &line);
    if (!error) error = read_line(history, line, last_step, &is_kept);
    json_decref(line);
    if (!is_kept || error) return oar_error_prefix(error, "line %zu", history->lines.count + 1);
    *size += length;
  }
  return NULL;
}
