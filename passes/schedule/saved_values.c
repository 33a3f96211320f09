// Both rewrites are greedy, and look at one *expression* at a time: an elementwise node, with the
// elementwise nodes of its group that it is computed from. What those read are its *leaves*.
//
// A cost is in bytes for each element. Arithmetic counts as the bytes that a core could load from
// beyond its own cache in the same time.
#include "passes/schedule/saved_values.h"

#include "ops/primitive/map.h"

enum {
  MIN_ELEMENTS = 1 << 14,  // A smaller tensor is likely to stay in the cache.
  MAX_NODES = 32,          // Of an expression.
  MAX_READERS = 8,         // A value that more nodes read is left as it is.
};

#define STORE_COST 1.5       // For each byte, since a store must first load its cache line.
#define TRANSPOSED_COST 4.0  // For each byte that is loaded out of order.

typedef struct {
  oar_node *nodes[MAX_NODES];  // Each comes after those that it reads, so the root is last.
  size_t count;
  const oar_operand *leaves[3 * MAX_NODES];  // One for each buffer.
  size_t leaf_count;
} expression;

// ---- Expressions --------------------------------------------------------------------------------

static bool is_arithmetic(const oar_node *node) {
  bool computes = oar_node_runs(node, OAR_KIND_MAP) || oar_node_runs(node, OAR_KIND_CAST);
  return computes && node->kind == OAR_NODE_ELEMENTWISE && node->elements >= MIN_ELEMENTS;
}

static bool has_node(const expression *e, const oar_node *node) {
  for (size_t i = 0; i < e->count; i++) {
    if (e->nodes[i] == node) return true;
  }
  return false;
}

// Whether a buffer is in memory for the sake of anything but the nodes of `e`, which may be NULL.
static bool is_stored(const oar_dataflow_buffer *buffer, const expression *e) {
  if (!buffer->producer || buffer->is_result) return true;
  OAR_EACH (consumer, buffer->consumers) {
    if ((*consumer)->group != buffer->producer->group && !(e && has_node(e, *consumer)))
      return true;
  }
  return false;
}

static void add_leaf(expression *e, const oar_operand *leaf) {
  for (size_t i = 0; i < e->leaf_count; i++) {
    if (e->leaves[i]->buffer == leaf->buffer) return;
  }
  e->leaves[e->leaf_count++] = leaf;
}

// Adds a node to an expression, after what it reads. Returns false if there is too much of that.
static bool add_to_expression(expression *e, oar_node *node, size_t depth) {
  if (has_node(e, node)) return true;
  for (size_t i = 0; i < node->operand_count; i++) {
    const oar_operand *operand = &node->operands[i];
    oar_node *producer = oar_producer_of(operand->buffer);
    bool is_inner = producer && is_arithmetic(producer) && oar_is_whole_buffer(operand) &&
                    !is_stored(producer->outputs[0], NULL);
    if (e->count + depth >= MAX_NODES) return false;
    if (!is_inner) add_leaf(e, operand);
    if (is_inner && !add_to_expression(e, producer, depth + 1)) return false;
  }
  e->nodes[e->count++] = node;
  return true;
}

// Finds the expression of `root`, and returns whether it has one.
static bool find_expression(oar_node *root, expression *e) {
  e->count = e->leaf_count = 0;
  return is_arithmetic(root) && add_to_expression(e, root, 0);
}

static double bytes_per_element(const oar_buffer *buffer, const oar_node *root) {
  double size = (double)oar_dtype_size(oar_buffer_dtype(buffer));
  double share = (double)buffer->bytes / (double)root->elements;
  return share < size ? share : size;
}

// ---- Precomputation -----------------------------------------------------------------------------

// The one other group that computes all the leaves but constants, or NULL.
static oar_fusion_group *source_of_leaves(const expression *e, const oar_node *root) {
  oar_fusion_group *source = NULL;
  for (size_t i = 0; i < e->count; i++) {
    const oar_node *node = e->nodes[i];
    for (const oar_operand *read = node->operands; read < node->operands + node->operand_count;
         read++) {
      const oar_dataflow_buffer *buffer = oar_dataflow_buffer_of(read->buffer);
      if (read->buffer->role == OAR_BUFFER_CONSTANT || has_node(e, buffer->producer)) continue;
      if (!buffer->producer || buffer->is_fenced || !oar_is_whole_buffer(read)) return NULL;
      if (source && source != buffer->producer->group) return NULL;
      source = buffer->producer->group;
      if (source == root->group || source->traits.elements != root->elements) return NULL;
      if (!is_arithmetic(buffer->producer) && buffer->producer->kind != OAR_NODE_MATMUL)
        return NULL;
    }
  }
  return source;
}

static bool only_root_is_read(const expression *e) {
  for (size_t i = 0; i + 1 < e->count; i++) {
    OAR_EACH (consumer, e->nodes[i]->outputs[0]->consumers) {
      if (!has_node(e, *consumer)) return false;
    }
  }
  return true;
}

