// The device for NVIDIA's GPUs. In a build without the CUDA toolkit's headers it still describes
// plans, but cannot be opened.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_DEVICE_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_DEVICE_H_

#include "executor/device.h"

extern const oar_device_kind oar_cuda;

// A line for each GPU, or one that says why none can be used.
void oar_cuda_list(oar_text *out);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_DEVICE_H_
