// Finds the GPUs that the driver can see. Nothing here makes a context, and any thread may call it.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_DISCOVERY_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_DISCOVERY_H_

#include "base/text.h"
#include "executor/gpu/cuda/libraries.h"

// Loads and starts the driver, and counts the GPUs. It fails if there are none.
oar_error *oar_cuda_start_driver(const oar_cuda_driver **cuda, int *count);

// Gives a GPU's handle, and its compute capability as a number such as 90 for sm_90.
oar_error *oar_cuda_find_gpu(const oar_cuda_driver *cuda, int ordinal, CUdevice *device,
                             int *architecture);

// These are oar_device_kind's `count` and `list`.
oar_error *oar_cuda_count(int *count);
void oar_cuda_list(oar_text *out);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_DISCOVERY_H_
