// A script that is loaded on a GPU, and the two ways to run it. Each step is one graph launch.
//
// The mailbox is laid out so that one copy takes a step's feeds and a clean ledger in, and one
// brings the ledger and the results out:
//
//     feeds | ledger | results | the feeds' second slot
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_EXECUTABLE_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_EXECUTABLE_H_

#include "executor/gpu/cuda/gpu.h"

typedef struct oar_gpu_executable oar_gpu_executable;

// These do what oar_device_kind's members of the same names do.
oar_error *oar_gpu_prepare(oar_gpu *gpu, const oar_plan *plan, oar_gpu_executable **executable);
void oar_gpu_discard(oar_gpu_executable *executable);
oar_error *oar_gpu_run(oar_gpu_executable *executable, oar_execution *run);
bool oar_gpu_can_queue(const oar_gpu_executable *executable);
oar_error *oar_gpu_queue(oar_gpu_executable *executable, const oar_feed *feeds,
                         const oar_metric_totals *totals);
oar_error *oar_gpu_drain(oar_gpu_executable *executable, oar_metric_totals *totals,
                         oar_fault *fault);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_EXECUTABLE_H_
