// Adds buffers, nodes and edges to a dataflow graph, and moves and removes them.
#include "passes/schedule/dataflow.h"

void *oar_copy_to_schedule(const oar_dataflow *flow, const void *items, size_t count, size_t size) {
  void *copy = oar_arena_copy(flow->schedule_arena, items, count, size);
  if (!copy) flow->scratch->failed = true;
  return copy;
}

oar_buffer *oar_add_buffer(const oar_dataflow *flow, oar_buffer_role role, const oar_value *value) {
  const oar_dataflow_buffer added = {
      .buffer = {.role = role, .value = value, .bytes = oar_byte_count(&value->type)}};
  oar_dataflow_buffer *copy = oar_copy_to_schedule(flow, &added, 1, sizeof added);
  return copy ? &copy->buffer : NULL;
}

// The traits of a group that holds only this node.
static oar_fusion_traits traits_of(const oar_node *node) {
  oar_fusion_traits traits = {
      .elements = node->elements, .columns = node->columns, .slab_rows = node->slab_rows};
  switch (node->kind) {
    case OAR_NODE_ROW_REDUCTION: traits.reduces_rows = true; break;
    case OAR_NODE_MATMUL: traits.matmul = node; break;
    case OAR_NODE_UPDATE: traits.commits = true; break;
    case OAR_NODE_COPY:
    case OAR_NODE_ELEMENTWISE:
    case OAR_NODE_COLUMN_REDUCTION:
    case OAR_NODE_STANDALONE:
    case OAR_NODE_BARRIER: break;
  }
  return traits;
}

oar_node *oar_add_node(oar_dataflow *flow, oar_node node) {
  oar_arena *arena = flow->scratch;
  node.index = flow->nodes.count;
  node.operands = OAR_NEW(arena, oar_operand, node.operand_count);
  node.outputs = OAR_NEW(arena, oar_dataflow_buffer *, node.output_count);
  node.group = OAR_NEW(arena, oar_fusion_group, 1);
  oar_node *added = oar_arena_copy(arena, &node, 1, sizeof node);
  if (arena->failed) return NULL;

  OAR_PUSH(arena, flow->nodes, added);
  OAR_PUSH(arena, added->group->nodes, added);
  added->group->traits = traits_of(added);
  return added;
}

void oar_add_edge(const oar_dataflow *flow, oar_node *earlier, oar_node *later) {
  if (!earlier || !later || earlier == later) return;
  OAR_PUSH(flow->scratch, earlier->successors, later);
  OAR_PUSH(flow->scratch, later->predecessors, earlier);
}

void oar_add_consumer(const oar_dataflow *flow, oar_buffer *buffer, oar_node *node) {
  OAR_PUSH(flow->scratch, oar_dataflow_buffer_of(buffer)->consumers, node);
  oar_add_edge(flow, oar_producer_of(buffer), node);
}

void oar_set_operand(const oar_dataflow *flow, oar_node *node, size_t index, oar_operand operand) {
  if (!node || !operand.buffer) return;
  node->operands[index] = operand;
  oar_add_consumer(flow, operand.buffer, node);
}

oar_buffer *oar_add_output(const oar_dataflow *flow, oar_node *node, size_t index,
                           const oar_value *value) {
  oar_buffer *buffer = node ? oar_add_buffer(flow, OAR_BUFFER_TEMPORARY, value) : NULL;
  if (!buffer) return NULL;
  node->outputs[index] = oar_dataflow_buffer_of(buffer);
  node->outputs[index]->producer = node;
  return buffer;
}

// Removes one occurrence of a node from a list, and keeps the order of the others.
static void remove_from(oar_node_list *list, const oar_node *node) {
  size_t at = list->count - 1;
  while (list->items[at] != node) at--;
  list->count--;
  memmove(list->items + at, list->items + at + 1, (list->count - at) * sizeof(oar_node *));
}

static void remove_edge(oar_node *earlier, oar_node *later) {
  remove_from(&earlier->successors, later);
  remove_from(&later->predecessors, earlier);
}

void oar_clear_operand(oar_node *node, size_t index) {
  oar_dataflow_buffer *buffer = oar_dataflow_buffer_of(node->operands[index].buffer);
  remove_from(&buffer->consumers, node);
  if (buffer->producer) remove_edge(buffer->producer, node);
  node->operands[index] = (oar_operand){0};
}

void oar_insert_node(const oar_dataflow *flow, oar_node *node, oar_fusion_group *group) {
  if (!OAR_PUSH(flow->scratch, group->nodes, node)) return;
  oar_node **sorted = group->nodes.items;
  size_t position = group->nodes.count - 1;
  for (; position > 0 && sorted[position - 1]->index > node->index; position--) {
    sorted[position] = sorted[position - 1];
  }
  sorted[position] = node;
  node->group = group;
}

void oar_move_node(const oar_dataflow *flow, oar_node *node, oar_fusion_group *group) {
  remove_from(&node->group->nodes, node);
  oar_insert_node(flow, node, group);
}

void oar_detach_node(oar_node *node) {
  for (size_t i = 0; i < node->operand_count; i++) oar_clear_operand(node, i);
  while (node->successors.count) remove_edge(node, node->successors.items[0]);
  while (node->predecessors.count) remove_edge(node->predecessors.items[0], node);
  remove_from(&node->group->nodes, node);
  node->group = NULL;
}
