// The gradient of a loop: a loop in the other direction, over the forward loop's residuals.
#ifndef OARLOCK_OPS_PRIMITIVE_LOOP_GRADIENT_H_
#define OARLOCK_OPS_PRIMITIVE_LOOP_GRADIENT_H_

#include "framework/ir/builder.h"

void oar_loop_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads);

#endif  // OARLOCK_OPS_PRIMITIVE_LOOP_GRADIENT_H_
