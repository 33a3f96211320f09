// Compiles generated source into an image that the driver can load, and caches the image on disk.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_COMPILER_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_COMPILER_H_

#include "base/text.h"
#include "executor/gpu/cuda/libraries.h"

// The text of prelude.cu.
extern const char oar_cuda_prelude[];

// Compiles the prelude followed by `source`, for an architecture such as 90 for sm_90. The image is
// a cubin. For a GPU that is newer than NVRTC it is PTX, which the driver compiles further. The
// caller frees `image` even if this fails. Any thread may call it.
oar_error *oar_cuda_compile(const oar_nvrtc *nvrtc, const char *source, int architecture,
                            oar_text *image);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_COMPILER_H_
