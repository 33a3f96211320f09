// GEMMs by OpenBLAS, for float64 and for processors that have no GEMM microkernel. OpenBLAS starts
// no threads of its own here: each GEMM runs on the thread that asks for it.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_BLAS_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_BLAS_H_

#include "base/error.h"
#include "executor/cpu/microkernels/microkernels.h"

// Makes OpenBLAS map its buffers for this many concurrent callers. Doing so in advance lets a lack
// of address space be an error, where during a step OpenBLAS would hang.
oar_error *oar_blas_reserve(int threads);

// Runs a GEMM in float32 or float64. Every size and stride must fit an int. Any thread may call it.
void oar_blas_gemm(oar_dtype dtype, const oar_gemm *gemm);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_BLAS_H_
