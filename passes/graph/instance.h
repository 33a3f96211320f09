// Unrolled instances, and the second half of the unroll pass, which predicates their ops.
//
// An instance is one copy of a block in an unrolled graph: one iteration of a loop's body, or one
// branch of an `if`. Each op that was copied from the block points to its instance. So do the ops
// that rules derive from that op, including its gradients.
#ifndef OARLOCK_PASSES_GRAPH_INSTANCE_H_
#define OARLOCK_PASSES_GRAPH_INSTANCE_H_

#include "framework/ir/graph.h"

// An instance lives in the arena of the graph that is being unrolled.
struct oar_unrolled_instance {
  // A bool scalar that says whether the program, as it was written, would run this instance. NULL
  // if it always would.
  oar_value *predicate;
  // An int64 scalar that counts the block's earlier runs in this step, or NULL for the block's
  // first instance. It gives each iteration its own random numbers.
  oar_value *iteration;
  // Whether the instance is within a `vjp` op, which repeats the forward pass in order to
  // differentiate it.
  bool is_in_vjp;

  // unroll.c uses these two to find the counters of nested blocks.
  struct oar_block_counter *counter;  // The counter of this instance's block.
  size_t nested_blocks_seen;          // How many of the nested counters the instance has taken.
};

// Replaces `*graph` by a graph with no instances, in which each random op draws for its iteration,
// and an op whose predicate is false neither fails the step nor changes any state.
oar_error *oar_predicate_instances(oar_graph **graph);

#endif  // OARLOCK_PASSES_GRAPH_INSTANCE_H_
