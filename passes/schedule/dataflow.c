// Adds buffers, nodes and edges to a dataflow graph.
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
      .elements = node->elements, .columns = node->columns, .reduces = OAR_REDUCES_NOTHING};
  switch (node->kind) {
    case OAR_NODE_ROW_REDUCTION: traits.reduces = OAR_REDUCES_ROWS; break;
    case OAR_NODE_COLUMN_REDUCTION: traits.reduces = OAR_REDUCES_COLUMNS; break;
    case OAR_NODE_MATMUL: traits.matmul = node; break;
    case OAR_NODE_UPDATE: traits.commits = true; break;
    case OAR_NODE_COPY:
    case OAR_NODE_ELEMENTWISE:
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
