// The passes that lower control flow to loops, and those that optimize loops.
//
// Each is defined and explained in the file of its name. They are in alphabetical order.
#ifndef OARLOCK_PASSES_LOOPS_PASSES_H_
#define OARLOCK_PASSES_LOOPS_PASSES_H_

#include "passes/graph/pass.h"

oar_pass oar_canonicalize_loops_pass;
oar_pass oar_chain_accumulators_pass;
oar_pass oar_hoist_invariants_pass;
oar_pass oar_hoist_rows_pass;
oar_pass oar_lower_control_flow_pass;
oar_pass oar_pack_weights_pass;
oar_pass oar_recompute_residuals_pass;
oar_pass oar_sink_accumulations_pass;
oar_pass oar_sink_results_pass;
oar_pass oar_sink_writes_pass;
oar_pass oar_unroll_loops_pass;

#endif  // OARLOCK_PASSES_LOOPS_PASSES_H_
