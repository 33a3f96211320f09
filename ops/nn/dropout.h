// What the passes need to know of dropout.
#ifndef OARLOCK_OPS_NN_DROPOUT_H_
#define OARLOCK_OPS_NN_DROPOUT_H_

#include "framework/ir/builder.h"

// What dropout makes of `x` in inference: `x` itself, or a scale of it.
oar_value *oar_dropout_in_inference(oar_builder *b, const oar_op *op, oar_value *x);

// The mask of a dropout that drops nothing.
oar_value *oar_dropout_full_mask(oar_builder *b, const oar_op *op, oar_dtype dtype);

#endif  // OARLOCK_OPS_NN_DROPOUT_H_
