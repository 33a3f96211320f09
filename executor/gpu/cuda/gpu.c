// Opens and closes a GPU, and manages its memory and graphs. It uses the GPU's primary context,
// because cuBLAS and NCCL do.
#include "executor/gpu/cuda/gpu.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "executor/gpu/cuda/discovery.h"

enum { MAX_KEPT_CONTEXTS = 256 };

// ---- Memory -------------------------------------------------------------------------------------

oar_error *oar_cuda_allocate(oar_cuda_gpu *gpu, size_t bytes, CUdeviceptr *address) {
  CUdeviceptr allocated;
  CUresult result = gpu->cuda->cuMemAlloc(&allocated, bytes ? bytes : 1);
  if (result == CUDA_SUCCESS) {
    *address = allocated;
    return NULL;
  }
  size_t available, total;
  if (result == CUDA_ERROR_OUT_OF_MEMORY &&
      gpu->cuda->cuMemGetInfo(&available, &total) == CUDA_SUCCESS) {
    return oar_errorf(OAR_ERROR_MEMORY,
                      "out of memory: %zu more bytes are needed, and %zu of %zu are free", bytes,
                      available, total);
  }
  return oar_cuda_error(gpu->cuda, result, "cuMemAlloc");
}

oar_error *oar_cuda_allocate_pinned(oar_cuda_gpu *gpu, size_t bytes, void **address) {
  return oar_cuda_error(gpu->cuda, gpu->cuda->cuMemHostAlloc(address, bytes, 0),
                        oar_phrasef("cannot pin %zu bytes of the host's memory", bytes).text);
}

static void free_arena(oar_cuda_gpu *gpu) {
  if (gpu->arena) gpu->cuda->cuMemFree(gpu->arena);
  gpu->arena = 0;
  gpu->arena_bytes = 0;
  gpu->memory_generation++;
}

static void free_staging(oar_cuda_gpu *gpu) {
  if (gpu->staging) gpu->cuda->cuMemFree(gpu->staging);
  if (gpu->host_staging) gpu->cuda->cuMemFreeHost(gpu->host_staging);
  gpu->staging = 0;
  gpu->host_staging = NULL;
  gpu->staging_bytes = 0;
  gpu->memory_generation++;
}

// Growing makes every graph stale, so memory that has to grow takes an eighth more than it had.
// Rising sizes then move it only a logarithmic number of times.
static size_t grown_size(size_t old_bytes, size_t needed) {
  size_t roomy = old_bytes + old_bytes / 8;
  return roomy > needed ? roomy : needed;
}

static oar_error *replace_arena(oar_cuda_gpu *gpu, size_t bytes) {
  free_arena(gpu);
  OAR_TRY(oar_cuda_allocate(gpu, bytes, &gpu->arena));
  gpu->arena_bytes = bytes;
  return NULL;
}

static oar_error *grow_arena(oar_cuda_gpu *gpu, size_t needed) {
  size_t roomy = grown_size(gpu->arena_bytes, needed);
  oar_error *error = replace_arena(gpu, roomy);
  if (!error || roomy == needed || oar_error_get_code(error) != OAR_ERROR_MEMORY) return error;
  oar_error_free(error);
  return replace_arena(gpu, needed);
}

static oar_error *grow_staging(oar_cuda_gpu *gpu, size_t needed) {
  size_t bytes = grown_size(gpu->staging_bytes, needed);
  void *pinned;
  free_staging(gpu);
  OAR_TRY(oar_cuda_allocate(gpu, bytes, &gpu->staging));
  OAR_TRY(oar_cuda_allocate_pinned(gpu, bytes, &pinned));
  gpu->host_staging = pinned;
  gpu->staging_bytes = bytes;
  return NULL;
}

oar_error *oar_cuda_reserve(oar_cuda_gpu *gpu, size_t arena_bytes, size_t staging_bytes) {
  if (!gpu->arena || arena_bytes > gpu->arena_bytes) OAR_TRY(grow_arena(gpu, arena_bytes));
  return staging_bytes > gpu->staging_bytes ? grow_staging(gpu, staging_bytes) : NULL;
}

// ---- Streams and graphs -------------------------------------------------------------------------

oar_error *oar_cuda_order_streams(oar_cuda_gpu *gpu, CUstream stream, CUstream waiter) {
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->ordering_event, stream));
  return OAR_CUDA(gpu, cuStreamWaitEvent, waiter, gpu->ordering_event, 0);
}

oar_error *oar_cuda_instantiate_graph(oar_cuda_gpu *gpu, CUgraph captured, oar_cuda_graph *graph) {
  CUgraphExec instance;
  OAR_TRY(OAR_CUDA(gpu, cuGraphInstantiateWithFlags, &instance, captured, 0));
  *graph = (oar_cuda_graph){
      .instance = instance, .memory_generation = gpu->memory_generation, .next = gpu->graphs};
  gpu->graphs = graph;
  return NULL;
}

void oar_cuda_destroy_graph(oar_cuda_gpu *gpu, oar_cuda_graph *graph) {
  if (!graph->instance) return;
  oar_cuda_graph **link = &gpu->graphs;
  while (*link != graph) link = &(*link)->next;
  *link = graph->next;
  gpu->cuda->cuGraphExecDestroy(graph->instance);
  *graph = (oar_cuda_graph){0};
}

// ---- Opening and closing ------------------------------------------------------------------------

