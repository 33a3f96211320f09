// Chooses which fault a step reports. The choice does not depend on the order in which tasks ran.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_FAULT_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_FAULT_H_

#include "framework/ir/op_def.h"

// Replaces `*earliest` by `*fault` if that is the earlier one: its op comes first in the graph, or
// it is at a lower position in the same op. Either may be empty, with a NULL op.
void oar_keep_earliest_fault(oar_fault *earliest, const oar_fault *fault);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_FAULT_H_
