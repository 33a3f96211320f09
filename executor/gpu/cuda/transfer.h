// Synchronous copies between a GPU and any memory of the host's. They are for state, constants and
// host calls. A step's feeds and results go through the staging buffer instead.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_TRANSFER_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_TRANSFER_H_

#include "executor/gpu/cuda/gpu.h"

// Each copy comes after all the work on the main stream, and is complete when the call returns.
oar_error *oar_cuda_write(oar_cuda_gpu *gpu, CUdeviceptr address, const void *source, size_t bytes);
oar_error *oar_cuda_read(oar_cuda_gpu *gpu, CUdeviceptr address, void *target, size_t bytes);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_TRANSFER_H_
