// Counts the calls that Oarlock makes of the driver and of NVRTC, by patching the libraries'
// tables.
#ifndef OARLOCK_TESTS_EXECUTOR_GPU_CUDA_COUNTED_CALLS_H_
#define OARLOCK_TESTS_EXECUTOR_GPU_CUDA_COUNTED_CALLS_H_

#include "executor/gpu/cuda/libraries.h"

typedef struct {
  _Atomic int graph_launches, kernel_launches, waits, compilations, allocations, frees;
  _Atomic int modules;     // The modules that are loaded now.
  _Atomic int references;  // The references that are held to the second GPU's context.
} counted_calls;

extern counted_calls calls;
extern oar_cuda_driver driver;  // The driver's own functions, whose calls are not counted.

// The cmocka group setup that patches the tables.
int start_counting(void **unused);

#endif  // OARLOCK_TESTS_EXECUTOR_GPU_CUDA_COUNTED_CALLS_H_
