// Splits metrics into statistics that add up over batches, and a formula that gives the metrics
// from their totals. A loss of sum(terms) / sum(weights) has those two sums as its statistics. So a
// metric comes out as it would on one batch of all the samples, however they were batched.
//
// A metric that relates samples to each other, as a contrastive loss does, has no such split. It is
// the mean of its batches' values, each weighted by its rows.
#ifndef OARLOCK_PASSES_METRICS_METRICS_H_
#define OARLOCK_PASSES_METRICS_METRICS_H_

#include "framework/ir/graph.h"

typedef enum {
  OAR_STATISTIC_MEAN,  // Each batch is weighted by its rows.
  OAR_STATISTIC_SUM,
  OAR_STATISTIC_PRODUCT,
  OAR_STATISTIC_LOGSUMEXP,
  OAR_STATISTIC_MAX,
  OAR_STATISTIC_MIN,
} oar_statistic_reduction;

typedef struct {
  const char *name;  // To fetch it by.
  oar_statistic_reduction reduction;
  oar_type type;
  const char *input;  // Of the formula,
  double *buffer;     // and where it reads that. NULL if it does not.
} oar_statistic;

// Starts as {0}.
typedef struct {
  oar_arena arena;
  const char **names;
  // The metrics themselves come first, and then the other means.
  OAR_LIST(oar_statistic) statistics;
  oar_graph *formula;  // Of static primitives, with a float64 result for each metric.
  void **buffers;      // For its values, by id.
  void **operands;     // Room for those of any one op.
} oar_metrics;

// Adds the statistics of the named scalars to a complete graph. The caller frees `metrics` whatever
// happens.
oar_error *oar_metrics_init(oar_graph *complete, const char *const *names, size_t count,
                            oar_metrics *metrics);
void oar_metrics_free(oar_metrics *metrics);

// `totals` has the elements of each statistic in turn. Those of a mean are sums over `samples`.
void oar_metrics_compute(const oar_metrics *metrics, const double *totals, int64_t samples,
                         double *values);

#endif  // OARLOCK_PASSES_METRICS_METRICS_H_
