// The op types of this process: the built-in ones, then those that users registered.
#ifndef OARLOCK_OPS_REGISTRY_H_
#define OARLOCK_OPS_REGISTRY_H_

#include "framework/ir/op_def.h"

extern const oar_op_registry oar_ops;

// `def` must last as long as the process.
oar_error *oar_registry_add(const oar_op_def *def);

#endif  // OARLOCK_OPS_REGISTRY_H_
