// Issues one launch on the GPU's streams, either to run or to be captured in a graph.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_LAUNCH_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_LAUNCH_H_

#include "executor/gpu/cuda/executable.h"

// Issues a launch on its own stream, and orders nothing between streams. For a loop it does
// nothing. `slot` is the feed slot that the step reads, and `iteration` orders the launch's faults
// (kernels/status_block.h).
oar_error *oar_cuda_issue_launch(oar_cuda_executable *executable, const oar_gpu_launch *launch,
                                 int slot, uint64_t iteration);

// Gives each of the executable's collectives a dry run, so that it can then be captured. Every
// replica makes this call at the same time.
oar_error *oar_cuda_dry_run_collectives(const oar_cuda_executable *executable);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_LAUNCH_H_
