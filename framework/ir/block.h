// Blocks: the subgraphs that ops such as `if` and `scan` hold as attributes, like regions in MLIR.
//
// A block is made by tracing. The op is given a function that builds ops. Each time the op joins a
// graph, it calls that function, and then moves the ops that were built out of the graph and into a
// subgraph. Inputs and parameters that were declared meanwhile stay in the graph. The outer values
// that the block reads are captured: they become further inputs of the op.
#ifndef OARLOCK_FRAMEWORK_IR_BLOCK_H_
#define OARLOCK_FRAMEWORK_IR_BLOCK_H_

#include "framework/ir/builder.h"

// A traced block. It lives in the arena of its op's graph. Its values have ids of their own, from 0
// to `value_count`.
typedef struct {
  // Builds the block's ops again, so that a copy of the op can trace them. This member comes first,
  // so an attribute's pointer to it is also a pointer to the subgraph.
  oar_block block;
  size_t hidden;  // How many leading inputs of the op the block does not see.
  // One argument for each input of the op after the hidden ones. The list may be short, because a
  // later block of the same op may have captured more inputs.
  oar_value_list arguments;
  OAR_LIST(oar_op *) ops;  // An op's `index` is its position here.
  oar_value_list results;
  size_t value_count;
} oar_subgraph;

// How an op's inputs reach its blocks. The inputs come in three runs, and the last is passed to the
// blocks as it is.
typedef struct {
  size_t hidden;          // Inputs that no block sees, such as the condition of an `if`.
  size_t varying;         // Inputs that differ between iterations, such as a loop's carries.
  const oar_type *types;  // The types of the varying inputs as a block sees them.
} oar_block_signature;

// Traces each block attribute of a pending op. An op definition's trace_blocks() calls this.
void oar_trace_blocks(oar_builder *b, oar_op *op, oar_block_signature signature);

// Returns the subgraph of a traced op's attribute, or NULL if the attribute is not a block.
static inline const oar_subgraph *oar_subgraph_of(const oar_attribute *attribute) {
  return attribute->type == OAR_ATTRIBUTE_BLOCK ? (const oar_subgraph *)attribute->block : NULL;
}

// Returns the subgraph of the attribute `name`, which the op must have.
static inline const oar_subgraph *oar_block_attribute(const oar_op *op, const char *name) {
  return oar_subgraph_of(oar_op_attribute(op, name));
}

// Returns the op of a block that gives one of its values, or NULL if the value is an argument.
static inline oar_op *oar_block_producer(const oar_subgraph *block, const oar_value *value) {
  size_t index = value->op->index;
  return index < block->ops.count && block->ops.items[index] == value->op ? value->op : NULL;
}

// Adds a copy of a block's ops to the graph, reading `arguments`. Returns the block's results, or
// NULL on failure.
oar_value **oar_inline_block(oar_builder *b, const oar_subgraph *block,
                             oar_value *const *arguments);

// As oar_inline_block(), but returns the copy of each of the block's values, by id. `copies` is
// NULL, or that table with some entries filled in already. The ops that give those are not copied.
oar_value **oar_clone_block(oar_builder *b, const oar_subgraph *block, oar_value *const *arguments,
                            oar_value **copies);

// Adds a copy of one of a block's ops. Its inputs are looked up in `copies`, by id, and its outputs
// are stored there.
void oar_clone_op(oar_builder *b, const oar_op *op, oar_value **copies);

// As oar_count_uses(), for a block's values.
size_t *oar_count_block_uses(const oar_subgraph *block, oar_arena *arena);

#endif  // OARLOCK_FRAMEWORK_IR_BLOCK_H_
