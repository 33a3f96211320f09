// Picks the CPU's implementation of each kind of kernel.
#ifndef OARLOCK_EXECUTOR_CPU_DISPATCH_H_
#define OARLOCK_EXECUTOR_CPU_DISPATCH_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// Makes the job that runs `kernel`. The job points to the kernel and into `arena`, which must both
// outlive it.
oar_error *oar_cpu_prepare_job(oar_arena *arena, const oar_kernel *kernel,
                               const oar_microkernels *microkernels, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_DISPATCH_H_
