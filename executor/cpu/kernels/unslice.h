// An unslice, which puts a tensor among zeros. It pads, and is the gradient of a slice.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_UNSLICE_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_UNSLICE_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// Completes the job of an OAR_KERNEL_UNSLICE.
oar_error *oar_cpu_prepare_unslice(oar_arena *arena, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_UNSLICE_H_
