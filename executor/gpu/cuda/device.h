// The device for NVIDIA's GPUs. In a build without the CUDA toolkit's headers it still describes
// plans, but cannot be opened.
//
// Each file of this folder builds only on those before it:
//
//     target        the description of the hardware, for the passes and the code generator
//     libraries     loading the driver, NVRTC, cuBLAS and NCCL
//     compiler      NVRTC, and the cache of compiled modules
//     discovery     counting and listing GPUs
//     gpu           one open GPU: its context, streams, memory and graphs
//     modules       loaded modules, which executables share
//     blas          matmuls through cuBLAS
//     peers         the NCCL communicator, waits with a deadline, and aborting
//     transfer      synchronous copies between the host and the GPU
//     collectives   all-reduces
//     placement     where an executable's buffers lie
//     launch        issuing one launch
//     sequence      issuing an executable's launches in order, and driving its loops
//     executable    loading a plan on a GPU
//     run           running steps, as CUDA graphs
//     device        the oar_device_kind
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_DEVICE_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_DEVICE_H_

#include "executor/device.h"

extern const oar_device_kind oar_cuda;

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_DEVICE_H_
