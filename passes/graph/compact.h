// Compaction, which is a copying garbage collection of a graph.
//
// The passes leave a graph's two arenas full of the ops and attributes that they have replaced. A
// plan is cached for a long time, so it keeps a copy of only what is still reachable.
#ifndef OARLOCK_PASSES_GRAPH_COMPACT_H_
#define OARLOCK_PASSES_GRAPH_COMPACT_H_

#include "framework/ir/graph.h"

// Copies a graph that was compiled from `complete`. The copy borrows only from `complete` and from
// `persistent`, so the original and its persistent arena may then be freed.
oar_error *oar_compact_graph(const oar_graph *graph, const oar_graph *complete,
                             oar_arena *persistent, oar_graph **copy);

#endif  // OARLOCK_PASSES_GRAPH_COMPACT_H_
