// Dynamic loss scaling, for training in float16, as PyTorch's GradScaler does it.
//
// Small gradients underflow in float16, so the backward pass starts from a multiple of the loss and
// the gradients are divided again afterwards. A step in which they overflow is skipped, and halves
// the scale. After a run of clean steps, the scale doubles.
#ifndef OARLOCK_FRAMEWORK_OPTIMIZERS_LOSS_SCALING_H_
#define OARLOCK_FRAMEWORK_OPTIMIZERS_LOSS_SCALING_H_

#include "framework/autodiff/backward.h"

// Appends the scaled backward pass and the updates of the scale. Stores each parameter's unscaled
// gradient, or NULL if it has none. Returns a bool scalar that says whether the step is clean,
// which means that the loss and every gradient are finite.
oar_value *oar_append_scaled_backward(oar_builder *b, const oar_optimizer *optimizer,
                                      oar_value *loss, oar_value_span parameters,
                                      oar_value **gradients);

#endif  // OARLOCK_FRAMEWORK_OPTIMIZERS_LOSS_SCALING_H_
