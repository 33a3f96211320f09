// The edges that make a failed step change nothing.
//
// A fault is a run-time check that fails, such as an index out of range. Each all-reduce waits for
// the nodes before it that can fault, and so carries the news to the other replicas. The barrier
// before the updates waits for the last all-reduce, and for whatever can fault after that. A loop
// can fail if its body can, and counts as an all-reduce if its body has one.
#ifndef OARLOCK_PASSES_SCHEDULE_FAULT_ORDER_H_
#define OARLOCK_PASSES_SCHEDULE_FAULT_ORDER_H_

#include "passes/schedule/dataflow.h"

// Makes `node` wait for each earlier node that can fail, starting with the node at index `first`.
// An all-reduce counts as able to fail, so these edges also keep all-reduces in the graph's order.
void oar_order_after_faults(const oar_dataflow *flow, size_t first, oar_node *node);

// Makes each node that can fail wait for any earlier loop that communicates. A replica that failed
// just before such a loop would skip all-reduces that the others wait in.
void oar_order_faults_after_loops(const oar_dataflow *flow);

// Whether an op is an all-reduce, or a loop that holds one.
bool oar_op_communicates(const oar_op *op);

#endif  // OARLOCK_PASSES_SCHEDULE_FAULT_ORDER_H_
