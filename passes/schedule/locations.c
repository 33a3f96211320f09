// Keeps the table of locations, and for each buffer the last use of any value that lies in it. An
// op may write over a buffer if it is that last use.
#include "passes/schedule/locations.h"

oar_operand oar_whole_buffer(oar_buffer *buffer) {
  if (!buffer) return (oar_operand){0};
  return (oar_operand){.buffer = buffer, .view = oar_view_dense(&buffer->value->type)};
}

void oar_set_location(oar_bufferizer *self, const oar_value *value, oar_operand location) {
  self->locations[value->id] = location;
  oar_dataflow_buffer *buffer = oar_dataflow_buffer_of(location.buffer);
  size_t last_use = self->last_uses[value->id];
  if (buffer && last_use > buffer->last_use) buffer->last_use = last_use;
}

void oar_locate_output(oar_bufferizer *self, oar_node *node, size_t index) {
  const oar_value *value = node->op->outputs[index];
  oar_set_location(self, value, oar_whole_buffer(oar_add_output(self->flow, node, index, value)));
}

oar_node *oar_add_standalone(oar_bufferizer *self, const oar_op *op, const oar_operand *operands) {
  oar_node *node = oar_add_node(self->flow, (oar_node){.kind = OAR_NODE_STANDALONE,
                                                       .op = op,
                                                       .operand_count = op->input_count,
                                                       .output_count = op->output_count});
  if (!node) return NULL;
  for (size_t i = 0; i < op->input_count; i++) oar_set_operand(self->flow, node, i, operands[i]);
  for (size_t i = 0; i < op->output_count; i++) oar_locate_output(self, node, i);
  return oar_bufferizer_failed(self) ? NULL : node;
}

oar_operand oar_add_copy(oar_bufferizer *self, const oar_value *value) {
  int64_t elements = oar_element_count(&value->type);
  if (!elements) return oar_whole_buffer(oar_add_buffer(self->flow, OAR_BUFFER_TEMPORARY, value));
  const oar_node copy = {
      .kind = OAR_NODE_COPY, .elements = elements, .operand_count = 1, .output_count = 1};
  oar_node *node = oar_add_node(self->flow, copy);
  oar_set_operand(self->flow, node, 0, self->locations[value->id]);
  return oar_whole_buffer(oar_add_output(self->flow, node, 0, value));
}

oar_operand oar_dense_location(oar_bufferizer *self, const oar_value *value) {
  oar_operand location = self->locations[value->id];
  return oar_is_whole_buffer(&location) ? location : oar_add_copy(self, value);
}

// ---- Working in place ---------------------------------------------------------------------------

static bool is_writable(const oar_dataflow_buffer *root) {
  return root->buffer.role == OAR_BUFFER_TEMPORARY && !root->is_borrowed;
}

bool oar_is_overwritable(const oar_bufferizer *self, const oar_value *input, const oar_op *op) {
  const oar_operand *location = &self->locations[input->id];
  const oar_dataflow_buffer *buffer = oar_dataflow_buffer_of(location->buffer);
  if (!self->target->optimize || !oar_is_whole_buffer(location)) return false;
  if (buffer->last_use > op->index || buffer->is_borrowed) return false;
  if (!is_writable(oar_root_of(location->buffer))) return false;

  size_t reads = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && self->locations[op->inputs[i]->id].buffer == location->buffer) reads++;
  }
  return reads == 1;
}

oar_operand oar_overwritable_location(oar_bufferizer *self, const oar_value *input,
                                      const oar_op *op) {
  if (oar_is_overwritable(self, input, op)) return self->locations[input->id];
  return oar_add_copy(self, input);
}

void oar_overwrite(const oar_bufferizer *self, oar_node *node, size_t operand, size_t output) {
  oar_buffer *input = node->operands[operand].buffer, *result = &node->outputs[output]->buffer;
  result->alias = OAR_ALIAS_FIXED;
  result->storage = &oar_root_of(input)->buffer;
  OAR_EACH (reader, oar_dataflow_buffer_of(input)->consumers) {
    oar_add_edge(self->flow, *reader, node);
  }
}

bool oar_is_relocatable(const oar_buffer *buffer) {
  const oar_dataflow_buffer *root = oar_root_of(buffer);
  bool is_borrowed = oar_dataflow_buffer_of((oar_buffer *)buffer)->is_borrowed;
  return !is_borrowed && is_writable(root) && !root->buffer.storage && !root->is_carried;
}
