// Host callbacks on a conditional path, which must not be called when the path is not taken.
#ifndef OARLOCK_PASSES_GRAPH_PREDICATED_CALLBACK_H_
#define OARLOCK_PASSES_GRAPH_PREDICATED_CALLBACK_H_

#include "framework/ir/builder.h"

// Changes a pending host op so that its callback runs only if the bool scalar `predicate` is true.
// Otherwise the op's results are zeros. Fails the builder if the op has no room for another input.
void oar_predicate_callback(oar_builder *b, oar_op *pending, oar_value *predicate);

#endif  // OARLOCK_PASSES_GRAPH_PREDICATED_CALLBACK_H_
