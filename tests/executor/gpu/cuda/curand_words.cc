// Compiles cuRAND's device header for the host, if the toolkit has it.
extern "C" {
#include "tests/executor/gpu/cuda/curand_words.h"
}

#if __has_include(<curand_kernel.h>)
#include <cuda_runtime.h>
#define QUALIFIERS static inline
#include <curand_kernel.h>

bool curand_words(uint64_t seed, uint64_t subsequence, uint64_t offset, uint32_t words[4]) {
  curandStatePhilox4_32_10_t state;
  curand_init(seed, subsequence, offset, &state);
  uint4 block = curand4(&state);
  words[0] = block.x, words[1] = block.y, words[2] = block.z, words[3] = block.w;
  return true;
}
#else
bool curand_words(uint64_t, uint64_t, uint64_t, uint32_t *) { return false; }
#endif
