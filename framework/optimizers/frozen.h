// Finds the frozen parameters, which no training step changes, and the frozen layers.
//
// A frozen batch norm behaves in a training step as it does in inference: it normalizes by its
// running statistics and leaves them alone. The layer asks for its mode with an `is_training` op,
// whose inputs are the layer's weight, bias and running mean.
#ifndef OARLOCK_FRAMEWORK_OPTIMIZERS_FROZEN_H_
#define OARLOCK_FRAMEWORK_OPTIMIZERS_FROZEN_H_

#include "framework/ir/program.h"

// Fills `b->graph->frozen`. The graph must be that of `program` with its optimizers appended.
void oar_find_frozen(oar_builder *b, const oar_program *program);

// Whether an `is_training` op belongs to a frozen layer. `complete` is a graph that has been
// through oar_find_frozen(). The op must be in a graph that was derived from it, and outside any
// block.
bool oar_is_for_frozen_layer(const oar_graph *complete, const oar_op *is_training);

#endif  // OARLOCK_FRAMEWORK_OPTIMIZERS_FROZEN_H_
