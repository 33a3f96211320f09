// Decides which nodes can fail a step, and adds control edges from them.
#include "passes/schedule/fault_order.h"

#include "ops/primitive/loop.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"

// The size of the axis that a gather or a scatter indexes.
static int64_t indexed_size(const oar_op *op) {
  return oar_extents_around(&op->inputs[0]->type, oar_int_attribute(op, "axis")).size;
}

// Whether an earlier gather checks a scatter's indices against the same size. That holds for the
// scatter that is a gather's gradient, which can then fail only if the gather has. Such a scatter
// comes at the end of the backward pass, so waiting for it would hold up every update.
static bool repeats_a_gather(const oar_node *scatter) {
  enum { INDICES = 1 };  // The position of that input in both ops.
  const oar_dataflow_buffer *indices = oar_dataflow_buffer_of(scatter->operands[INDICES].buffer);
  OAR_EACH (consumer, indices->consumers) {
    const oar_node *other = *consumer;
    if (!oar_node_runs(other, OAR_KIND_GATHER) || other->index > scatter->index) continue;
    bool same_indices = other->op->inputs[INDICES] == scatter->op->inputs[INDICES];
    if (same_indices && indexed_size(other->op) == indexed_size(scatter->op)) return true;
  }
  return false;
}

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
  if (oar_node_runs(node, OAR_KIND_SCATTER_ADD)) return !repeats_a_gather(node);
  return node->op && op_can_fail(node->op);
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
