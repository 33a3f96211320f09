// Blocks: the subgraphs that ops such as `if` and `scan` hold as attributes.
//
// An op is given each block as a function that builds ops. Whenever the op joins a graph, it calls
// that function, and cuts what was built out of the graph. Parameters that were declared meanwhile
// stay behind, and the outer values that the block reads become further inputs of the op.
#ifndef OARLOCK_FRAMEWORK_IR_BLOCK_H_
#define OARLOCK_FRAMEWORK_IR_BLOCK_H_

#include "framework/ir/builder.h"

// It lives in the arena of its op's graph, and its values have ids of their own.
typedef struct {
  oar_block block;  // Builds it again. First, so that a pointer to it leads here.
  size_t hidden;    // See below.
  // One for each input of the op, after the hidden ones. Later blocks may have added more inputs.
  OAR_LIST(oar_value *) arguments;
  OAR_LIST(oar_op *) ops;
  OAR_LIST(oar_value *) results;
  size_t value_count;
} oar_subgraph;

// How an op's inputs reach its blocks: the first are hidden from them, the next vary from one run
// of a block to another, and the rest are passed as they are.
typedef struct {
  size_t hidden, varying;
  const oar_type *types;  // Of the varying ones, as a block sees them.
} oar_block_signature;

// For a definition's trace_blocks().
void oar_trace_blocks(oar_builder *b, oar_op *op, oar_block_signature signature);

// NULL if the attribute is no block.
static inline const oar_subgraph *oar_subgraph_of(const oar_attribute *attribute) {
  return attribute->type == OAR_ATTRIBUTE_BLOCK ? (const oar_subgraph *)attribute->block : NULL;
}

static inline const oar_subgraph *oar_block_attribute(const oar_op *op, const char *name) {
  return oar_subgraph_of(oar_op_attribute(op, name));
}

// Builds a block's ops on these arguments. Returns its results, or NULL.
oar_value **oar_inline_block(oar_builder *b, const oar_subgraph *block,
                             oar_value *const *arguments);

#endif  // OARLOCK_FRAMEWORK_IR_BLOCK_H_
