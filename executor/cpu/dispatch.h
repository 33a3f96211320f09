// Picks the CPU's implementation of each kind of kernel.
#ifndef OARLOCK_EXECUTOR_CPU_DISPATCH_H_
#define OARLOCK_EXECUTOR_CPU_DISPATCH_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// Completes a job whose first group of fields is set, and whose others are zero. The job points to
// its kernel and into `arena`, which must both outlive it.
oar_error *oar_cpu_prepare_job(oar_arena *arena, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_DISPATCH_H_
