// Source to cubin, by NVRTC or from the cache on disk.
#ifndef OARLOCK_EXECUTOR_CUDA_COMPILER_H_
#define OARLOCK_EXECUTOR_CUDA_COMPILER_H_

#include "base/text.h"
#include "executor/cuda/libraries.h"

// `architecture` is 90 for sm_90. The caller frees `cubin` whatever happens.
oar_error *oar_cuda_compile(const oar_nvrtc *nvrtc, const char *source, int architecture,
                            oar_text *cubin);

#endif  // OARLOCK_EXECUTOR_CUDA_COMPILER_H_
