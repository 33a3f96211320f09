// Matrix products by OpenBLAS, which only ever runs on the thread that calls it.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_BLAS_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_BLAS_H_

#include "executor/cpu/microkernels/microkernels.h"

// Has OpenBLAS map its buffers for this many callers now, while a refusal can still be an error.
oar_error *oar_blas_reserve(int threads);

// float32 or float64. Every size and stride must fit an int.
void oar_blas_gemm(oar_dtype dtype, const oar_gemm *product);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_BLAS_H_
