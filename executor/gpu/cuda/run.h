// The two ways to run an executable. These functions are oar_device_kind's members of the same
// names, and executor/device.h gives their contracts.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_RUN_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_RUN_H_

#include "executor/gpu/cuda/executable.h"

// A synchronous step copies its feeds in, runs, copies its results out, and waits.
oar_error *oar_cuda_run(oar_cuda_executable *executable, oar_execution *execution);

// Queued steps do not wait, and add their results to the metric totals on the GPU. Only an
// executable whose results are scalars, and which never makes the host wait, can be queued.
bool oar_cuda_can_queue(const oar_cuda_executable *executable);
oar_error *oar_cuda_queue(oar_cuda_executable *executable, const oar_feed *feeds,
                          const oar_metric_totals *totals);
oar_error *oar_cuda_drain(oar_cuda_executable *executable, oar_metric_totals *totals,
                          oar_fault *fault);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_RUN_H_
