// How each value of a graph with open sizes depends on the batch.
#ifndef OARLOCK_PASSES_METRICS_BATCH_ANALYSIS_H_
#define OARLOCK_PASSES_METRICS_BATCH_ANALYSIS_H_

#include "framework/ir/graph.h"

typedef struct {
  bool is_fed;  // It depends on an input.
  // It depends on the batch as a whole: on its size, or on several samples at once.
  bool mixes_samples;
} oar_batch_traits;

// The caller sets the first three. The graph may grow, but not shrink.
typedef struct {
  oar_graph *graph;
  oar_arena *arena;
  const bool
      *is_live;  // By index: the ops that will run. Their inputs are fed a row for each sample.
  OAR_LIST(oar_size) batch_sizes;  // The open leading sizes of the inputs.
  OAR_LIST(oar_batch_traits) by_value;
  size_t ops_seen;
} oar_batch_analysis;

oar_batch_traits oar_batch_traits_of(oar_batch_analysis *flow, const oar_value *value);

// How many times the batch size is a factor of a size, or of a value's number of elements.
int oar_batch_degree(const oar_batch_analysis *flow, oar_size size);
int oar_value_batch_degree(const oar_batch_analysis *flow, const oar_value *value);

#endif  // OARLOCK_PASSES_METRICS_BATCH_ANALYSIS_H_
