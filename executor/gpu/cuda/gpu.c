#include "executor/gpu/cuda/gpu.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "executor/gpu/cuda/device.h"
#include "executor/gpu/cuda/peers.h"

enum {
  STAGING_BYTES = 1 << 20,
  BLAS_WORKSPACE_BYTES = 32 << 20,  // What NVIDIA advises for Hopper.
};

// ---- Finding GPUs -------------------------------------------------------------------------------

static oar_error *count_gpus(oar_gpu *gpu, int *count) {
  OAR_TRY(oar_cuda_load_driver(&gpu->cuda));
  OAR_TRY(oar_cuda_error(gpu->cuda, gpu->cuda->cuInit(0), "the NVIDIA driver cannot start"));
  OAR_TRY(OAR_CUDA(gpu, cuDeviceGetCount, count));
  return *count ? NULL : oar_errorf(OAR_ERROR_DEVICE, "the NVIDIA driver sees no GPU");
}

oar_error *oar_gpu_count(int *count) {
  return oar_error_prefix(count_gpus(&(oar_gpu){0}, count), "cuda");
}

static oar_error *choose(oar_gpu *gpu, int ordinal) {
  int major, minor;
  gpu->ordinal = ordinal;
  OAR_TRY(OAR_CUDA(gpu, cuDeviceGet, &gpu->device, ordinal));
  OAR_TRY(OAR_CUDA(gpu, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                   gpu->device));
  OAR_TRY(OAR_CUDA(gpu, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                   gpu->device));
  gpu->architecture = 10 * major + minor;
  return NULL;
}

static oar_error *list_one(oar_gpu *gpu, int ordinal, oar_text *out) {
  char name[256];
  size_t bytes;
  OAR_TRY(choose(gpu, ordinal));
  OAR_TRY(OAR_CUDA(gpu, cuDeviceGetName, name, sizeof name, gpu->device));
  OAR_TRY(OAR_CUDA(gpu, cuDeviceTotalMem, &bytes, gpu->device));
  oar_text_printf(out, "cuda:%-4d%s, sm_%d, %zu MiB\n", ordinal, name, gpu->architecture,
                  bytes >> 20);
  return NULL;
}

// An old GPU that only drives the display must not hide the others.
static oar_error *load_toolkit_for_newest(oar_gpu *gpu, int count) {
  int newest = 0;
  for (int ordinal = 0; ordinal < count; ordinal++) {
    OAR_TRY(choose(gpu, ordinal));
    if (gpu->architecture > newest) newest = gpu->architecture;
  }
  return oar_cuda_load_toolkit(newest, &gpu->nvrtc, &gpu->cublas);
}

void oar_cuda_list(oar_text *out) {
  oar_gpu gpu = {0};
  int count = 0;
  oar_error *error = count_gpus(&gpu, &count);
  if (!error) error = load_toolkit_for_newest(&gpu, count);
  for (int ordinal = 0; ordinal < count && !error; ordinal++) error = list_one(&gpu, ordinal, out);
  if (error) oar_text_printf(out, "cuda     unavailable: %s\n", oar_error_message(error));
  oar_error_free(error);
}

// ---- Memory -------------------------------------------------------------------------------------

oar_error *oar_gpu_allocate(oar_gpu *gpu, size_t bytes, CUdeviceptr *address) {
  CUdeviceptr allocated;
  CUresult result = gpu->cuda->cuMemAlloc(&allocated, bytes ? bytes : 1);
  if (!result) *address = allocated;
  size_t spare, total;
  if (result != CUDA_ERROR_OUT_OF_MEMORY || gpu->cuda->cuMemGetInfo(&spare, &total)) {
    return oar_cuda_error(gpu->cuda, result, "cuMemAlloc");
  }
  return oar_errorf(OAR_ERROR_MEMORY,
                    "out of memory: %zu more bytes are needed, and %zu of %zu are free", bytes,
                    spare, total);
}

oar_error *oar_gpu_pin(oar_gpu *gpu, size_t bytes, void **address) {
  return oar_cuda_error(gpu->cuda, gpu->cuda->cuMemHostAlloc(address, bytes, 0),
                        oar_phrasef("cannot pin %zu bytes of the host's memory", bytes).text);
}

