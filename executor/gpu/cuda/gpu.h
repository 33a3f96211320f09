// One open GPU: its context, streams and memory. Calls need its context to be current.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_GPU_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_GPU_H_

#include "executor/device.h"
#include "executor/gpu/codegen/launch_list.h"
#include "executor/gpu/cuda/libraries.h"
#include "executor/gpu/kernels/status_block.h"

// The error of a driver call, or NULL: OAR_CUDA(gpu, cuStreamSynchronize, gpu->stream).
#define OAR_CUDA(gpu, call, ...) oar_cuda_error((gpu)->cuda, (gpu)->cuda->call(__VA_ARGS__), #call)

// Feeds are double-buffered: one slot is filled while a step reads the other.
enum { OAR_FEED_SLOTS = 2 };

typedef struct oar_peers oar_peers;

// Starts as {0}.
typedef struct oar_gpu_graph {
  CUgraphExec executable;
  uint64_t moves;  // The GPU's, at the capture.
  struct oar_gpu_graph *next;
} oar_gpu_graph;

typedef struct {
  const oar_cuda_driver *cuda;
  const oar_nvrtc *nvrtc;
  const oar_cublas *cublas;
  int ordinal, architecture;
  bool tf32, poison;
  bool debug;  // No graphs, a wait after each launch, and an allocation for each tensor.

  CUdevice device;
  CUcontext context;
  CUstream stream, copy_stream, side_stream;
  CUevent handover, slot_free[OAR_FEED_SLOTS], start, end;
  void *staging;        // Pinned, for reads and writes.
  cublasHandle_t blas;  // NULL until a plan has a product.
  CUdeviceptr blas_workspace;

  // All executables share these. When one grows it moves, and graphs must be captured again.
  CUdeviceptr arena;
  CUdeviceptr mailbox;  // What goes to and from the host at each step.
  char *host_mailbox;   // Its pinned twin.
  size_t arena_bytes, mailbox_bytes;
  uint64_t moves;
  oar_gpu_graph *graphs;  // All that have an executable.

  oar_peers *peers;  // NULL for a GPU on its own.
  oar_vote vote;     // As the next ledger is to start.
} oar_gpu;

oar_error *oar_gpu_count(int *count);

// The caller closes `gpu` whatever happens. Closing fails only if the GPU is stuck (peers.h), and
// `gpu` must then be left allocated.
oar_error *oar_gpu_open(const oar_device_options *options, oar_gpu *gpu);
bool oar_gpu_close(oar_gpu *gpu);

// Makes the context current, and returns the one that was, for oar_gpu_leave().
CUcontext oar_gpu_enter(const oar_gpu *gpu);
void oar_gpu_leave(const oar_gpu *gpu, CUcontext previous);

// The memory is not cleared. `bytes` may be 0.
oar_error *oar_gpu_allocate(oar_gpu *gpu, size_t bytes, CUdeviceptr *address);
oar_error *oar_gpu_pin(oar_gpu *gpu, size_t bytes, void **address);
oar_error *oar_gpu_reserve(oar_gpu *gpu, size_t arena_bytes, size_t mailbox_bytes);
// These come after all work that is queued, and wait.
oar_error *oar_gpu_write(oar_gpu *gpu, CUdeviceptr address, const void *source, size_t bytes);
oar_error *oar_gpu_read(oar_gpu *gpu, CUdeviceptr address, void *target, size_t bytes);

// Makes `waiter` wait for the work that is now on `stream`.
oar_error *oar_gpu_order(oar_gpu *gpu, CUstream stream, CUstream waiter);
// The host's waits, which in a communicator have its deadline. They are in peers.c.
oar_error *oar_gpu_wait(oar_gpu *gpu, CUstream stream);
oar_error *oar_gpu_wait_for_event(oar_gpu *gpu, CUevent event);

oar_error *oar_gpu_instantiate(oar_gpu *gpu, CUgraph captured, oar_gpu_graph *graph);
void oar_gpu_forget(oar_gpu *gpu, oar_gpu_graph *graph);

// The addresses are those of the matrices' buffers. The first call must not be in a capture.
oar_error *oar_gpu_multiply(oar_gpu *gpu, const oar_gpu_gemm *product, CUdeviceptr left,
                            CUdeviceptr right, CUdeviceptr result);

static inline void *oar_pointer_of(CUdeviceptr address) {
  return (void *)(uintptr_t)address;  // NOLINT(performance-no-int-to-ptr): the driver's own type
}

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_GPU_H_
