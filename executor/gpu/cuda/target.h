// NVIDIA's GPUs and libraries, as the passes and the code generator see them. Nothing here needs
// the CUDA toolkit or a GPU.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_TARGET_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_TARGET_H_

#include "executor/device.h"
#include "executor/gpu/codegen/vendor.h"

extern const oar_gpu_vendor oar_cuda_vendor;

// These are oar_device_kind's `target`, `describe` and `describe_json`.
oar_target oar_cuda_target(bool optimize);
oar_error *oar_cuda_describe(const oar_plan *plan, oar_text *out);
oar_error *oar_cuda_describe_json(const oar_plan *plan, json_t **object);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_TARGET_H_
