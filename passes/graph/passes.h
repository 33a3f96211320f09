// The passes that specialize, lower and simplify any graph.
//
// Each is defined and explained in the file of its name. They are in alphabetical order.
#ifndef OARLOCK_PASSES_GRAPH_PASSES_H_
#define OARLOCK_PASSES_GRAPH_PASSES_H_

#include "passes/graph/pass.h"

oar_pass oar_advance_generators_pass;
oar_pass oar_bind_shapes_pass;
oar_pass oar_check_feeds_pass;
oar_pass oar_cse_pass;
oar_pass oar_dce_pass;
oar_pass oar_decompose_pass;
oar_pass oar_delete_dropout_pass;
oar_pass oar_extract_call_pass;  // Creates `*graph`, which is NULL until then.
oar_pass oar_find_nans_pass;
oar_pass oar_layout_pass;
oar_pass oar_legalize_pass;
oar_pass oar_lower_windows_pass;
oar_pass oar_mixed_precision_pass;
oar_pass oar_moving_averages_pass;
oar_pass oar_simplify_pass;
oar_pass oar_specialize_mode_pass;
oar_pass oar_transpose_matmuls_pass;

#endif  // OARLOCK_PASSES_GRAPH_PASSES_H_
