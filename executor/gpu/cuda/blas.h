// Matmuls, through cuBLAS.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_BLAS_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_BLAS_H_

#include "executor/gpu/codegen/launch_list.h"
#include "executor/gpu/cuda/gpu.h"

// Puts a GEMM on the main stream. The three addresses are those of the matrices' buffers, before
// their offsets. A GPU's first call creates its cuBLAS handle, and so must not be in a capture.
oar_error *oar_cuda_gemm(oar_cuda_gpu *gpu, const oar_gpu_gemm *gemm, CUdeviceptr left,
                         CUdeviceptr right, CUdeviceptr result);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_BLAS_H_
