// The nodes of gathers and scatters. A scatter always works in place. Its first input is copied
// first if something reads it later, or if it is a feed, a constant or a state.
//
// The exception is a chain of scatters and reshapes that leads from a state to that state's update.
// Its scatters write the state itself, in one of two ways that let a failed step change nothing:
//
// - A late write follows the barrier, as an update does, and its indices are checked before that.
//   This suits a scatter whose result only the update needs.
// - An early write runs as soon as it can, because the step reads its result. A gather first saves
//   the old rows, and the device puts them back if the step fails.
#ifndef OARLOCK_PASSES_SCHEDULE_INDEXING_NODES_H_
#define OARLOCK_PASSES_SCHEDULE_INDEXING_NODES_H_

#include "passes/schedule/locations.h"

// Finds the scatters that lead to updates. The walk over a step's graph needs this first.
void oar_find_state_writes(oar_bufferizer *self, const oar_graph *graph);

// Adds a gather or a scatter. A late write gets no node yet, and its result is given the location
// of its first input.
void oar_add_indexing(oar_bufferizer *self, const oar_op *op);

// Adds the nodes of the late writes. Every other reader of the states must have its node by now.
void oar_add_late_writes(oar_bufferizer *self, oar_node *barrier);

#endif  // OARLOCK_PASSES_SCHEDULE_INDEXING_NODES_H_
