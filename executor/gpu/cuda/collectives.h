// All-reduces between GPUs. Every replica makes the same calls in the same order.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_COLLECTIVES_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_COLLECTIVES_H_

#include "executor/gpu/cuda/gpu.h"

// A vector in device memory, which an all-reduce sums in place.
typedef struct {
  CUdeviceptr data;
  size_t bytes;
  oar_dtype dtype;
} oar_cuda_vector;

// Waits for the other replicas, if they are threads of this process. Call it before launching work
// that holds a collective. Otherwise that launch could deadlock with another thread that is still
// allocating memory or instantiating a graph.
oar_error *oar_cuda_thread_barrier(oar_cuda_gpu *gpu);

// Puts an all-reduce on the side stream. Its sums can be trusted only after a vote
// (kernels/status_block.h).
oar_error *oar_cuda_all_reduce(oar_cuda_gpu *gpu, oar_cuda_vector vector);

// Runs an all-reduce and waits for it, unless one of this size and type has had such a dry run.
// NCCL connects the peers at first use, which must not happen during a capture.
oar_error *oar_cuda_dry_run_all_reduce(oar_cuda_gpu *gpu, oar_cuda_vector vector);

// Replaces integers in host memory by their sums over the replicas.
oar_error *oar_cuda_all_reduce_on_host(oar_cuda_gpu *gpu, int64_t *data, size_t count);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_COLLECTIVES_H_
