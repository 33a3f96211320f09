// Where an executable's buffers lie on the GPU.
//
// A state or a constant has its own allocation, and a temporary lies in the GPU's arena. Feeds and
// results lie in the staging buffer, where kernels use them directly. The staging buffer is laid
// out so that one copy takes a step's feeds and a clean status block in, and one copy brings the
// status block and the results out:
//
//     | feeds, slot 0 | status block, metric totals | results | feeds, slot 1 |
//     0               status_offset                 results_offset
//                                                             results_end
//
// Only queued steps use the second slot.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_PLACEMENT_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_PLACEMENT_H_

#include "executor/gpu/cuda/executable.h"

// Fills in the placements and the staging offsets, uploads the constants, and reserves memory.
oar_error *oar_cuda_place_buffers(oar_cuda_executable *executable);

// Makes sure that the GPU's arena and staging buffer are large enough, with the second feed slot if
// `for_queue`. It allocates only for a new executable, for a first queue, or after an allocation
// for another executable has failed.
oar_error *oar_cuda_reserve_for(const oar_cuda_executable *executable, bool for_queue);

// Returns a buffer's address in a step that reads the feed slot `slot`, and in the iterations that
// are being issued.
CUdeviceptr oar_cuda_address_of(const oar_cuda_executable *executable, const oar_buffer *buffer,
                                int slot);

static inline CUdeviceptr oar_cuda_status_address(const oar_cuda_executable *executable) {
  return executable->gpu->staging + executable->status_offset;
}

// Returns where a feed slot starts in the staging buffer.
static inline size_t oar_cuda_slot_offset(const oar_cuda_executable *executable, int slot) {
  return (size_t)slot * executable->results_end;
}

// Returns the size of the metric totals that follow the status block, which is 0 if there are none.
static inline size_t oar_cuda_totals_bytes(const oar_cuda_executable *executable) {
  const oar_gpu_launch_list *list = &executable->list;
  return list->has_metric_totals ? list->plan->schedule.results.count * sizeof(double) : 0;
}

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_PLACEMENT_H_
