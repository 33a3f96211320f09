// The rules of the specialize_mode pass that other rewrites also apply.
#ifndef OARLOCK_PASSES_GRAPH_SPECIALIZE_MODE_H_
#define OARLOCK_PASSES_GRAPH_SPECIALIZE_MODE_H_

#include "framework/ir/builder.h"
#include "passes/graph/pass.h"

// Returns the constant that the `is_training` op `op` gives in the context's call. In a frozen
// layer that is false even in training.
oar_value *oar_resolve_is_training(oar_builder *b, const oar_op *op,
                                   const oar_pass_context *context);

// If `op` is a `where` on a constant condition, stores the side that it picks as its replacement
// and returns true. The other side, and any draw that only that side needs, is then dead.
bool oar_resolve_constant_where(oar_builder *b, const oar_op *op, oar_value **outputs);

#endif  // OARLOCK_PASSES_GRAPH_SPECIALIZE_MODE_H_
