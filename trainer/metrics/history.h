// A run's lines of metrics, in memory and as the lines of metrics.jsonl.
#ifndef OARLOCK_TRAINER_METRICS_HISTORY_H_
#define OARLOCK_TRAINER_METRICS_HISTORY_H_

#include "base/arena.h"
#include "base/text.h"

typedef struct {
  int64_t step;
  bool is_eval;
  const double *values;
} oar_metrics_line;

typedef struct {
  oar_arena arena;
  size_t count;              // Of the values in a line.
  const char *const *names;  // Theirs.
  OAR_LIST(oar_metrics_line) lines;
} oar_history;

// Keeps a report, and appends its line to `text`.
void oar_history_add(oar_history *history, const oar_report *report, oar_text *text);

// Keeps the lines of a file's contents up to `last_step`, and says how many bytes they take. A run
// that was killed may have written more, and only part of the last.
oar_error *oar_history_read(oar_history *history, const oar_text *contents, int64_t last_step,
                            size_t *size);

#endif  // OARLOCK_TRAINER_METRICS_HISTORY_H_
