// Strip-mining of a softmax over many classes, so that its logits are never stored whole.
//
// The logits of a large vocabulary are a matmul's result, and only ops that work row by row read
// them: the loss, its gradient, and the matmuls that take that to the input and to the weight. All
// those move into a loop over strips of rows. The loop stacks what has a row for each sample, and
// carries the sums over the rows, such as the weight's gradient. No work is repeated.
//
// The pass names no loss, and leaves the graph as it is if anything needs all rows at once. No op
// that can fail moves, so a fault is reported as before.
#ifndef OARLOCK_PASSES_PARALLEL_STRIP_MINE_H_
#define OARLOCK_PASSES_PARALLEL_STRIP_MINE_H_

#include "passes/graph/pass.h"

// Whether the graph has a matmul whose result is large enough to be worth it.
bool oar_may_strip_mine(const oar_graph *graph, const oar_pass_context *context);

// The graph must have no duplicate or dead ops.
oar_pass oar_strip_mine_pass;

#endif  // OARLOCK_PASSES_PARALLEL_STRIP_MINE_H_
