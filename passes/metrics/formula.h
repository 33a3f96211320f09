// Rewrites metrics as a formula of statistics that can be accumulated from batch to batch.
//
// A loss of sum(terms) / sum(weights), for example, has those two sums as its statistics, and their
// quotient as its formula. So the metric comes out as it would on one batch of all the samples,
// however they were batched.
//
// A metric that relates samples to each other, as a contrastive loss does, has no such formula. It
// is reported as the mean of its batches' values, each weighted by its number of samples.
#ifndef OARLOCK_PASSES_METRICS_FORMULA_H_
#define OARLOCK_PASSES_METRICS_FORMULA_H_

#include "framework/ir/graph.h"

// How the values that a statistic has in several batches combine into its total.
typedef enum {
  OAR_STATISTIC_MEAN,  // Each batch is weighted by its number of samples.
  OAR_STATISTIC_SUM,
  OAR_STATISTIC_PRODUCT,
  OAR_STATISTIC_LOGSUMEXP,
  OAR_STATISTIC_MAX,
  OAR_STATISTIC_MIN,
} oar_statistic_reduction;

// A statistic that each step computes, and whose total the formula takes as an input.
typedef struct {
  oar_value *value;  // The statistic of one batch, in the complete graph. It is small and static.
  oar_statistic_reduction reduction;
  const char *name;  // The name of the formula's float64 input for the total.
} oar_formula_input;

typedef struct {
  oar_graph *graph;  // Has a float64 result for each metric. It may still hold composites.
  // The first inputs are the means of the metrics themselves, in order, whether used or not.
  OAR_LIST(oar_formula_input) inputs;
} oar_formula;

// Derives the formula of the named scalars, and appends the ops that compute its statistics to the
// complete graph. The formula's names live in `persistent`, and its list of inputs in `scratch`.
// The caller frees `formula->graph`, even after an error.
oar_error *oar_derive_formula(oar_graph *complete, const char *const *names, size_t count,
                              oar_arena *persistent, oar_arena *scratch, oar_formula *formula);

#endif  // OARLOCK_PASSES_METRICS_FORMULA_H_
