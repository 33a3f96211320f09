// Source to an image that the driver loads, by NVRTC or from the cache on disk.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_COMPILER_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_COMPILER_H_

#include "base/text.h"
#include "executor/gpu/cuda/libraries.h"

// `architecture` is 90 for sm_90. The image is a cubin or, for a GPU that is newer than NVRTC, PTX,
// which the driver compiles in its turn. The caller frees `image` whatever happens.
oar_error *oar_cuda_compile(const oar_nvrtc *nvrtc, const char *source, int architecture,
                            oar_text *image);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_COMPILER_H_
