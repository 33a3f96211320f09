// The interface of a graph pass.
//
// The file passes.h of each folder lists its passes. The table in passes/pipeline.c says which
// passes run, in what order, and why.
#ifndef OARLOCK_PASSES_GRAPH_PASS_H_
#define OARLOCK_PASSES_GRAPH_PASS_H_

#include "framework/ir/graph.h"
#include "passes/graph/call.h"
#include "passes/graph/target.h"

// What the passes are compiling, and for which device.
typedef struct {
  const oar_graph *complete;  // The graph that compilation starts from. No pass changes it.
  const oar_call *call;
  oar_arena *persistent;  // Holds the names and attributes that passes create.
  const oar_target *target;
} oar_pass_context;

// A pass changes `*graph` in place, or frees it and stores a new graph there. After an error,
// `*graph` can only be freed.
typedef oar_error *oar_pass(oar_graph **graph, const oar_pass_context *context);

#endif  // OARLOCK_PASSES_GRAPH_PASS_H_
