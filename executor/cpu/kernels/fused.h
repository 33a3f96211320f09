// Fused kernels: elementwise ops and reductions, with no matmul.
//
// Each task takes one block of the body's domain (body_job.h), and the interpreter goes through it
// in tiles that fit the L1 cache (interpreter.h). However many ops were fused, each operand passes
// between memory and the processor once.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_FUSED_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_FUSED_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// Completes the job of an OAR_KERNEL_FUSED.
oar_error *oar_cpu_prepare_fused(oar_arena *arena, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_FUSED_H_
