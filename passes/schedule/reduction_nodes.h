// Bufferization of reductions. Legalization has left only those of a matrix, to [rows, 1] or to
// [1, columns], and those of [slabs, rows, columns] to [slabs, 1, columns].
#ifndef OARLOCK_PASSES_SCHEDULE_REDUCTION_NODES_H_
#define OARLOCK_PASSES_SCHEDULE_REDUCTION_NODES_H_

#include "passes/schedule/locations.h"

// Adds the op's nodes, and locates its result.
void oar_add_reduction(oar_bufferizer *self, const oar_op *op);

#endif  // OARLOCK_PASSES_SCHEDULE_REDUCTION_NODES_H_
