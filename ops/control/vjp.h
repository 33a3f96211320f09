// The gradient of every op that holds a block.
#ifndef OARLOCK_OPS_CONTROL_VJP_H_
#define OARLOCK_OPS_CONTROL_VJP_H_

#include "framework/ir/builder.h"

// The VJP of `if`, `while`, `scan` and `vjp`. The number of iterations may not be known yet, so
// differentiation is deferred: this emits a `vjp` op whose block holds a copy of the op. After
// lowering, common-subexpression elimination merges that copy with the forward computation.
void oar_defer_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads);

#endif  // OARLOCK_OPS_CONTROL_VJP_H_
