// Recomputation, also called gradient checkpointing or rematerialization. The backward pass builds
// some forward ops a second time and reads their values from the copies, so that the memory of the
// original values is free in between.
//
// A `recompute` op marks the region. Its first inputs are the region's results, which it passes on
// as its outputs, and its other inputs are the region's sources. The region is every op on a path
// from a source to a result.
#ifndef OARLOCK_FRAMEWORK_AUTODIFF_RECOMPUTE_H_
#define OARLOCK_FRAMEWORK_AUTODIFF_RECOMPUTE_H_

#include "framework/ir/builder.h"

// Adds a pending op that repeats an earlier op. If the op updates state, as a batch norm does, this
// adds its decomposition without the updates, so that the state is not updated twice. Returns the
// outputs, or NULL on failure.
oar_value *const *oar_op_add_without_updates(oar_builder *b, oar_op *op);

// Copies the region that `marker`, a `recompute` op, delimits. `forward_ops` has an entry for each
// op from index `first` on, which is the op itself or its latest copy, and this stores the new
// copies there. Ops before `first` are never copied.
void oar_recompute(oar_builder *b, const oar_op *marker, size_t first, const oar_op **forward_ops);

#endif  // OARLOCK_FRAMEWORK_AUTODIFF_RECOMPUTE_H_
