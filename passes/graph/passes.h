// The passes, in the order in which they run. Each changes or replaces a graph, and drops the ops
// that no result or effect needs. The first makes it, from the complete graph.
#ifndef OARLOCK_PASSES_GRAPH_PASSES_H_
#define OARLOCK_PASSES_GRAPH_PASSES_H_

#include "passes/pipeline.h"

typedef struct {
  const oar_graph *complete;
  const oar_call *call;
  oar_arena *persistent;
  const oar_target *target;
} oar_pass_context;

typedef oar_error *oar_pass(oar_graph **graph, const oar_pass_context *context);

oar_pass
    oar_extract_call_pass;  // The call's fetches become the results, and its updates the effects.
oar_pass oar_bind_shapes_pass;     // Inputs take their feeds' shapes.
oar_pass oar_find_nans_pass;       // For debugging: each op checks its results.
oar_pass oar_delete_dropout_pass;  // For inference.
oar_pass oar_unroll_pass;          // Control flow becomes straight-line code.
oar_pass oar_decompose_pass;       // Only primitives remain.
oar_pass
    oar_specialize_mode_pass;  // is_training, sizes and draws become what they are in this call.
oar_pass oar_moving_averages_pass;  // No update has a momentum.
oar_pass
    oar_mixed_precision_pass;  // Products take half factors, and an overflow skips the updates.
oar_pass oar_advance_generators_pass;  // Generators move on.
oar_pass oar_simplify_pass;            // Constants are folded, and identities dropped.
oar_pass oar_partition_pass;           // What remains is one replica's share, in micro-batches.
oar_pass oar_layout_pass;              // Images stay channels-last between window ops.
oar_pass oar_lower_windows_pass;       // Those become the kernels that devices have.
oar_pass oar_legalize_pass;            // What fuses takes the few forms that a body has.
oar_pass oar_cse_pass;                 // Equal computations are done once.
oar_pass oar_dce_pass;                 // Only that.

oar_interceptor oar_delete_dropout;  // The rule of that pass.

bool oar_is_moving_average(const oar_op *op);  // An update with a momentum.

// The inference form of a program's graph, with every name and open size kept.
oar_error *oar_inference_graph(const oar_graph *graph, oar_arena *persistent, oar_graph **result);

// Checks what every pass relies on, such as that values are assigned before they are read.
oar_error *oar_verify_graph(const oar_graph *graph);

#endif  // OARLOCK_PASSES_GRAPH_PASSES_H_
