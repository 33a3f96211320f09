// Optimizers. `minimize` only records one; its gradients and updates, which are ordinary ops, are
// appended to a copy of the program's graph when it is made ready to run.
#ifndef OARLOCK_FRAMEWORK_OPTIMIZERS_OPTIMIZER_H_
#define OARLOCK_FRAMEWORK_OPTIMIZERS_OPTIMIZER_H_

#include "framework/ir/program.h"

static inline bool oar_is_adam(oar_optimizer_type type) {
  return type == OAR_ADAM || type == OAR_ADAMW;
}

// A parameter's settings, once every group has had its say.
oar_parameter_group oar_parameter_options(const oar_optimizer *optimizer, const char *parameter);

// The effects that it appends have the minimization's origin, by whose name a step selects them.
void oar_append_optimizer(oar_builder *b, const oar_optimizer_record *minimization);

#endif  // OARLOCK_FRAMEWORK_OPTIMIZERS_OPTIMIZER_H_
