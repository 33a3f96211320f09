// Frozen parameters: those that no training step changes.
#ifndef OARLOCK_FRAMEWORK_OPTIMIZERS_FROZEN_H_
#define OARLOCK_FRAMEWORK_OPTIMIZERS_FROZEN_H_

#include "framework/ir/program.h"

// Notes them in the builder's graph, which is that of `program` with its optimizers appended.
void oar_find_frozen(oar_builder *b, const oar_program *program);

// Whether an `is_training` op speaks for a frozen layer. `complete` has had oar_find_frozen(), and
// the op is in a graph that derives from it, outside any block.
bool oar_is_for_frozen_layer(const oar_graph *complete, const oar_op *is_training);

#endif  // OARLOCK_FRAMEWORK_OPTIMIZERS_FROZEN_H_
