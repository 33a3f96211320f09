// What all losses share.
#ifndef OARLOCK_OPS_NN_LOSS_H_
#define OARLOCK_OPS_NN_LOSS_H_

#include "framework/ir/op_def.h"

// The choices of a loss's "reduction" attribute.
extern const char *const oar_loss_reductions[];

// clang-format off
#define OAR_LOSS_REDUCTION                                                    \
  {OAR_STRING("reduction", "mean"), .summary = "How the terms are combined.", \
   .choices = oar_loss_reductions}
// clang-format on

// Fails unless the op's second input has the shape of its first.
void oar_require_target_shape(oar_builder *b, const oar_op *op);

#endif  // OARLOCK_OPS_NN_LOSS_H_
