// cuRAND's own Philox, compiled for the host.
#ifndef OARLOCK_TESTS_EXECUTOR_GPU_CUDA_CURAND_WORDS_H_
#define OARLOCK_TESTS_EXECUTOR_GPU_CUDA_CURAND_WORDS_H_

#include <stdbool.h>
#include <stdint.h>

// Calls curand_init() and then curand4(). Returns false if the toolkit has no cuRAND.
bool curand_words(uint64_t seed, uint64_t subsequence, uint64_t offset, uint32_t words[4]);

#endif  // OARLOCK_TESTS_EXECUTOR_GPU_CUDA_CURAND_WORDS_H_
