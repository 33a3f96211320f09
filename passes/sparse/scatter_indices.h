// Prepares a scatter's indices to be joined with those of other scatters.
#ifndef OARLOCK_PASSES_SPARSE_SCATTER_INDICES_H_
#define OARLOCK_PASSES_SPARSE_SCATTER_INDICES_H_

#include "framework/ir/builder.h"

enum { OAR_MAX_LISTED_INDICES = 1 << 30 };  // The most keys that `last_occurrence` takes.

// Returns `indices`, which stand for those of `scatter`, as an int64 vector with no negative
// element. An index that is out of range fails the step, with the message that `scatter` would
// give.
oar_value *oar_flat_indices(oar_builder *b, const oar_op *scatter, oar_value *indices);

// Joins one or more tensors along an axis.
oar_value *oar_concat_list(oar_builder *b, oar_value_list parts, int axis);

#endif  // OARLOCK_PASSES_SPARSE_SCATTER_INDICES_H_
