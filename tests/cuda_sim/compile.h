// Compiles kernel source for the host, through a cache on disk.
#ifndef OARLOCK_TESTS_CUDA_SIM_COMPILE_H_
#define OARLOCK_TESTS_CUDA_SIM_COMPILE_H_

#include "base/text.h"

extern const char sim_prelude[];

// Fills `image`, which starts empty. If the compiler fails, its words are added to `messages`.
oar_error *sim_compile(const char *source, int architecture, oar_text *image, oar_text *messages);

#endif  // OARLOCK_TESTS_CUDA_SIM_COMPILE_H_
