// A meter measures the loss and the metrics over many batches. With each step it fetches the
// statistics that the metrics are made of (see passes/metrics/metrics.h), and the executor adds
// them to the meter's totals. The values that it computes from those totals are the ones that a
// single batch of all the samples would give.
#ifndef OARLOCK_TRAINER_METRICS_METER_H_
#define OARLOCK_TRAINER_METRICS_METER_H_

#include <jansson.h>

#include "data/dataset.h"
#include "executor/metric_totals.h"

// The index of the loss among a meter's names, values and sums. The metrics follow it.
enum { OAR_METER_LOSS = 0 };

// Starts as {0}, and must not move while steps are queued.
typedef struct {
  size_t count;        // Number of values: the loss and the metrics.
  const char **names;  // The values' names in reports, where the loss is always called "loss".
  double *values;      // The result of oar_meter_values().
  const oar_metrics *metrics;
  oar_fetch *fetches;  // One for each statistic.
  size_t fetch_count;
  // The first `count` sums are those of the values themselves, each batch weighted by its rows.
  // The elements of the other statistics follow. A reset leaves `totals.steps` as it is.
  oar_metric_totals totals;
  size_t sum_count;
  int64_t samples;  // Samples queued since the last reset.
  // Whether the totals began in a checkpoint that has only the first `count` sums. Until the next
  // reset, each value is then the weighted mean of the batches' values.
  bool has_only_means;
} oar_meter;

// Creates a meter in `arena` for the loss and the metrics that `training` names. Each must be a
// scalar, and must not take the name of another field in a line of metrics.
oar_error *oar_meter_create(oar_arena *arena, oar_executor *executor, const oar_training *training,
                            oar_meter *meter);

// Queues a training or inference step on the data set's current batch. As with
// oar_executor_queue(), an error may belong to an earlier step.
oar_error *oar_meter_queue(oar_meter *meter, oar_executor *executor, bool training,
                           const oar_dataset *dataset);

// ---- The executor must have been drained before these calls -------------------------------------

// Computes the values over all samples since the last reset. They last until the next call.
const double *oar_meter_values(oar_meter *meter);

void oar_meter_reset(oar_meter *meter);

// Adds the totals to a run record. If memory runs out, it frees the record and leaves NULL.
void oar_meter_save(const oar_meter *meter, json_t **record);

// Takes the totals of `samples` samples from a run record. Returns false if the record is damaged.
bool oar_meter_restore(oar_meter *meter, const json_t *record, int64_t samples);

#endif  // OARLOCK_TRAINER_METRICS_METER_H_
