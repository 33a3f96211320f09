// Batched matmuls with a fused epilogue.
//
// Tasks: the result, seen as [batch * M, N], is cut into blocks (body_job.h). A task computes one
// block over the whole of K, so that no sum crosses tasks.
//
// Caches: the GEMM leaves the block in scratch memory, in the L2 cache, and the interpreter runs
// the epilogue on it there. While the GEMM is busy with arithmetic, it prefetches what the epilogue
// will load and store, and the operands of the next task.
//
// Registers: microkernels/gemm.c divides a block into panels and register tiles.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_MATMUL_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_MATMUL_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// Completes the job of an OAR_KERNEL_MATMUL. Fails if it needs OpenBLAS and is too large for that.
oar_error *oar_cpu_prepare_matmul(oar_arena *arena, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_MATMUL_H_
