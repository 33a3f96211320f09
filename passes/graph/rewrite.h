// What every pass is: a graph's ops going through a builder again, with a rule that may stand in
// for them. The names and results of the values that remain carry over.
#ifndef OARLOCK_PASSES_GRAPH_REWRITE_H_
#define OARLOCK_PASSES_GRAPH_REWRITE_H_

#include "ops/primitive/shape_inference.h"
#include "passes/graph/passes.h"

// Any field may be NULL.
typedef struct {
  // Marks the values, by id, and the ops, by index, that must remain. By default they are the
  // results and the effects.
  void (*mark_roots)(const oar_graph *graph, bool *needed, bool *live, void *context);
  oar_interceptor *rule;
  void (*finish)(oar_builder *b, void *context);  // Adds to the graph.
  void *context;
  bool (*enters_blocks)(
      const oar_op *op);  // Whether the rule sees the ops in its blocks. By default, no.
} oar_rewriter;

// In place, so that ops which stay as they are cost little. After an error, the graph can only be
// freed.
oar_error *oar_rewrite(oar_graph *graph, const oar_rewriter *rewriter);
// Leaves `graph` alone.
oar_error *oar_rewrite_copy(const oar_graph *graph, const oar_rewriter *rewriter,
                            oar_arena *persistent, oar_graph **result);
// Replaces `*graph` by such a copy, for a rewriter that reads the original as it goes.
oar_error *oar_rewrite_and_replace(oar_graph **graph, const oar_rewriter *rewriter);

// A program like `program`, optimizers and all, whose graph has been through one or more rewrites.
oar_error *oar_rewrite_program(const oar_program *program, const oar_rewriter *steps, size_t count,
                               oar_program **result);

// For oar_rewriter.mark_roots: the whole graph.
void oar_keep_all(const oar_graph *graph, bool *needed, bool *live, void *context);

// For a copy that `finish` makes by itself.
void oar_keep_nothing(const oar_graph *graph, bool *needed, bool *live, void *context);

// For oar_rewriter.enters_blocks.
static inline bool oar_enter_all_blocks(const oar_op *op) { return op != NULL; }

static inline bool oar_is_effect(const oar_op *op) { return op->output_count == 0; }

// Copies an op of another graph. `images` holds what each value there has become, by id.
void oar_copy_op(oar_builder *b, const oar_op *op, oar_value **images);

// `x` in a static shape.
oar_value *oar_reshape_to(oar_builder *b, oar_value *x, int rank, const int64_t *shape);

// Casts what `x` is a view of instead, so that all views of one tensor can share one copy.
oar_value *oar_cast_under_views(oar_builder *b, oar_value *x, oar_dtype dtype);

// The float32 product of a matmul's half factors.
oar_value *oar_matmul_in_float32(oar_builder *b, const oar_op *op);
// The product of two float32 factors that are views of widened values of one half type, as a
// `widening_matmul` of those. NULL for any other factors.
oar_value *oar_matmul_of_halves(oar_builder *b, oar_value *x, oar_value *y);

// What an `is_training` op gives in a call.
oar_value *oar_resolve_is_training(oar_builder *b, const oar_op *op,
                                   const oar_pass_context *context);

// x[start:end] on one axis.
oar_value *oar_slice_along(oar_builder *b, oar_value *x, int axis, int64_t start, int64_t end);

// The result of a primitive whose inputs are known, as a constant, if it is small. Otherwise NULL.
oar_value *oar_fold_constant(oar_builder *b, const oar_op *op);

// Whether all elements are one constant, which is then stored.
bool oar_is_uniform_constant(const oar_value *value, double *number);

#endif  // OARLOCK_PASSES_GRAPH_REWRITE_H_
