// Decides which nodes can fail a step, and adds control edges from them.
#include "passes/schedule/fault_order.h"

#include "ops/primitive/loop.h"

bool oar_op_communicates(const oar_op *op) {
  if (!oar_is_loop(op)) return op->def->kind == OAR_KIND_ALL_REDUCE;
  OAR_EACH (part, oar_loop_body(op)->ops) {
    if (oar_op_communicates(*part)) return true;
  }
  return false;
}

// An all-reduce fails if another replica has.
static bool op_can_fail(const oar_op *op) {
  if (!oar_is_loop(op)) return op->def->explain || op->def->kind == OAR_KIND_ALL_REDUCE;
  OAR_EACH (part, oar_loop_body(op)->ops) {
    if (op_can_fail(*part)) return true;
  }
  return false;
}

static bool can_fail(const oar_node *node) {
  return node->op && !node->has_checked_indices && op_can_fail(node->op);
}

void oar_order_after_faults(const oar_dataflow *flow, size_t first, oar_node *node) {
  for (size_t i = first; i < node->index; i++) {
    oar_node *earlier = flow->nodes.items[i];
    if (can_fail(earlier)) oar_add_edge(flow, earlier, node);
  }
}

void oar_order_faults_after_loops(const oar_dataflow *flow) {
  oar_node *loop = NULL;
  OAR_EACH (item, flow->nodes) {
    oar_node *node = *item;
    if (loop && can_fail(node)) oar_add_edge(flow, loop, node);
    if (oar_node_runs(node, OAR_KIND_LOOP) && oar_op_communicates(node->op)) loop = node;
  }
}
