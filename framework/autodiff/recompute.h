// Recomputation: the backward pass builds some forward ops again, and reads their values from the
// copies, so that the originals' memory is free in between.
#ifndef OARLOCK_FRAMEWORK_AUTODIFF_RECOMPUTE_H_
#define OARLOCK_FRAMEWORK_AUTODIFF_RECOMPUTE_H_

#include "framework/ir/builder.h"

// Adds a draft that repeats an earlier op. If that updates state, as a batch norm does, what is
// added is its decomposition without the updates.
oar_value *const *oar_op_add_without_updates(oar_builder *b, oar_op *op);

// Copies the ops that lie between the sources and the results of `marker`, a `recompute` op.
// `stand_ins` has an entry for each op from index `first` on, which is the op itself or its latest
// copy. Earlier ops are not copied.
void oar_recompute(oar_builder *b, const oar_op *marker, size_t first, const oar_op **stand_ins);

#endif  // OARLOCK_FRAMEWORK_AUTODIFF_RECOMPUTE_H_
