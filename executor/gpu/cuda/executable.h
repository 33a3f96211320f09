// An executable: a plan's launch list, compiled and loaded on a GPU. run.h runs it.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_EXECUTABLE_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_EXECUTABLE_H_

#include "executor/gpu/codegen/launch_list.h"
#include "executor/gpu/cuda/gpu.h"

// Where one buffer lies. It is all zeros for a buffer in the arena, and for a state.
typedef struct {
  bool is_staged;  // Whether it is a feed or a result, and so has room in the staging buffer.
  size_t staging_offset;
  // The buffer's own allocation. Constants have one, and in debug mode so do feeds and temporaries.
  CUdeviceptr allocation;
  void *host_copy;  // Host memory of the same size, if a host call reads or writes the buffer.
  oar_iteration iteration;  // If a loop moves the buffer, the iteration that is being issued.
} oar_cuda_placement;

// The graphs of one of the launch list's segments, one for each feed slot.
typedef struct {
  oar_cuda_graph slots[OAR_FEED_SLOTS];
} oar_cuda_segment_graphs;

typedef struct {
  oar_cuda_gpu *gpu;
  oar_gpu_launch_list list;        // The list's arena also owns the arrays below.
  oar_cuda_module **modules;       // One for each of the list's, or NULL if its source is empty.
  CUfunction *functions;           // One for each launch, set for those of generated kernels.
  oar_cuda_placement *placements;  // One for each buffer, by id.

  // The sections of the staging buffer, as placement.h draws them. The feeds start at 0.
  size_t status_offset, results_offset, results_end;

  // A graph is captured when it is first needed. A synchronous step that is one graph has its own,
  // which includes its copies to and from the host.
  oar_cuda_segment_graphs *segment_graphs;
  oar_cuda_graph synchronous_graph;

  uint64_t queued_steps;  // The number of steps queued since the last drain.
  bool has_had_dry_run;   // Whether each of its all-reduces has run outside a capture.
  bool has_seen_fault;    // Whether the host knows that the step which it is issuing has failed.
  // The latest launch of the step that is being issued to have reached a stream, or NULL.
  const oar_gpu_launch *last_issued;
  const char *host_fault_message;  // The message of the host call that last failed.
} oar_cuda_executable;

// Generates, compiles and loads `plan`, which must outlive the executable.
oar_error *oar_cuda_prepare(oar_cuda_gpu *gpu, const oar_plan *plan,
                            oar_cuda_executable **executable);

// The memory that the executable holds on the host and the GPU, once its graphs are captured.
size_t oar_cuda_executable_bytes(const oar_cuda_executable *executable);

// Waits for the GPU, and frees the executable. If the GPU is stuck, the executable is leaked.
void oar_cuda_discard(oar_cuda_executable *executable);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_EXECUTABLE_H_
