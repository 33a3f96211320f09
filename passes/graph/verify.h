// The graph verifier, which catches a pass that leaves a graph broken.
#ifndef OARLOCK_PASSES_GRAPH_VERIFY_H_
#define OARLOCK_PASSES_GRAPH_VERIFY_H_

#include "framework/ir/graph.h"

// Returns an error unless the graph is in single-assignment form, with its ops in an order in which
// they can run, and with no reference to a value of another graph.
oar_error *oar_verify_graph(const oar_graph *graph);

#endif  // OARLOCK_PASSES_GRAPH_VERIFY_H_
