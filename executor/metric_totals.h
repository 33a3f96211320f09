// Totals of the results of steps.
#ifndef OARLOCK_EXECUTOR_METRIC_TOTALS_H_
#define OARLOCK_EXECUTOR_METRIC_TOTALS_H_

#include "passes/graph/metrics.h"

typedef struct {
  const oar_statistic *statistics;  // One for each result. The means come first.
  int64_t mean_count;
  double weight;  // Of a step in the means. It may change only when the shapes of the feeds do.
  double *sums;   // For each element of each result.
  int64_t steps;  // That have succeeded.
} oar_metric_totals;

#endif  // OARLOCK_EXECUTOR_METRIC_TOTALS_H_
