// Running totals of the statistics that steps fetch, from which the metrics of an epoch are
// computed. passes/metrics/metrics.h says how a metric is broken into statistics.
#ifndef OARLOCK_EXECUTOR_METRIC_TOTALS_H_
#define OARLOCK_EXECUTOR_METRIC_TOTALS_H_

#include "passes/metrics/metrics.h"

typedef struct {
  const oar_statistic *statistics;  // One for each fetch of a step.
  int64_t mean_count;               // The number of statistics that are means. They come first.
  // The weight of each step in the means. It may change only when the shapes of the feeds do.
  double weight;
  double *sums;   // A total for each element of each statistic, in order.
  int64_t steps;  // The number of steps that have succeeded.
} oar_metric_totals;

// Adds the `count` fetched results of one step to the totals, on the host.
void oar_metric_totals_add(oar_metric_totals *totals, const oar_fetch *results, size_t count);

#endif  // OARLOCK_EXECUTOR_METRIC_TOTALS_H_
