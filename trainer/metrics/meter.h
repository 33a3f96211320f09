// The loss and the metrics of one split, over all its samples since the last line.
#ifndef OARLOCK_TRAINER_METRICS_METER_H_
#define OARLOCK_TRAINER_METRICS_METER_H_

#include <jansson.h>

#include "executor/metric_totals.h"

// Starts as {0}.
typedef struct {
  size_t count;
  const char **names;  // As reported: "loss", then the metrics.
  const oar_metrics *metrics;
  oar_fetch *fetches;  // For their statistics.
  size_t fetch_count, sum_count;
  oar_metric_totals tally;  // For the executor to add to. Its count of steps is never reset.
  double *values;
  int64_t samples;
  bool has_only_means;  // The line began in a checkpoint without the other statistics.
} oar_meter;

// Checks that the loss and the metrics are scalars whose names fit into a line of metrics.
oar_error *oar_meter_create(oar_arena *arena, oar_executor *executor, const oar_training *training,
                            oar_meter *meter);

// Queues a step, or inference, on a batch of `rows` samples.
oar_error *oar_meter_queue(oar_meter *meter, oar_executor *executor, bool training,
                           const oar_feed *feeds, size_t feed_count, int64_t rows);

// The rest need the executor to have been drained.
const double *oar_meter_values(oar_meter *meter);
void oar_meter_reset(oar_meter *meter);

// Puts the totals into a run's record, as oar_json_put() does, and takes them from one.
void oar_meter_save(const oar_meter *meter, json_t **record);
bool oar_meter_restore(oar_meter *meter, const json_t *record, int64_t samples);

#endif  // OARLOCK_TRAINER_METRICS_METER_H_
