// Writes and parses the lines of metrics.jsonl, which docs/files.md describes.
#include "trainer/metrics/history.h"

#include <math.h>
#include <string.h>

#include "base/json.h"

// Adds a line, and returns its values for the caller to fill. NULL means out of memory.
static double *add_line(oar_history *history, int64_t step, const char *split) {
  double *values = OAR_NEW(&history->arena, double, history->count);
  oar_metrics_line line = {.step = step, .is_eval = strcmp(split, "eval") == 0, .values = values};
  return values && OAR_PUSH(&history->arena, history->lines, line) ? values : NULL;
}

void oar_history_add(oar_history *history, const oar_report *report, oar_text *text) {
  double *values = add_line(history, report->step, report->split);
  if (!values) {
    text->failed = true;
    return;
  }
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

// Adds a parsed line to the history, unless it comes after `last_step`.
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
                            size_t *kept_bytes) {
  *kept_bytes = 0;
  while (*kept_bytes < contents->size) {
    // After a power cut, bytes that were not synced may read as zeros. strchr() stops at those, so
    // they count as an unfinished line.
    const char *start = contents->data + *kept_bytes;
    const char *newline = strchr(start, '\n');
    if (!newline) break;
    size_t length = (size_t)(newline + 1 - start);
    json_t *line;
    bool is_kept = false;
    oar_error *error = oar_json_read(start, length, &line);
    if (!error) error = read_line(history, line, last_step, &is_kept);
    json_decref(line);
    if (error) return oar_error_prefix(error, "line %zu", history->lines.count + 1);
    if (!is_kept) break;
    *kept_bytes += length;
  }
  return NULL;
}
