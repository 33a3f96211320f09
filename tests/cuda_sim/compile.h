// Compiles kernel source for the host, through a cache on disk.
#ifndef OARLOCK_TESTS_CUDA_SIM_COMPILE_H_
#define OARLOCK_TESTS_CUDA_SIM_COMPILE_H_

#include "base/text.h"

// The text of abi.h and prelude.cuh.
extern const char sim_prelude[];

// Compiles `source` into `image`, which must start empty. If the host compiler fails, its
// diagnostics are appended to `messages`.
oar_error *sim_compile(const char *source, int architecture, oar_text *image, oar_text *messages);

#endif  // OARLOCK_TESTS_CUDA_SIM_COMPILE_H_
