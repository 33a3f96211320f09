// A forward dataflow analysis of how each value depends on the batch. It works on a graph that
// still has its dynamic sizes, where the batch size is a symbol that shapes can be searched for.
#ifndef OARLOCK_PASSES_METRICS_BATCH_ANALYSIS_H_
#define OARLOCK_PASSES_METRICS_BATCH_ANALYSIS_H_

#include "framework/ir/graph.h"

typedef struct {
  bool is_fed;  // Whether the value depends on an input.
  // Whether the value depends on the batch as a whole: on its size, or on several samples at once.
  bool mixes_samples;
} oar_batch_traits;

// The caller sets the first three fields and zeroes the rest. Ops may be appended to the graph
// between queries, but none may be removed.
typedef struct {
  oar_graph *graph;
  oar_arena *arena;  // Holds the lists below.
  // The ops that will run, by index. Only the inputs among these say what the batch size is.
  const bool *is_live;

  OAR_LIST(oar_size) batch_sizes;     // The dynamic leading sizes of the live inputs.
  OAR_LIST(oar_batch_traits) traits;  // The traits of each value, by id.
  size_t analysed_op_count;
} oar_batch_analysis;

// Returns the traits of a value, after analysing any ops that are new since the last query.
oar_batch_traits oar_batch_traits_of(oar_batch_analysis *analysis, const oar_value *value);

// Returns the degree of `size` as a monomial in the batch size: 0 for 10, 1 for 10 * batch, and 2
// for batch * batch. oar_batch_traits_of() must have been called first.
int oar_batch_degree(const oar_batch_analysis *analysis, oar_size size);

// Returns the batch degree of a value's number of elements.
int oar_value_batch_degree(const oar_batch_analysis *analysis, const oar_value *value);

#endif  // OARLOCK_PASSES_METRICS_BATCH_ANALYSIS_H_
