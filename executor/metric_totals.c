// Folds the results of a step into the metric totals, in float64.
#include "executor/metric_totals.h"

#include <math.h>

#include "framework/ir/tensor.h"

// log(exp(a) + exp(b)), without overflow.
static double log_add_exp(double a, double b) {
  if (a == b) return a + M_LN2;  // The difference of equal infinities would be NaN.
  return fmax(a, b) + log1p(exp(-fabs(a - b)));
}

// A NaN stays in the total, whatever the kind of fold.
static double fold(oar_statistic_reduction kind, double total, double value, double weight) {
  switch (kind) {
    case OAR_STATISTIC_MEAN: return total + weight * value;
    case OAR_STATISTIC_SUM: return total + value;
    case OAR_STATISTIC_PRODUCT: return total * value;
    case OAR_STATISTIC_LOGSUMEXP: return log_add_exp(total, value);
    case OAR_STATISTIC_MAX: return value > total || isnan(value) ? value : total;
    case OAR_STATISTIC_MIN: return value < total || isnan(value) ? value : total;
  }
  return total;
}

void oar_metric_totals_add(oar_metric_totals *totals, const oar_fetch *results, size_t count) {
  double *total = totals->sums;
  for (size_t i = 0; i < count; i++) {
    const oar_statistic *statistic = &totals->statistics[i];
    for (int64_t k = 0; k < oar_element_count(&statistic->type); k++) {
      double value = oar_load_float(results[i].dtype, results[i].result, k);
      *total = fold(statistic->reduction, *total, value, totals->weight);
      total++;
    }
  }
  totals->steps++;
}
