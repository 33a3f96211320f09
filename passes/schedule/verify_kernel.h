// The part of the verifier (verify.h) that looks at one kernel by itself.
#ifndef OARLOCK_PASSES_SCHEDULE_VERIFY_KERNEL_H_
#define OARLOCK_PASSES_SCHEDULE_VERIFY_KERNEL_H_

#include "passes/graph/target.h"
#include "passes/schedule/kernel.h"

// Checks a kernel's body, the bounds of its operands, and the aliases that its kind requires.
// Returns the problem, or NULL. The kernels in a loop are left to the caller.
const char *oar_check_kernel(const oar_target *target, const oar_kernel *kernel);

#endif  // OARLOCK_PASSES_SCHEDULE_VERIFY_KERNEL_H_
