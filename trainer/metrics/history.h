// A run's lines of metrics: kept in memory for drawing curves, and written as metrics.jsonl.
#ifndef OARLOCK_TRAINER_METRICS_HISTORY_H_
#define OARLOCK_TRAINER_METRICS_HISTORY_H_

#include "base/arena.h"
#include "base/text.h"

typedef struct {
  int64_t step;
  bool is_eval;
  const double *values;
} oar_metrics_line;

// The owner sets `count` and `names`, and frees the arena.
typedef struct {
  oar_arena arena;
  size_t count;              // Number of values in each line.
  const char *const *names;  // The names of those values.
  OAR_LIST(oar_metrics_line) lines;
} oar_history;

// Adds a report to the history, and appends it to `text` as a line of JSON. Running out of memory
// sets `text->failed`.
void oar_history_add(oar_history *history, const oar_report *report, oar_text *text);

// Adds the lines of a metrics.jsonl up to `last_step`, and sets `*kept_bytes` to their size. A run
// that was killed may have written later lines, and only part of its last one.
oar_error *oar_history_read(oar_history *history, const oar_text *contents, int64_t last_step,
                            size_t *kept_bytes);

#endif  // OARLOCK_TRAINER_METRICS_HISTORY_H_
