// Batched matmuls with a fused epilogue.
//
// Tasks: the result, seen as [batch * M, N], is cut into blocks (matmul_tiling.h). A task computes
// one block over the whole of K. If the result is small and K is long, a task takes only a part of
// K, and the last of a block's tasks to finish joins the parts, in an order that is fixed.
//
// Caches: the GEMM leaves the block in the L2 cache, and the epilogue runs on it there. While the
// GEMM is busy with arithmetic, it prefetches what the epilogue will load and store, and the first
// operands of the next task. In a loop, a weight is packed once, by the job's prologue.
//
// Registers: microkernels/gemm.c divides a block into panels and register tiles.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_MATMUL_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_MATMUL_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// Whether a matmul's GEMMs go to OpenBLAS, because the microkernels have none for it.
static inline bool oar_matmul_uses_blas(const oar_matmul_kernel *matmul,
                                        const oar_microkernels *microkernels) {
  return oar_buffer_dtype(matmul->left.buffer) == OAR_FLOAT64 || !microkernels->gemm;
}

// Completes the job of an OAR_KERNEL_MATMUL. Fails if it needs OpenBLAS and is too large for that.
oar_error *oar_cpu_prepare_matmul(oar_arena *arena, oar_cpu_job *job);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_MATMUL_H_
