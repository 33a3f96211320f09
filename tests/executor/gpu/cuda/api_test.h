// The parts of the API suite. Each runs a cmocka group and returns how many of its tests failed.
#ifndef OARLOCK_TESTS_EXECUTOR_GPU_CUDA_API_TEST_H_
#define OARLOCK_TESTS_EXECUTOR_GPU_CUDA_API_TEST_H_

#include "tests/executor/gpu/cuda/gpu.h"

int api_test_kernels(void);
int api_test_streams(void);
int api_test_blas(void);

#endif  // OARLOCK_TESTS_EXECUTOR_GPU_CUDA_API_TEST_H_
