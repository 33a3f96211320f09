// The op types of this process: the built-in ones, then those that users registered.
#ifndef OARLOCK_OPS_REGISTRY_H_
#define OARLOCK_OPS_REGISTRY_H_

#include "framework/ir/op_def.h"

// Finds op types by name or by index. A user's type hides a built-in one of the same name. Any
// thread may use the registry at any time.
extern const oar_op_registry oar_ops;

// Adds a user's op type, or fails if a user's type of that name exists. `def` must last as long as
// the process.
oar_error *oar_registry_add(const oar_op_def *def);

#endif  // OARLOCK_OPS_REGISTRY_H_
