// The gradient of every op that holds a block.
#ifndef OARLOCK_OPS_CONTROL_VJP_H_
#define OARLOCK_OPS_CONTROL_VJP_H_

#include "framework/ir/builder.h"

void oar_defer_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads);

#endif  // OARLOCK_OPS_CONTROL_VJP_H_