static void free_arena(oar_gpu *gpu) {
  if (gpu->arena) gpu->cuda->cuMemFree(gpu->arena);
  gpu->arena = gpu->arena_bytes = 0;
  gpu->moves++;
}

static void free_mailbox(oar_gpu *gpu) {
  if (gpu->mailbox) gpu->cuda->cuMemFree(gpu->mailbox);
  if (gpu->host_mailbox) gpu->cuda->cuMemFreeHost(gpu->host_mailbox);
  gpu->mailbox = gpu->mailbox_bytes = 0;
  gpu->host_mailbox = NULL;
  gpu->moves++;
}

oar_error *oar_gpu_reserve(oar_gpu *gpu, size_t arena_bytes, size_t mailbox_bytes) {
  if (!gpu->arena || arena_bytes > gpu->arena_bytes) {
    free_arena(gpu);
    OAR_TRY(oar_gpu_allocate(gpu, arena_bytes, &gpu->arena));
    gpu->arena_bytes = arena_bytes;
  }
  if (mailbox_bytes > gpu->mailbox_bytes) {
    void *pinned;
    free_mailbox(gpu);
    OAR_TRY(oar_gpu_allocate(gpu, mailbox_bytes, &gpu->mailbox));
    OAR_TRY(oar_gpu_pin(gpu, mailbox_bytes, &pinned));
    gpu->host_mailbox = pinned;
    gpu->mailbox_bytes = mailbox_bytes;
  }
  return NULL;
}

static size_t next_piece(size_t left) { return left < STAGING_BYTES ? left : STAGING_BYTES; }

oar_error *oar_gpu_write(oar_gpu *gpu, CUdeviceptr address, const void *source, size_t bytes) {
  for (size_t done = 0; done < bytes; done += STAGING_BYTES) {
    size_t piece = next_piece(bytes - done);
    memcpy(gpu->staging, (const char *)source + done, piece);
    OAR_TRY(OAR_CUDA(gpu, cuMemcpyHtoDAsync, address + done, gpu->staging, piece, gpu->stream));
    OAR_TRY(oar_gpu_wait(gpu, gpu->stream));
  }
  return NULL;
}

oar_error *oar_gpu_read(oar_gpu *gpu, CUdeviceptr address, void *target, size_t bytes) {
  for (size_t done = 0; done < bytes; done += STAGING_BYTES) {
    size_t piece = next_piece(bytes - done);
    OAR_TRY(OAR_CUDA(gpu, cuMemcpyDtoHAsync, gpu->staging, address + done, piece, gpu->stream));
    OAR_TRY(oar_gpu_wait(gpu, gpu->stream));
    memcpy((char *)target + done, gpu->staging, piece);
  }
  return NULL;
}

// ---- Streams and graphs -------------------------------------------------------------------------

oar_error *oar_gpu_order(oar_gpu *gpu, CUstream stream, CUstream waiter) {
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->handover, stream));
  return OAR_CUDA(gpu, cuStreamWaitEvent, waiter, gpu->handover, 0);
}

oar_error *oar_gpu_instantiate(oar_gpu *gpu, CUgraph captured, oar_gpu_graph *graph) {
  CUgraphExec executable;
  OAR_TRY(OAR_CUDA(gpu, cuGraphInstantiateWithFlags, &executable, captured, 0));
  *graph = (oar_gpu_graph){executable, gpu->moves, gpu->graphs};
  gpu->graphs = graph;
  return NULL;
}

void oar_gpu_forget(oar_gpu *gpu, oar_gpu_graph *graph) {
  if (!graph->executable) return;
  oar_gpu_graph **link = &gpu->graphs;
  while (*link != graph) link = &(*link)->next;
  *link = graph->next;
  gpu->cuda->cuGraphExecDestroy(graph->executable);
  *graph = (oar_gpu_graph){0};
}

// ---- cuBLAS -------------------------------------------------------------------------------------

static oar_error *blas_error(const oar_gpu *gpu, cublasStatus_t status, const char *call) {
  if (!status) return NULL;
  return oar_errorf(status == CUBLAS_STATUS_ALLOC_FAILED ? OAR_ERROR_MEMORY : OAR_ERROR_DEVICE,
                    "%s: %s", call, gpu->cublas->cublasGetStatusName(status));
}

#define BLAS(gpu, call, ...) blas_error(gpu, (gpu)->cublas->call(__VA_ARGS__), #call)

