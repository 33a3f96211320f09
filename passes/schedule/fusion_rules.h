// The legality of fusion: whether the nodes of two groups can be one body (body.h).
#ifndef OARLOCK_PASSES_SCHEDULE_FUSION_RULES_H_
#define OARLOCK_PASSES_SCHEDULE_FUSION_RULES_H_

#include "passes/graph/target.h"
#include "passes/schedule/dataflow.h"

// Whether a node becomes instructions of a body, and so can share a kernel with other nodes.
static inline bool oar_node_is_fusible(const oar_node *node) {
  switch (node->kind) {
    case OAR_NODE_COPY:
    case OAR_NODE_ELEMENTWISE:
    case OAR_NODE_ROW_REDUCTION:
    case OAR_NODE_COLUMN_REDUCTION:
    case OAR_NODE_MATMUL:
    case OAR_NODE_UPDATE: return true;
    case OAR_NODE_STANDALONE:
    case OAR_NODE_BARRIER: break;
  }
  return false;
}

// Whether `target` could run the nodes of both groups as one kernel. If so, sets `fused` to the
// traits of their union. Dependencies through other groups are left to cycle_check.h.
bool oar_can_be_one_kernel(const oar_target *target, const oar_fusion_group *a,
                           const oar_fusion_group *b, oar_fusion_traits *fused);

#endif  // OARLOCK_PASSES_SCHEDULE_FUSION_RULES_H_
