// cumsum and cumprod. The tensor is a stack of matrices, [outer, size, inner], whose columns run
// along the op's axis.
//
// A column must be folded in order, so only the other axes give parallelism. Each matrix is cut
// into strips of up to OAR_CUMULATIVE_COLUMNS columns, and each task takes a range of strips. A
// tensor with a single column therefore runs on one thread.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CUMULATIVE_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CUMULATIVE_H_

#include "executor/cpu/kernels/job.h"

// Completes the job of an OAR_KERNEL_CUMULATIVE.
void oar_cpu_prepare_cumulative(oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CUMULATIVE_H_
