// Issues an executable's launches on the GPU's streams, either to run or to be captured in a graph.
// Where a function takes `slot`, that is the feed slot which the step reads.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_LAUNCH_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_LAUNCH_H_

#include "executor/gpu/cuda/executable.h"

// Issues all the launches of one step, after which the main stream is ordered behind every one of
// them. If `seconds` is not NULL, it waits for each launch and adds its time to its wave's entry.
oar_error *oar_cuda_issue_launches(oar_cuda_executable *executable, int slot, double *seconds);

// Issues one GEMM of the executable's launch list.
oar_error *oar_cuda_issue_gemm(const oar_cuda_executable *executable, const oar_gpu_gemm *gemm,
                               int slot);

// Gives each of the executable's collectives a dry run, so that it can then be captured. Every
// replica makes this call at the same time.
oar_error *oar_cuda_dry_run_collectives(const oar_cuda_executable *executable);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_LAUNCH_H_
