// How a user reads a program's ops back, to write them in another format.
#include "framework/ir/block.h"

const oar_op *oar_value_op(const oar_value *value) { return value->op; }

const char *oar_op_type(const oar_op *op) { return op->def->type; }

oar_value *oar_op_output(const oar_op *op, size_t index) {
  return index < op->output_count ? op->outputs[index] : NULL;
}

static const oar_subgraph *find_block(const oar_op *op, const char *name) {
  const oar_attribute *attribute = oar_op_attribute(op, name);
  return attribute ? oar_subgraph_of(attribute) : NULL;
}

oar_value *oar_op_block_argument(const oar_op *op, const char *name, size_t index) {
  const oar_subgraph *block = find_block(op, name);
  return block && index < block->arguments.count ? block->arguments.items[index] : NULL;
}

oar_value *oar_op_block_result(const oar_op *op, const char *name, size_t index) {
  const oar_subgraph *block = find_block(op, name);
  return block && index < block->results.count ? block->results.items[index] : NULL;
}
