// Runs an op's reference kernel, as a single task. This serves every op when optimisation is off,
// and otherwise the kernels that have no faster version: concat, unslice and host calls.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_REFERENCE_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_REFERENCE_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// Completes the job of any kernel whose inputs and outputs match its op's one to one.
oar_error *oar_cpu_prepare_reference(oar_arena *arena, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_REFERENCE_H_
