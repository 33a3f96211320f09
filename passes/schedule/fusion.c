// Greedy producer-consumer fusion with a cycle check.
//
// The nodes are taken in order, and each merges its group with those of its operands' producers. A
// merge needs two things: the groups must fit one kernel (fusion_rules.h), and no third group may
// have to run between them (cycle_check.h). Merging has no cost model. Its one heuristic
// is that a consumer of a saved activation waits until the other nodes have merged. The updates
// wait longer still, until saved_values.h has settled which nodes read their states.
#include "passes/schedule/fusion.h"

#include "passes/schedule/convolution_epilogues.h"
#include "passes/schedule/cycle_check.h"
#include "passes/schedule/fusion_rules.h"
#include "passes/schedule/saved_values.h"

typedef struct {
  oar_dataflow *flow;
  const oar_target *target;
  oar_cycle_check cycle_check;
  size_t last_matmul;      // Index of the latest matmul node. See is_saved_activation().
  oar_node_list deferred;  // Nodes that get another try at their producers after all the others.
} fuser;

// The cheap tests come first, and the search for a cycle last.
static bool try_to_fuse(fuser *f, oar_fusion_group *producer, const oar_fusion_group *consumer) {
  if (producer == consumer) return false;
  if (producer->nodes.count + consumer->nodes.count > OAR_MAX_GROUP_NODES) return false;
  oar_fusion_traits fused;
  if (!oar_can_be_one_kernel(f->target, producer, consumer, &fused)) return false;
  if (oar_may_form_cycle(&f->cycle_check, producer, consumer)) return false;
  OAR_EACH (node, consumer->nodes) oar_insert_node(f->flow, *node, producer);
  producer->traits = fused;
  return true;
}

// Whether a temporary was already stored for another kernel by the time of the latest matmul, as an
// activation is when the backward pass reads it.
//
// A node such as the 1 - y of a sigmoid's gradient reads nothing else. If it fused with y's
// producer, it would run in the forward pass, and its value would have to be saved as well. So it
// is deferred, which lets its own consumers fuse with it first.
static bool is_saved_activation(const fuser *f, const oar_dataflow_buffer *buffer) {
  if (buffer->producer->index >= f->last_matmul) return false;
  OAR_EACH (consumer, buffer->consumers) {
    if ((*consumer)->index > f->last_matmul) break;
    if ((*consumer)->group != buffer->producer->group) return true;
  }
  return false;
}

// Tries to fuse a node's group with the producer of each operand. Returns whether any merge worked.
static bool fuse_with_producers(fuser *f, oar_node *node, bool may_defer) {
  if (!oar_node_is_fusible(node)) return false;
  bool has_fused = false;
  for (size_t i = 0; i < node->operand_count; i++) {
    const oar_dataflow_buffer *buffer = oar_dataflow_buffer_of(node->operands[i].buffer);
    if (!buffer->producer) continue;
    if (may_defer && is_saved_activation(f, buffer)) {
      OAR_PUSH(f->flow->scratch, f->deferred, node);
    } else if (try_to_fuse(f, buffer->producer->group, node->group)) {
      has_fused = true;
    }
  }
  return has_fused;
}

// Once a group reduces rows, it can also compute values that have one element for each row, so
// producers that its nodes were refused may fit after all. A merge replaces `reduction->group`.
static void retry_group(fuser *f, const oar_node *reduction) {
  for (size_t i = 0; i < reduction->group->nodes.count; i++) {
    fuse_with_producers(f, reduction->group->nodes.items[i], /*may_defer=*/true);
  }
}

// Whether a node has found no producer to fuse with, and would still gain from sharing its load.
// A bias's gradient is one. So is the copy that a loop's body makes to stack an argument as it is.
static bool wants_sibling(const fuser *f, const oar_node *node) {
  bool is_stacking = node->kind == OAR_NODE_COPY && f->flow->is_loop_body;
  return node->group->nodes.count == 1 && (is_stacking || node->kind == OAR_NODE_COLUMN_REDUCTION);
}

// Joins a node to another kernel that reads its operand.
static void fuse_with_sibling(fuser *f, const oar_node *node) {
  enum { MAX_TRIES = 8 };
  const oar_node_list *siblings = &oar_dataflow_buffer_of(node->operands[0].buffer)->consumers;
  for (size_t i = 0; i < siblings->count && i < MAX_TRIES; i++) {
    oar_fusion_group *other = siblings->items[i]->group;
    // A matmul loads its operands apart from its body, so a reduction would gain nothing there.
    bool is_futile = siblings->items[i]->kind == OAR_NODE_MATMUL && node->kind != OAR_NODE_COPY;
    if (other == node->group || is_futile) continue;
    if (!oar_may_form_cycle(&f->cycle_check, node->group, other) &&
        try_to_fuse(f, other, node->group))
      return;
  }
}

static void fuse_computation(fuser *f) {
  OAR_EACH (item, f->flow->nodes) {
    oar_node *node = *item;
    f->cycle_check.last_node = node->index;
    if (f->flow->scratch->failed || node->kind == OAR_NODE_UPDATE) continue;
    if (node->kind == OAR_NODE_MATMUL) f->last_matmul = node->index;
    bool has_fused = fuse_with_producers(f, node, /*may_defer=*/true);
    if (has_fused && node->kind == OAR_NODE_ROW_REDUCTION) retry_group(f, node);
  }
  OAR_EACH (node, f->deferred) {
    if (!f->flow->scratch->failed) fuse_with_producers(f, *node, /*may_defer=*/false);
  }
}

void oar_fuse(oar_dataflow *flow, const oar_target *target) {
  fuser f = {.flow = flow, .target = target, .cycle_check = oar_start_cycle_check(flow->scratch)};
  fuse_computation(&f);
  oar_precompute(flow);
  oar_rematerialize(flow);
  OAR_EACH (node, flow->nodes) {
    if (flow->scratch->failed) return;
    if ((*node)->kind == OAR_NODE_UPDATE) fuse_with_producers(&f, *node, /*may_defer=*/false);
    if (wants_sibling(&f, *node)) fuse_with_sibling(&f, *node);
  }
  oar_fuse_convolution_epilogues(flow, &f.cycle_check);
}
