// Issues an executable's launches in order, either to run or to be captured in a graph. It orders
// the two streams, and repeats the bodies of loops.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_SEQUENCE_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_SEQUENCE_H_

#include "executor/gpu/cuda/executable.h"

// Issues some of the outermost launches of a step that reads the feed slot `slot`. Afterwards the
// main stream is ordered behind every one of them. If `profile` is not NULL, it waits for each
// launch, and adds to the profile's `seconds` and `iterations`.
oar_error *oar_cuda_issue_launches(oar_cuda_executable *executable, oar_gpu_launch_range launches,
                                   int slot, const oar_execution *profile);

// Returns the position at which the outermost loop around a fault was, or 0 if there is no such
// loop. `iteration` is the status block's `failed_iteration`.
int64_t oar_cuda_failed_position(const oar_gpu_launch_list *list, size_t fault_index,
                                 uint64_t iteration);

// Runs the matmuls on whatever their operands hold, so that they can then be captured. cuBLAS sets
// itself up in its first call of each shape and alignment. A matmul writes only a temporary.
oar_error *oar_cuda_dry_run_matmuls(oar_cuda_executable *executable);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_SEQUENCE_H_
