// The stage before bufferization: moves the readers of a tensor ahead of a scatter into it.
//
// A scatter can work in place only if nothing reads its first input later. Programs often do read
// it later, for no reason but the order in which they were written.
#ifndef OARLOCK_PASSES_SCHEDULE_OLD_READERS_H_
#define OARLOCK_PASSES_SCHEDULE_OLD_READERS_H_

#include "framework/ir/graph.h"

// Reorders and renumbers the ops of a graph and of its loops' bodies. It sets `scratch->failed` if
// memory runs out.
void oar_hoist_old_readers(oar_graph *graph, oar_arena *scratch);

#endif  // OARLOCK_PASSES_SCHEDULE_OLD_READERS_H_