static oar_error *start_blas(oar_gpu *gpu) {
  if (!gpu->blas_workspace)
    OAR_TRY(oar_gpu_allocate(gpu, BLAS_WORKSPACE_BYTES, &gpu->blas_workspace));
  cublasHandle_t blas;
  OAR_TRY(BLAS(gpu, cublasCreate, &blas));
  // In this order, because setting the stream discards the workspace.
  oar_error *error = BLAS(gpu, cublasSetStream, blas, gpu->stream);
  if (!error)
    error = BLAS(gpu, cublasSetWorkspace, blas, oar_pointer_of(gpu->blas_workspace),
                 BLAS_WORKSPACE_BYTES);
  if (error) gpu->cublas->cublasDestroy(blas);
  gpu->blas = error ? NULL : blas;
  return error;
}

static cudaDataType blas_type(oar_dtype dtype) {
  switch (dtype) {
    case OAR_FLOAT64: return CUDA_R_64F;
    case OAR_FLOAT16: return CUDA_R_16F;
    case OAR_BFLOAT16: return CUDA_R_16BF;
    default: return CUDA_R_32F;
  }
}

oar_error *oar_gpu_multiply(oar_gpu *gpu, const oar_gpu_gemm *product, CUdeviceptr left,
                            CUdeviceptr right, CUdeviceptr result) {
  static const float floats[] = {0, 1};
  static const double doubles[] = {0, 1};
  if (!gpu->blas) OAR_TRY(start_blas(gpu));
  bool wide = product->result.buffer->value->type.dtype == OAR_FLOAT64;
  size_t size = wide ? sizeof(double) : sizeof(float);
  const char *zero = wide ? (const char *)doubles : (const char *)floats, *one = zero + size;
  // With half factors, cuBLAS uses tensor cores of its own accord.
  oar_dtype factors = product->left.buffer->value->type.dtype;
  cudaDataType type = blas_type(factors), result_type = wide ? CUDA_R_64F : CUDA_R_32F;
  bool tf32 = gpu->tf32 && factors == OAR_FLOAT32;
  cublasComputeType_t compute = tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  if (wide) compute = CUBLAS_COMPUTE_64F;

  // cuBLAS is column-major, so it is asked for the transpose: right' times left'.
  const oar_gpu_matrix *a = &product->right, *b = &product->left, *c = &product->result;
  cublasOperation_t a_use = a->transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  cublasOperation_t b_use = b->transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  void *a_data = oar_pointer_of(right + (size_t)a->offset * oar_dtype_size(factors));
  void *b_data = oar_pointer_of(left + (size_t)b->offset * oar_dtype_size(factors));
  void *c_data = oar_pointer_of(result + (size_t)c->offset * size);
  int m = (int)product->n, n = (int)product->m, k = (int)product->k;
  if (product->batch == 1) {
    return BLAS(gpu, cublasGemmEx, gpu->blas, a_use, b_use, m, n, k, one, a_data, type,
                (int)a->leading, b_data, type, (int)b->leading, zero, c_data, result_type,
                (int)c->leading, compute, CUBLAS_GEMM_DEFAULT);
  }
  return BLAS(gpu, cublasGemmStridedBatchedEx, gpu->blas, a_use, b_use, m, n, k, one, a_data, type,
              (int)a->leading, a->batch_stride, b_data, type, (int)b->leading, b->batch_stride,
              zero, c_data, result_type, (int)c->leading, c->batch_stride, (int)product->batch,
              compute, CUBLAS_GEMM_DEFAULT);
}

// ---- Opening and closing ------------------------------------------------------------------------

CUcontext oar_gpu_enter(const oar_gpu *gpu) {
  CUcontext previous = NULL;
  gpu->cuda->cuCtxGetCurrent(&previous);
  if (previous != gpu->context) gpu->cuda->cuCtxSetCurrent(gpu->context);
  return previous;
}

void oar_gpu_leave(const oar_gpu *gpu, CUcontext previous) {
  if (previous != gpu->context) gpu->cuda->cuCtxSetCurrent(previous);
}

