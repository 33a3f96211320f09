// The rewrite driver that the passes are built on.
//
// A rewrite first finds the live ops, which are those that its roots depend on. It then sends them
// through a builder in order, where a rule may replace each by other ops. The builder infers types
// again wherever an input has changed. Names and results follow their values to the replacements.
//
// So each rewrite removes the ops that were dead when it started. The ops that its own rule leaves
// unused stay until the next rewrite.
#ifndef OARLOCK_PASSES_GRAPH_REWRITE_H_
#define OARLOCK_PASSES_GRAPH_REWRITE_H_

#include "framework/ir/builder.h"

// Describes a rewrite. Any field may be NULL.
typedef struct {
  // Marks the roots: the values that must remain in `needed`, by id, and the ops that must remain
  // in `live`, by index. By default, the roots are the graph's results and effects.
  void (*mark_roots)(const oar_graph *graph, bool *needed, bool *live, void *context);
  // Sees each live op, and may replace it. The rule also sees the ops that it builds itself.
  oar_interceptor *rule;
  // Runs after the last op, and may append further ops.
  void (*finish)(oar_builder *b, void *context);
  void *context;  // Passed to the three functions above.
  // Says whether the rule also sees the ops in the blocks of `op`. By default, it sees those in the
  // body of a `loop`. It sees them before the op, and in the graph, from which they are then moved
  // into the block. A body reads the values around its loop directly.
  bool (*enters_blocks)(const oar_op *op);
} oar_rewriter;

// Rewrites a graph in place, which costs little for the ops that stay as they are. After an error,
// the graph can only be freed.
oar_error *oar_rewrite(oar_graph *graph, const oar_rewriter *rewriter);

// Rewrites a graph into a new one, and leaves the original unchanged. The new graph borrows from
// the original's persistent arena and from `persistent`, so both must outlive it.
oar_error *oar_rewrite_copy(const oar_graph *graph, const oar_rewriter *rewriter,
                            oar_arena *persistent, oar_graph **result);

// Rewrites `*graph` into a new graph, which then takes its place. This is for a rewriter that reads
// the original as it goes. After an error, `*graph` is unchanged.
oar_error *oar_rewrite_and_replace(oar_graph **graph, const oar_rewriter *rewriter);

// For `mark_roots`: keeps every op, whether it is used or not.
void oar_keep_all(const oar_graph *graph, bool *needed, bool *live, void *context);

// For `mark_roots`: keeps no op, so that `finish` can build the whole new graph.
void oar_keep_nothing(const oar_graph *graph, bool *needed, bool *live, void *context);

// For `mark_roots`: keeps every value that has a name, since a later call may fetch it.
void oar_keep_named(const oar_graph *graph, bool *needed, bool *live, void *context);

// For `enters_blocks`: lets the rule see into every block.
static inline bool oar_enter_all_blocks(const oar_op *op) {
  (void)op;
  return true;
}

// Adds a copy of an op of another graph. `value_map` maps that graph's values, by id, to their
// copies: the op's inputs are looked up in it, and its outputs are stored in it.
void oar_copy_op(oar_builder *b, const oar_op *op, oar_value **value_map);

// Gives the copies in `value_map` the names of their originals in `graph`, and makes the copies of
// its results the results of `to`.
void oar_copy_names_and_results(oar_graph *to, const oar_graph *graph, oar_value *const *value_map);

#endif  // OARLOCK_PASSES_GRAPH_REWRITE_H_
