// Optimizers. `minimize` only records one; its gradients and updates, which are ordinary ops, are
// appended to a copy of the program's graph when it is made ready to run.
#ifndef OARLOCK_FRAMEWORK_OPTIMIZER_H_
#define OARLOCK_FRAMEWORK_OPTIMIZER_H_

#include "framework/program.h"

// The effects that it appends have the minimization's origin, by whose name a step selects them.
void oar_append_optimizer(oar_builder *b, const oar_minimization *minimization);

#endif  // OARLOCK_FRAMEWORK_OPTIMIZER_H_
