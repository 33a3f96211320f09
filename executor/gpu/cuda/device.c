// Each call makes the GPU's context current, and leaves the host's own as it found it.
#include "executor/gpu/cuda/device.h"

#include <stdlib.h>

#include "executor/gpu/cuda/executable.h"
#include "executor/gpu/cuda/peers.h"

typedef struct {
  oar_gpu gpu;
  CUcontext host_context;  // During a call.
} cuda_device;

static oar_gpu *gpu_of(oar_device *device) { return &((cuda_device *)device)->gpu; }

static void enter(cuda_device *self) { self->host_context = oar_gpu_enter(&self->gpu); }

static oar_error *leave(const cuda_device *self, oar_error *error) {
  oar_gpu_leave(&self->gpu, self->host_context);
  return oar_error_prefix(error, "cuda:%d", self->gpu.ordinal);
}

static oar_error *stuck(void) {
  return oar_errorf(OAR_ERROR_DEVICE, "the GPU cannot be used, because NCCL's abort has not ended");
}

#define IN_CONTEXT(device, call)   \
  (enter((cuda_device *)(device)), \
   leave((cuda_device *)(device), oar_gpu_is_stuck(gpu_of(device)) ? stuck() : (call)))

// For what the replicas do together. If one fails there, they cannot go on.
#define AS_RANK(device, call) IN_CONTEXT(device, oar_gpu_abandon(gpu_of(device), call))

static void close_device(oar_device *device) {
  if (oar_gpu_close(gpu_of(device))) free(device);
}

static oar_error *open_device(const oar_device_options *options, oar_device **device) {
  cuda_device *self = calloc(1, sizeof *self);
  if (!self) return oar_out_of_memory();
  oar_error *error = oar_gpu_open(options, &self->gpu);
  if (error) close_device((oar_device *)self);
  *device = error ? NULL : (oar_device *)self;
  return oar_error_prefix(error, "cuda:%d", options->ordinal);
}

static oar_error *memory_info(oar_device *device, oar_memory_info *result) {
  oar_gpu *gpu = gpu_of(device);
  size_t spare = 0, total = 0;
  OAR_TRY(IN_CONTEXT(device, OAR_CUDA(gpu, cuMemGetInfo, &spare, &total)));
  *result = (oar_memory_info){.total = (double)total,
                              .in_use = (double)(total - spare),
                              .owner = oar_phrasef("cuda:%d", gpu->ordinal)};
  return NULL;
}

static oar_error *allocate_zeros(oar_gpu *gpu, size_t bytes, void **address) {
  CUdeviceptr allocated;
  OAR_TRY(oar_gpu_allocate(gpu, bytes, &allocated));
  oar_error *error =
      bytes ? OAR_CUDA(gpu, cuMemsetD8Async, allocated, 0, bytes, gpu->stream) : NULL;
  if (error) gpu->cuda->cuMemFree(allocated);
  *address = error ? NULL : oar_pointer_of(allocated);
  return error;
}

static oar_error *allocate(oar_device *device, size_t bytes, void **address) {
  return IN_CONTEXT(device, allocate_zeros(gpu_of(device), bytes, address));
}

static void release(oar_device *device, void *address) {
  oar_error_free(IN_CONTEXT(device, OAR_CUDA(gpu_of(device), cuMemFree, (uintptr_t)address)));
}

static oar_error *write_memory(oar_device *device, void *address, const void *source,
                               size_t bytes) {
  return IN_CONTEXT(device, oar_gpu_write(gpu_of(device), (uintptr_t)address, source, bytes));
}

static oar_error *read_memory(oar_device *device, const void *address, void *target, size_t bytes) {
  return IN_CONTEXT(device, oar_gpu_read(gpu_of(device), (uintptr_t)address, target, bytes));
}

static oar_error *prepare(oar_device *device, const oar_plan *plan, oar_executable **executable) {
  oar_gpu_executable *prepared = NULL;
  oar_error *error = IN_CONTEXT(device, oar_gpu_prepare(gpu_of(device), plan, &prepared));
  *executable = (oar_executable *)prepared;
  return error;
}

static void discard(oar_device *device, oar_executable *executable) {
  CUcontext previous = oar_gpu_enter(gpu_of(device));
  oar_gpu_discard((oar_gpu_executable *)executable);
  oar_gpu_leave(gpu_of(device), previous);
}

static oar_error *run_executable(oar_device *device, oar_executable *executable,
                                 oar_execution *run) {
  return AS_RANK(device, oar_gpu_run((oar_gpu_executable *)executable, run));
}

static oar_error *sum(oar_device *device, int64_t *data, size_t count) {
  return AS_RANK(device, oar_gpu_sum(gpu_of(device), data, count));
}

static bool can_queue(const oar_executable *executable) {
  return oar_gpu_can_queue((const oar_gpu_executable *)executable);
}

static oar_error *queue(oar_device *device, oar_executable *executable, const oar_feed *feeds,
                        const oar_metric_totals *totals) {
  return AS_RANK(device, oar_gpu_queue((oar_gpu_executable *)executable, feeds, totals));
}

static oar_error *drain(oar_device *device, oar_executable *executable, oar_metric_totals *totals,
                        oar_fault *fault) {
  return AS_RANK(device, oar_gpu_drain((oar_gpu_executable *)executable, totals, fault));
}

const oar_device_kind oar_cuda = {
    .name = "cuda",
    .plural = "GPUs",
    .target = oar_cuda_target,
    .describe = oar_cuda_describe,
    .describe_json = oar_cuda_describe_json,
    .list = oar_cuda_list,
    .count = oar_gpu_count,
    .open = open_device,
    .close = close_device,
    .memory_info = memory_info,
    .allocate = allocate,
    .release = release,
    .write = write_memory,
    .read = read_memory,
    .prepare = prepare,
    .discard = discard,
    .run = run_executable,
    .all_reduce = sum,
    .can_queue = can_queue,
    .queue = queue,
    .drain = drain,
};