static oar_error *furnish(oar_gpu *gpu) {
  OAR_TRY(OAR_CUDA(gpu, cuStreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING));
  OAR_TRY(OAR_CUDA(gpu, cuStreamCreate, &gpu->copy_stream, CU_STREAM_NON_BLOCKING));
  OAR_TRY(OAR_CUDA(gpu, cuStreamCreate, &gpu->side_stream, CU_STREAM_NON_BLOCKING));
  OAR_TRY(OAR_CUDA(gpu, cuEventCreate, &gpu->handover, CU_EVENT_DISABLE_TIMING));
  for (int slot = 0; slot < OAR_FEED_SLOTS; slot++) {
    OAR_TRY(OAR_CUDA(gpu, cuEventCreate, &gpu->slot_free[slot], CU_EVENT_DISABLE_TIMING));
  }
  OAR_TRY(OAR_CUDA(gpu, cuEventCreate, &gpu->start, CU_EVENT_DEFAULT));
  OAR_TRY(OAR_CUDA(gpu, cuEventCreate, &gpu->end, CU_EVENT_DEFAULT));
  return oar_gpu_pin(gpu, STAGING_BYTES, &gpu->staging);
}

oar_error *oar_gpu_open(const oar_device_options *options, oar_gpu *gpu) {
  const char *debug = secure_getenv("OARLOCK_CUDA_DEBUG");
  *gpu = (oar_gpu){.tf32 = options->options->tf32,
                   .poison = options->poison,
                   .debug = debug && strcmp(debug, "1") == 0};
  int count;
  OAR_TRY(count_gpus(gpu, &count));
  if (options->ordinal >= count) {
    return oar_errorf(OAR_ERROR_DEVICE, "there is no such GPU: the last is cuda:%d", count - 1);
  }
  OAR_TRY(choose(gpu, options->ordinal));
  OAR_TRY(oar_cuda_load_toolkit(gpu->architecture, &gpu->nvrtc, &gpu->cublas));
  OAR_TRY(OAR_CUDA(gpu, cuDevicePrimaryCtxRetain, &gpu->context, gpu->device));
  CUcontext previous = oar_gpu_enter(gpu);
  oar_error *error = furnish(gpu);
  if (!error) error = oar_gpu_join(gpu, options->communicator);
  oar_gpu_leave(gpu, previous);
  return error;
}

static void dismantle(oar_gpu *gpu) {
  const oar_cuda_driver *cuda = gpu->cuda;
  if (gpu->blas) gpu->cublas->cublasDestroy(gpu->blas);
  if (gpu->blas_workspace) cuda->cuMemFree(gpu->blas_workspace);
  if (gpu->staging) cuda->cuMemFreeHost(gpu->staging);
  free_arena(gpu);
  free_mailbox(gpu);
  CUevent events[] = {gpu->handover, gpu->slot_free[0], gpu->slot_free[1], gpu->start, gpu->end};
  for (size_t i = 0; i < sizeof events / sizeof(CUevent); i++) {
    if (events[i]) cuda->cuEventDestroy(events[i]);
  }
  if (gpu->side_stream) cuda->cuStreamDestroy(gpu->side_stream);
  if (gpu->copy_stream) cuda->cuStreamDestroy(gpu->copy_stream);
  if (gpu->stream) cuda->cuStreamDestroy(gpu->stream);
}

// The driver destroys a primary context with its last reference, and a new one takes tenths of a
// second. So the process keeps one reference, until a fault has spoilt the context for good.
static void release_context(const oar_gpu *gpu, bool is_sound) {
  static atomic_bool is_kept[256];
  int references = 1;
  if ((size_t)gpu->ordinal < OAR_COUNT(is_kept)) {
    references += atomic_exchange(&is_kept[gpu->ordinal], is_sound) - is_sound;
  }
  while (references--) gpu->cuda->cuDevicePrimaryCtxRelease(gpu->device);
}

bool oar_gpu_close(oar_gpu *gpu) {
  if (!gpu->context) return true;
  CUcontext previous = oar_gpu_enter(gpu);
  oar_gpu_part(gpu);
  if (gpu->peers) {
    oar_gpu_leave(gpu, previous);
    return false;
  }
  bool is_sound = gpu->stream && gpu->cuda->cuStreamSynchronize(gpu->stream) == CUDA_SUCCESS;
  dismantle(gpu);
  oar_gpu_leave(gpu, previous);
  release_context(gpu, is_sound);
  return true;
}
