// A visit is one copy of a block in an unrolled graph. Its ops point to it, and so do those that
// their rules make, their gradients included.
#ifndef OARLOCK_PASSES_GRAPH_INSTANCE_H_
#define OARLOCK_PASSES_GRAPH_INSTANCE_H_

#include "passes/graph/rewrite.h"

struct oar_unrolled_instance {
  oar_value *taken;  // A bool scalar, or NULL if the block runs for certain.
  oar_value *turn;   // How often the block has run before, or NULL for never.
  bool repeats;      // It is within a `vjp`, which only repeats what the forward pass does.
  struct oar_block_counter *tally;
  size_t blocks_seen;  // Within it, so far.
};

// Makes a graph with no visits, in which each random op draws for its turn, and the ops on a path
// that is not taken neither fail the step nor change state.
oar_error *oar_predicate_instances(oar_graph **graph);

#endif  // OARLOCK_PASSES_GRAPH_INSTANCE_H_
