// The liveness analysis of dead-code elimination, which sees through loops.
#ifndef OARLOCK_PASSES_GRAPH_DCE_H_
#define OARLOCK_PASSES_GRAPH_DCE_H_

#include "framework/ir/graph.h"

// Returns, by id, whether a result or an effect needs each value. Returns NULL if memory ran out.
bool *oar_find_needed_values(const oar_graph *graph, oar_arena *arena);

#endif  // OARLOCK_PASSES_GRAPH_DCE_H_
