// What the passes need to know of dropout.
#ifndef OARLOCK_OPS_NN_DROPOUT_H_
#define OARLOCK_OPS_NN_DROPOUT_H_

#include "framework/ir/builder.h"

// Emits what the dropout `op` makes of `x` in inference: `x` itself, or `x` times 1 - p.
oar_value *oar_dropout_in_inference(oar_builder *b, const oar_op *op, oar_value *x);

// Emits the mask that the dropout `op` gives when it drops nothing.
oar_value *oar_dropout_full_mask(oar_builder *b, const oar_op *op, oar_dtype dtype);

#endif  // OARLOCK_OPS_NN_DROPOUT_H_
