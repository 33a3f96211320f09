// The interface of a graph pass, and the passes of this folder.
//
// Each pass is defined and explained in the file of its name. The table in passes/pipeline.c says
// which passes run, in what order, and why.
#ifndef OARLOCK_PASSES_GRAPH_PASSES_H_
#define OARLOCK_PASSES_GRAPH_PASSES_H_

#include "framework/ir/graph.h"
#include "passes/graph/call.h"
#include "passes/graph/target.h"

// What the passes are compiling, and for which device.
typedef struct {
  const oar_graph *complete;  // The graph that compilation starts from. No pass changes it.
  const oar_call *call;
  oar_arena *persistent;  // Holds the names and attributes that passes create.
  const oar_target *target;
} oar_pass_context;

// A pass changes `*graph` in place, or frees it and stores a new graph there. After an error,
// `*graph` can only be freed.
typedef oar_error *oar_pass(oar_graph **graph, const oar_pass_context *context);

// The passes, in alphabetical order.
oar_pass oar_accumulate_pass;
oar_pass oar_advance_generators_pass;
oar_pass oar_bind_shapes_pass;
oar_pass oar_canonicalize_loops_pass;
oar_pass oar_chain_accumulators_pass;
oar_pass oar_check_feeds_pass;
oar_pass oar_count_reads_pass;
oar_pass oar_cse_pass;
oar_pass oar_dce_pass;
oar_pass oar_decompose_pass;
oar_pass oar_delete_dropout_pass;
oar_pass oar_extract_call_pass;  // Creates `*graph`, which is NULL until then.
oar_pass oar_find_nans_pass;
oar_pass oar_hoist_invariants_pass;
oar_pass oar_hoist_rows_pass;
oar_pass oar_layout_pass;
oar_pass oar_legalize_pass;
oar_pass oar_lift_scatters_pass;
oar_pass oar_lower_control_flow_pass;
oar_pass oar_lower_windows_pass;
oar_pass oar_mixed_precision_pass;
oar_pass oar_moving_averages_pass;
oar_pass oar_pack_weights_pass;
oar_pass oar_recompute_residuals_pass;
oar_pass oar_row_updates_pass;
oar_pass oar_select_rows_pass;
oar_pass oar_simplify_pass;
oar_pass oar_sink_accumulations_pass;
oar_pass oar_sink_results_pass;
oar_pass oar_specialize_mode_pass;
oar_pass oar_unroll_loops_pass;

#endif  // OARLOCK_PASSES_GRAPH_PASSES_H_
