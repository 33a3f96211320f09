// What the parts of an optimizer's step share: float64 scalar arithmetic, and declaring state.
//
// Scalars such as the learning rate are computed in float64, as PyTorch computes them in Python
// floats, and are rounded only where they meet a tensor.
#ifndef OARLOCK_FRAMEWORK_OPTIMIZERS_COMMON_H_
#define OARLOCK_FRAMEWORK_OPTIMIZERS_COMMON_H_

#include "framework/ir/emit.h"

static inline oar_value *oar_float64(oar_builder *b, double number) {
  return oar_scalar(b, OAR_FLOAT64, number);
}

// Returns min(x, 1) for a float64 `x`.
oar_value *oar_at_most_one(oar_builder *b, oar_value *x);

// Returns x * factor, in the type of `x`, for a float64 scalar `factor`.
oar_value *oar_times_scalar(oar_builder *b, oar_value *x, oar_value *factor);

// Declares state that is named OPTIMIZER.NAME and starts filled with `initial`.
oar_value *oar_declare_optimizer_state(oar_builder *b, const oar_optimizer *optimizer,
                                       const char *name, const oar_type *type, double initial);

// Declares scalar state in the same way.
oar_value *oar_declare_optimizer_scalar(oar_builder *b, const oar_optimizer *optimizer,
                                        const char *name, oar_dtype dtype, double initial);

#endif  // OARLOCK_FRAMEWORK_OPTIMIZERS_COMMON_H_