CUcontext oar_cuda_enter(const oar_cuda_gpu *gpu) {
  CUcontext previous = NULL;
  gpu->cuda->cuCtxGetCurrent(&previous);
  if (previous != gpu->context) gpu->cuda->cuCtxSetCurrent(gpu->context);
  return previous;
}

void oar_cuda_leave(const oar_cuda_gpu *gpu, CUcontext previous) {
  if (previous != gpu->context) gpu->cuda->cuCtxSetCurrent(previous);
}

static oar_error *create_resources(oar_cuda_gpu *gpu) {
  OAR_TRY(OAR_CUDA(gpu, cuStreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING));
  OAR_TRY(OAR_CUDA(gpu, cuStreamCreate, &gpu->copy_stream, CU_STREAM_NON_BLOCKING));
  OAR_TRY(OAR_CUDA(gpu, cuStreamCreate, &gpu->side_stream, CU_STREAM_NON_BLOCKING));
  OAR_TRY(OAR_CUDA(gpu, cuEventCreate, &gpu->ordering_event, CU_EVENT_DISABLE_TIMING));
  for (int slot = 0; slot < OAR_FEED_SLOTS; slot++) {
    OAR_TRY(OAR_CUDA(gpu, cuEventCreate, &gpu->slot_free[slot], CU_EVENT_DISABLE_TIMING));
  }
  OAR_TRY(OAR_CUDA(gpu, cuEventCreate, &gpu->timer_start, CU_EVENT_DEFAULT));
  OAR_TRY(OAR_CUDA(gpu, cuEventCreate, &gpu->timer_end, CU_EVENT_DEFAULT));
  return oar_cuda_allocate_pinned(gpu, OAR_CUDA_BOUNCE_BYTES, &gpu->bounce_buffer);
}

oar_error *oar_cuda_open(const oar_device_options *options, oar_cuda_gpu *gpu) {
  const char *debug = secure_getenv("OARLOCK_CUDA_DEBUG");
  *gpu = (oar_cuda_gpu){.ordinal = options->ordinal,
                        .tf32 = options->options->tf32,
                        .poison = options->poison,
                        .debug = debug && strcmp(debug, "1") == 0};
  int count;
  OAR_TRY(oar_cuda_start_driver(&gpu->cuda, &count));
  if (gpu->ordinal >= count) {
    return oar_errorf(OAR_ERROR_DEVICE, "there is no such GPU: the last is cuda:%d", count - 1);
  }
  OAR_TRY(oar_cuda_find_gpu(gpu->cuda, gpu->ordinal, &gpu->device, &gpu->architecture));
  OAR_TRY(oar_cuda_load_toolkit(gpu->architecture, &gpu->nvrtc, &gpu->cublas));
  OAR_TRY(OAR_CUDA(gpu, cuDevicePrimaryCtxRetain, &gpu->context, gpu->device));
  CUcontext previous = oar_cuda_enter(gpu);
  oar_error *error = create_resources(gpu);
  oar_cuda_leave(gpu, previous);
  return error;
}

static void destroy_event(const oar_cuda_gpu *gpu, CUevent event) {
  if (event) gpu->cuda->cuEventDestroy(event);
}

static void destroy_resources(oar_cuda_gpu *gpu) {
  const oar_cuda_driver *cuda = gpu->cuda;
  if (gpu->blas) gpu->cublas->cublasDestroy(gpu->blas);
  if (gpu->blas_workspace) cuda->cuMemFree(gpu->blas_workspace);
  if (gpu->bounce_buffer) cuda->cuMemFreeHost(gpu->bounce_buffer);
  free_arena(gpu);
  free_staging(gpu);
  destroy_event(gpu, gpu->ordering_event);
  for (int slot = 0; slot < OAR_FEED_SLOTS; slot++) destroy_event(gpu, gpu->slot_free[slot]);
  destroy_event(gpu, gpu->timer_start);
  destroy_event(gpu, gpu->timer_end);
  if (gpu->side_stream) cuda->cuStreamDestroy(gpu->side_stream);
  if (gpu->copy_stream) cuda->cuStreamDestroy(gpu->copy_stream);
  if (gpu->stream) cuda->cuStreamDestroy(gpu->stream);
}

// The driver destroys a primary context when its last reference goes, and making a new one takes
// tenths of a second. So the process keeps one reference to each GPU's context. It gives that up
// only if a kernel has crashed, which leaves the context unusable until it is destroyed.
static void release_context(const oar_cuda_gpu *gpu, bool is_usable) {
  static atomic_bool is_kept[MAX_KEPT_CONTEXTS];
  int releases = 1;
  if (gpu->ordinal < MAX_KEPT_CONTEXTS) {
    bool was_kept = atomic_exchange(&is_kept[gpu->ordinal], is_usable);
    if (is_usable && !was_kept) releases = 0;  // This GPU's reference becomes the process's.
    if (!is_usable && was_kept) releases = 2;  // The process's reference goes too.
  }
  for (int i = 0; i < releases; i++) gpu->cuda->cuDevicePrimaryCtxRelease(gpu->device);
}

void oar_cuda_close(oar_cuda_gpu *gpu) {
  if (!gpu->context) return;
  CUcontext previous = oar_cuda_enter(gpu);
  bool is_usable = gpu->stream && gpu->cuda->cuStreamSynchronize(gpu->stream) == CUDA_SUCCESS;
  destroy_resources(gpu);
  oar_cuda_leave(gpu, previous);
  release_context(gpu, is_usable);
}
