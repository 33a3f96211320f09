// The scheduler's last stage: turns a fusion group into a kernel of the kernel IR.
#ifndef OARLOCK_PASSES_SCHEDULE_EMIT_KERNEL_H_
#define OARLOCK_PASSES_SCHEDULE_EMIT_KERNEL_H_

#include "passes/graph/target.h"
#include "passes/schedule/dataflow.h"

// Fills in `kernel`, whose lists and code live in `flow->schedule_arena`.
oar_error *oar_emit_kernel(oar_dataflow *flow, const oar_fusion_group *group,
                           const oar_target *target, oar_kernel *kernel);

#endif  // OARLOCK_PASSES_SCHEDULE_EMIT_KERNEL_H_
