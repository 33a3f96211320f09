// The GEMM that the tasks of matmul and attention kernels call. It runs on one thread, through the
// GEMM microkernel or OpenBLAS, and its rounding error does not grow with K.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_BLOCKED_GEMM_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_BLOCKED_GEMM_H_

#include "executor/cpu/kernels/job.h"
#include "executor/cpu/kernels/long_sums.h"

// A K beyond this is more than a layer's width or a vocabulary, so it is a sum over a data set or a
// long sequence. Its operands come from memory, and not from a cache.
enum { OAR_VERY_LONG_K = 1 << 16 };

// The workspace of a GEMM whose result, with its padding, has `result_bytes`. It holds the packed
// operands and then, if K is long enough to need carries, the totals of the compensated sums.
static inline size_t oar_blocked_gemm_workspace_bytes(int64_t k, size_t result_bytes) {
  int64_t totals = k > OAR_K_BETWEEN_CARRIES ? (int64_t)result_bytes : 0;
  return OAR_GEMM_PACKING_BYTES + (size_t)oar_round_up(totals, OAR_CACHE_LINE);
}

// Runs `gemm`, through OpenBLAS if `job->uses_blas`. Otherwise `dtype`, which is the result's, must
// be float32, the result's rows must be padded to OAR_GEMM_ROW_PADDING, and `prefetches` is worked
// through meanwhile, unless it is NULL.
void oar_blocked_gemm(const oar_cpu_job *job, oar_dtype dtype, const oar_gemm *gemm,
                      oar_prefetch_stack *prefetches, void *workspace);

// Pushes a float32 matrix by its rows or by its columns, whichever are contiguous, unless it is too
// large to wait in the cache.
void oar_prefetch_operand(oar_prefetch_stack *prefetches, oar_matrix operand, int64_t rows,
                          int64_t columns);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_BLOCKED_GEMM_H_