static void try_to_precompute(oar_dataflow *flow, oar_node *root) {
  expression e;
  if (!find_expression(root, &e)) return;
  oar_fusion_group *source = source_of_leaves(&e, root);
  if (!source || source->nodes.count + e.count > OAR_MAX_GROUP_NODES || !only_root_is_read(&e))
    return;
  size_t freed = 0;
  for (size_t i = 0; i < e.leaf_count; i++) {
    const oar_dataflow_buffer *leaf = oar_dataflow_buffer_of(e.leaves[i]->buffer);
    if (!is_stored(leaf, &e)) freed += leaf->buffer.bytes;
  }
  if (freed <= root->outputs[0]->buffer.bytes) return;
  for (size_t i = 0; i < e.count; i++) oar_move_node(flow, e.nodes[i], source);
}

void oar_precompute(oar_dataflow *flow) {
  for (size_t i = flow->nodes.count; i-- > 0 && !flow->scratch->failed;) {
    try_to_precompute(flow, flow->nodes.items[i]);
  }
}

// ---- What rematerialization gains ---------------------------------------------------------------

static double arithmetic_cost(const expression *e) {
  double cost = 0;
  for (size_t i = 0; i < e->count; i++) {
    const oar_op_def *def = e->nodes[i]->op->def;
    oar_map map = def->kind == OAR_KIND_MAP ? (oar_map)def->map : OAR_MAP_add;
    bool is_wide =
        oar_dtype_size(oar_buffer_dtype(e->nodes[i]->operands[0].buffer)) > sizeof(float);
    bool is_moderate = map == OAR_MAP_divide || map == OAR_MAP_sqrt || map == OAR_MAP_exp;
    bool is_slow = oar_map_is_transcendental(map) || map == OAR_MAP_power || map == OAR_MAP_fmod;
    cost += (is_wide ? 16 : 1) * (is_moderate ? 2 : is_slow ? 5 : 0.125);
  }
  return cost;
}

static bool group_reads(const oar_fusion_group *group, oar_buffer *buffer) {
  OAR_EACH (node, group->nodes) {
    for (size_t i = 0; i < (*node)->operand_count && (*node)->kind != OAR_NODE_MATMUL; i++) {
      if ((*node)->operands[i].buffer == buffer) return true;
    }
  }
  return false;
}

// What it costs `group` to load the leaves that it does not load anyway.
static double loading_cost(const expression *e, const oar_node *root,
                           const oar_fusion_group *group) {
  double cost = 0;
  for (size_t i = 0; i < e->leaf_count; i++) {
    if (group_reads(group, e->leaves[i]->buffer)) continue;
    const oar_view view = oar_view_coalesce(&e->leaves[i]->view);
    bool is_transposed = view.rank && view.strides[view.rank - 1] > 1;
    cost += bytes_per_element(e->leaves[i]->buffer, root) * (is_transposed ? TRANSPOSED_COST : 1);
  }
  return cost;
}

// What it costs to store the leaves that are not stored anyway.
static double storing_cost(const expression *e, const oar_node *root) {
  double cost = 0;
  for (size_t i = 0; i < e->leaf_count; i++) {
    const oar_dataflow_buffer *leaf = oar_dataflow_buffer_of(e->leaves[i]->buffer);
    if (!is_stored(leaf, NULL)) cost += STORE_COST * bytes_per_element(&leaf->buffer, root);
  }
  return cost;
}

// ---- What may be rematerialized -----------------------------------------------------------------

static size_t count_all_but_updates(const oar_node_list *nodes) {
  size_t count = 0;
  OAR_EACH (node, *nodes) count += (*node)->kind != OAR_NODE_UPDATE;
  return count;
}

// A node that is followed by more than its readers reads something that is overwritten later. Only
// an update can be made to wait for a copy of that node, and only that of a small state should.
static bool leaves_last(const expression *e, const oar_node *root) {
  for (size_t i = 0; i < e->count; i++) {
    const oar_node *node = e->nodes[i];
    if (count_all_but_updates(&node->successors) !=
        count_all_but_updates(&node->outputs[0]->consumers)) {
      return false;
    }
  }
  for (size_t i = 0; i < e->leaf_count; i++) {
    const oar_buffer *leaf = oar_canonical_buffer(e->leaves[i]->buffer);
    bool is_large = oar_element_count(&leaf->value->type) >= root->elements;
    if (leaf->role == OAR_BUFFER_STATE && is_large) return false;
  }
  return true;
}

// Whether all of a group's reads of the root's value could come from a register. The leaves must
// not take much more memory than that value, since they are kept as long as it would have been.
static bool can_recompute_in(const oar_fusion_group *group, const expression *e,
                             const oar_node *root) {
  const oar_buffer *value = &root->outputs[0]->buffer;
  if (group->traits.elements != root->elements || group->traits.commits) return false;
  if (group->nodes.count + e->count > OAR_MAX_GROUP_NODES) return false;
  OAR_EACH (item, root->outputs[0]->consumers) {
    const oar_node *reader = *item;
    if (reader->group != group) continue;
    if (reader->kind == OAR_NODE_MATMUL || reader->kind == OAR_NODE_STANDALONE) return false;
    for (size_t i = 0; i < reader->operand_count; i++) {
      const oar_operand *operand = &reader->operands[i];
      if (operand->buffer == value && !oar_is_whole_buffer(operand)) return false;
    }
  }
  return loading_cost(e, root, group) <= 1.125 * bytes_per_element(value, root);
}

