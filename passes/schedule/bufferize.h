// The scheduler's first stage: turns a graph of values into a dataflow graph over buffers.
#ifndef OARLOCK_PASSES_SCHEDULE_BUFFERIZE_H_
#define OARLOCK_PASSES_SCHEDULE_BUFFERIZE_H_

#include "passes/graph/target.h"
#include "passes/schedule/dataflow.h"

// Adds the nodes for a graph of static primitives to an empty `flow`, each in a group of its own.
void oar_bufferize(const oar_graph *graph, const oar_target *target, oar_dataflow *flow);

// Does the same for the body of a loop's node, and lists the carries and the rows of its kernel.
void oar_bufferize_body(const oar_node *node, const oar_target *target, oar_dataflow *flow,
                        oar_loop_kernel *loop);

#endif  // OARLOCK_PASSES_SCHEDULE_BUFFERIZE_H_
