// Metrics over many batches. Each step fetches some statistics, the caller accumulates their
// totals, and a small compiled formula gives the metrics from those totals. formula.h says how the
// statistics are chosen.
#ifndef OARLOCK_PASSES_METRICS_METRICS_H_
#define OARLOCK_PASSES_METRICS_METRICS_H_

#include "framework/ir/graph.h"
#include "passes/metrics/formula.h"

// A value that each step must fetch, and whose total the caller accumulates.
typedef struct {
  const char *name;  // The name to fetch it by.
  oar_statistic_reduction reduction;
  oar_type type;
  const char *input_name;  // The formula's input for the total.
  double *input_buffer;    // The buffer of `input_name`, or NULL if the formula does not read it.
} oar_statistic;

// Initialise it as {0}.
typedef struct {
  oar_arena arena;
  const char **names;  // The metrics' names.
  // The means come first, starting with those of the metrics themselves.
  OAR_LIST(oar_statistic) statistics;
  oar_graph *formula;  // A graph of static primitives, with a float64 result for each metric.
  void **buffers;      // A buffer for each of the formula's values, by id.
  void **operands;     // Room for the pointers to the inputs and outputs of any one op.
} oar_metrics;

// Prepares to compute the named scalars, and adds their statistics to the complete graph. After an
// error, that graph is as it was. Either way, the caller must call oar_metrics_free().
oar_error *oar_metrics_init(oar_graph *complete, const char *const *names, size_t count,
                            oar_metrics *metrics);

void oar_metrics_free(oar_metrics *metrics);

// Stores the value of each metric in `values`, or NaNs if an op of the formula fails. `totals`
// holds the elements of each statistic in order. For a mean, those are sums over all the `samples`.
//
// This allocates nothing. It writes the buffers in `metrics`, so one thread at a time may call it.
void oar_metrics_compute(const oar_metrics *metrics, const double *totals, int64_t samples,
                         double *values);

#endif  // OARLOCK_PASSES_METRICS_METRICS_H_