// ---- Rematerialization --------------------------------------------------------------------------

// Adds a copy of a node to a group. It has the node's index, so it comes before the same readers.
static oar_node *copy_node(oar_dataflow *flow, const oar_node *node, oar_fusion_group *group) {
  oar_node *copy = oar_add_node(flow, (oar_node){.kind = node->kind,
                                                 .op = node->op,
                                                 .elements = node->elements,
                                                 .operand_count = node->operand_count,
                                                 .output_count = 1});
  if (!oar_add_output(flow, copy, 0, node->outputs[0]->buffer.value)) return NULL;
  copy->index = node->index;
  oar_move_node(flow, copy, group);
  for (size_t i = 0; i < node->operand_count; i++)
    oar_set_operand(flow, copy, i, node->operands[i]);
  OAR_EACH (successor, node->successors) {
    if ((*successor)->kind == OAR_NODE_UPDATE) oar_add_edge(flow, copy, *successor);
  }
  return copy;
}

// Gives a group its own copy of an expression. Each copy takes over the group's reads of its
// original, which includes those by the copies that were made before it.
static void recompute_in(oar_dataflow *flow, oar_fusion_group *group, const expression *e) {
  for (size_t i = e->count; i-- > 0;) {
    oar_buffer *original = &e->nodes[i]->outputs[0]->buffer;
    oar_node *copy = copy_node(flow, e->nodes[i], group);
    if (flow->scratch->failed) return;
    OAR_EACH (reader, group->nodes) {
      for (size_t k = 0; k < (*reader)->operand_count; k++) {
        const oar_operand *operand = &(*reader)->operands[k];
        if (operand->buffer != original) continue;
        const oar_operand replacement = {.buffer = &copy->outputs[0]->buffer,
                                         .view = operand->view};
        oar_clear_operand(*reader, k);
        oar_set_operand(flow, *reader, k, replacement);
      }
    }
  }
}

// The groups that load a value, and what each would gain by computing it instead.
typedef struct {
  oar_fusion_group *groups[MAX_READERS];
  double gains[MAX_READERS];
  size_t count;
  bool must_store;  // Something else needs the value in memory.
} reader_list;

static reader_list readers_of(const expression *e, const oar_node *root) {
  const oar_dataflow_buffer *value = root->outputs[0];
  reader_list readers = {.must_store = value->is_result};
  OAR_EACH (consumer, value->consumers) {
    oar_fusion_group *group = (*consumer)->group;
    bool is_known = group == root->group;
    for (size_t i = 0; i < readers.count; i++) is_known |= readers.groups[i] == group;
    if (is_known) continue;
    if (!can_recompute_in(group, e, root)) {
      readers.must_store = true;
      continue;
    }
    readers.gains[readers.count] =
        bytes_per_element(&value->buffer, root) - loading_cost(e, root, group) - arithmetic_cost(e);
    readers.groups[readers.count++] = group;
  }
  return readers;
}

static void try_to_rematerialize(oar_dataflow *flow, oar_node *root) {
  if (!root->group || !is_arithmetic(root)) return;
  const oar_dataflow_buffer *value = root->outputs[0];
  if (value->is_fenced || value->consumers.count > MAX_READERS || !is_stored(value, NULL)) return;
  expression e;
  if (!find_expression(root, &e) || !leaves_last(&e, root)) return;

  const reader_list readers = readers_of(&e, root);
  double storing = storing_cost(&e, root);
  double total = STORE_COST * bytes_per_element(&value->buffer, root) - storing;
  for (size_t i = 0; i < readers.count; i++) total += readers.gains[i];
  bool all_gain = !readers.must_store && total > 0;
  for (size_t i = 0; i < readers.count; i++) {
    if (all_gain || readers.gains[i] > storing) recompute_in(flow, readers.groups[i], &e);
  }
  for (size_t i = e.count; i-- > 0 && !flow->scratch->failed;) {
    const oar_dataflow_buffer *output = e.nodes[i]->outputs[0];
    if (!output->consumers.count && !output->is_result) oar_detach_node(e.nodes[i]);
  }
}

// Later values go first, so that their leaves are then considered with all their new readers. The
// second round finds the values whose own leaves have become cheap in the first.
void oar_rematerialize(oar_dataflow *flow) {
  size_t originals = flow->nodes.count;
  for (int round = 0; round < 2; round++) {
    for (size_t i = originals; i-- > 0 && !flow->scratch->failed;) {
      try_to_rematerialize(flow, flow->nodes.items[i]);
    }
  }
  size_t kept = 0;
  OAR_EACH (node, flow->nodes) {
    if ((*node)->group) flow->nodes.items[kept++] = *node;
  }
  flow->nodes.count = kept;
}
