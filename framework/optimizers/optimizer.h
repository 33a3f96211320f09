// Turns a recorded optimizer into ops.
//
// oar_minimize() only records an optimizer. Its gradients and updates are ordinary ops, which are
// appended to a copy of the program's graph when the program is made ready to run. So they fuse
// like any other ops, and no device knows about optimizers.
#ifndef OARLOCK_FRAMEWORK_OPTIMIZERS_OPTIMIZER_H_
#define OARLOCK_FRAMEWORK_OPTIMIZERS_OPTIMIZER_H_

#include "framework/ir/program.h"

// Appends the optimizer's backward pass, state and updates. The updates carry the record's source
// info, and a step selects them by the name in it.
void oar_append_optimizer(oar_builder *b, const oar_optimizer_record *record);

#endif  // OARLOCK_FRAMEWORK_OPTIMIZERS_OPTIMIZER_H_
