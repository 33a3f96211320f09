// One open GPU: its context, streams, memory and CUDA graphs.
//
// One thread at a time may use a GPU. Every function in this folder that takes one needs its
// context to be current, except for the four that open, close, enter and leave it.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_GPU_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_GPU_H_

#include "executor/device.h"
#include "executor/gpu/cuda/libraries.h"
#include "executor/gpu/kernels/status_block.h"

// Makes a driver call, and gives its error or NULL: OAR_CUDA(gpu, cuStreamSynchronize, stream).
#define OAR_CUDA(gpu, call, ...) oar_cuda_error((gpu)->cuda, (gpu)->cuda->call(__VA_ARGS__), #call)

enum {
  // Feeds are double-buffered: the host fills one slot while a step reads the other.
  OAR_FEED_SLOTS = 2,
  OAR_CUDA_BOUNCE_BYTES = 1 << 20,
};

typedef struct oar_cuda_module oar_cuda_module;
typedef struct oar_cuda_peers oar_cuda_peers;

// An instantiated CUDA graph. It is {0} until it has been captured.
typedef struct oar_cuda_graph {
  CUgraphExec instance;
  uint64_t memory_generation;  // The GPU's memory generation when the graph was captured.
  struct oar_cuda_graph *next;
} oar_cuda_graph;

typedef struct {
  const oar_cuda_driver *cuda;
  const oar_nvrtc *nvrtc;
  const oar_cublas *cublas;
  int ordinal;
  int architecture;  // The compute capability, such as 90 for sm_90.
  bool tf32;         // Whether cuBLAS may round float32 operands to TF32.
  bool poison;       // Whether to fill temporaries with NaN before each step.
  // Whether to use no graphs, wait after each launch, and give each tensor its own allocation.
  bool debug;

  CUdevice device;
  CUcontext context;
  CUstream stream;       // Runs the steps.
  CUstream copy_stream;  // Copies a queued step's feeds while the step before it runs.
  CUstream side_stream;  // Runs all-reduces while the step goes on.

  CUevent ordering_event;             // Makes one stream wait for another.
  CUevent slot_free[OAR_FEED_SLOTS];  // Completes when the step that reads a feed slot has ended.
  CUevent timer_start, timer_end;     // Time one launch, for a profile.

  void *bounce_buffer;  // Pinned memory of OAR_CUDA_BOUNCE_BYTES, for transfer.h.
  cublasHandle_t blas;  // NULL until the first matmul.
  CUdeviceptr blas_workspace;

  // All executables share the arena, for temporaries, and the staging buffer, for what is copied to
  // and from the host at each step. placement.h gives the staging buffer's layout.
  CUdeviceptr arena;
  CUdeviceptr staging;
  char *host_staging;  // The staging buffer's counterpart in pinned host memory.
  size_t arena_bytes, staging_bytes;
  // This goes up whenever either is freed in order to grow. A graph holds addresses, so one from an
  // earlier generation must be captured again.
  uint64_t memory_generation;
  oar_cuda_graph *graphs;    // A linked list of every graph that is instantiated.
  oar_cuda_module *modules;  // A linked list of every module that is loaded.

  oar_cuda_peers *peers;  // The link to the other replicas, or NULL if there are none.
  oar_vote vote;          // The state of the vote, with which the next status block starts.
} oar_cuda_gpu;

// Opens a GPU, without joining any other replica. The caller closes `gpu` even if this fails.
oar_error *oar_cuda_open(const oar_device_options *options, oar_cuda_gpu *gpu);
// Frees what `gpu` holds. It must already have left its peers.
void oar_cuda_close(oar_cuda_gpu *gpu);

// Makes the GPU's context current on this thread, and returns the context that was current.
CUcontext oar_cuda_enter(const oar_cuda_gpu *gpu);
// Restores the context that oar_cuda_enter() returned.
void oar_cuda_leave(const oar_cuda_gpu *gpu, CUcontext previous);

// Allocates device memory, which is not cleared. `bytes` may be 0.
oar_error *oar_cuda_allocate(oar_cuda_gpu *gpu, size_t bytes, CUdeviceptr *address);
// Allocates pinned host memory.
oar_error *oar_cuda_allocate_pinned(oar_cuda_gpu *gpu, size_t bytes, void **address);
// Grows the arena and the staging buffer to at least these sizes. Growing loses their contents.
oar_error *oar_cuda_reserve(oar_cuda_gpu *gpu, size_t arena_bytes, size_t staging_bytes);

// Makes later work on `waiter` wait for the work that is now on `stream`. The host does not wait.
oar_error *oar_cuda_order_streams(oar_cuda_gpu *gpu, CUstream stream, CUstream waiter);

// Instantiates `captured` into `graph`, which must stay at its address until it is destroyed.
oar_error *oar_cuda_instantiate_graph(oar_cuda_gpu *gpu, CUgraph captured, oar_cuda_graph *graph);
// Destroys a graph's instance, if it has one, and resets it to {0}.
void oar_cuda_destroy_graph(oar_cuda_gpu *gpu, oar_cuda_graph *graph);

// Converts a device address for the libraries that take pointers.
static inline void *oar_cuda_pointer(CUdeviceptr address) {
  return (void *)(uintptr_t)address;  // NOLINT(performance-no-int-to-ptr): the driver's own type
}

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_GPU_H_
