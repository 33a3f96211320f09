// The modules that are loaded on a GPU. Executables share a module if its source is the same, so a
// loop's body is compiled and loaded once for all the lengths that an executor runs it with.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_MODULES_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_MODULES_H_

#include "executor/gpu/cuda/gpu.h"

struct oar_cuda_module {
  CUmodule handle;
  oar_text source;
  size_t bytes;  // The size of the source plus that of the compiled image.
  size_t users;
  oar_cuda_module *next;
};

// Finds the module of `source`, or else compiles and loads it. Either way `source` is left empty.
oar_error *oar_cuda_acquire_module(oar_cuda_gpu *gpu, oar_text *source, oar_cuda_module **module);

// Unloads the module if it has no other user. NULL is allowed.
void oar_cuda_release_module(oar_cuda_gpu *gpu, oar_cuda_module *module);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_MODULES_H_
