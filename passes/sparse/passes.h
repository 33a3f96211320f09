// The passes that keep gradients sparse, and let scatters work in place.
//
// Each is defined and explained in the file of its name. They are in alphabetical order.
#ifndef OARLOCK_PASSES_SPARSE_PASSES_H_
#define OARLOCK_PASSES_SPARSE_PASSES_H_

#include "passes/graph/pass.h"

oar_pass oar_accumulate_pass;
oar_pass oar_count_reads_pass;
oar_pass oar_direct_lookups_pass;
oar_pass oar_join_slices_pass;
oar_pass oar_lift_scatters_pass;
oar_pass oar_row_updates_pass;
oar_pass oar_select_rows_pass;
oar_pass oar_sparse_matmuls_pass;

#endif  // OARLOCK_PASSES_SPARSE_PASSES_H_
