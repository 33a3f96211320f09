// The CUDA device's oar_device_kind. Each entry makes the GPU's context current, calls the file
// that does the work, restores the context that the host program had, and names the GPU in any
// error.
#include "executor/gpu/cuda/device.h"

#include <stdlib.h>

#include "executor/gpu/cuda/collectives.h"
#include "executor/gpu/cuda/discovery.h"
#include "executor/gpu/cuda/executable.h"
#include "executor/gpu/cuda/peers.h"
#include "executor/gpu/cuda/run.h"
#include "executor/gpu/cuda/target.h"
#include "executor/gpu/cuda/transfer.h"

typedef struct {
  oar_cuda_gpu gpu;
  CUcontext host_context;  // During a call, the context to restore at its end.
} cuda_device;

static oar_cuda_gpu *gpu_of(oar_device *device) { return &((cuda_device *)device)->gpu; }

// ---- Entering the context -----------------------------------------------------------------------

static void enter(oar_device *device) {
  cuda_device *self = (cuda_device *)device;
  self->host_context = oar_cuda_enter(&self->gpu);
}

static oar_error *leave(oar_device *device, oar_error *error) {
  const cuda_device *self = (const cuda_device *)device;
  oar_cuda_leave(&self->gpu, self->host_context);
  return oar_error_prefix(error, "cuda:%d", self->gpu.ordinal);
}

static oar_error *stuck_error(void) {
  return oar_errorf(OAR_ERROR_DEVICE, "the GPU cannot be used, because NCCL's abort has not ended");
}

// Evaluates `call` in the GPU's context, and gives its error. A stuck GPU fails without the call.
#define IN_CONTEXT(device, call) \
  (enter(device), leave(device, oar_cuda_is_stuck(gpu_of(device)) ? stuck_error() : (call)))

// IN_CONTEXT for a call that the replicas make together. If it fails on one, the others would wait
// for that one in vain, so the failure aborts the communicator.
#define COLLECTIVELY(device, call) IN_CONTEXT(device, oar_cuda_abort_on_error(gpu_of(device), call))

// ---- Opening and closing ------------------------------------------------------------------------

static void close_device(oar_device *device) {
  oar_cuda_gpu *gpu = gpu_of(device);
  if (gpu->peers) {
    CUcontext previous = oar_cuda_enter(gpu);
    oar_cuda_leave_peers(gpu);
    oar_cuda_leave(gpu, previous);
  }
  // A GPU that still has its peers is stuck. The watchdog's thread is using it, so it is leaked.
  if (gpu->peers) return;
  oar_cuda_close(gpu);
  free(device);
}

static oar_error *open_and_join(const oar_device_options *options, oar_cuda_gpu *gpu) {
  OAR_TRY(oar_cuda_open(options, gpu));
  CUcontext previous = oar_cuda_enter(gpu);
  oar_error *error = oar_cuda_join_peers(gpu, options->communicator);
  oar_cuda_leave(gpu, previous);
  return error;
}

static oar_error *open_device(const oar_device_options *options, oar_device **device) {
  cuda_device *self = calloc(1, sizeof *self);
  if (!self) return oar_out_of_memory();
  oar_error *error = open_and_join(options, &self->gpu);
  if (error) close_device((oar_device *)self);
  *device = error ? NULL : (oar_device *)self;
  return oar_error_prefix(error, "cuda:%d", options->ordinal);
}

// ---- Memory for state ---------------------------------------------------------------------------

static oar_error *memory_info(oar_device *device, oar_memory_info *info) {
  oar_cuda_gpu *gpu = gpu_of(device);
  size_t available = 0, total = 0;
  OAR_TRY(IN_CONTEXT(device, OAR_CUDA(gpu, cuMemGetInfo, &available, &total)));
  *info = (oar_memory_info){.total = (double)total,
                            .in_use = (double)(total - available),
                            .owner = oar_phrasef("cuda:%d", gpu->ordinal)};
  return NULL;
}

static oar_error *allocate_zeros(oar_cuda_gpu *gpu, size_t bytes, void **address) {
  CUdeviceptr allocated;
  OAR_TRY(oar_cuda_allocate(gpu, bytes, &allocated));
  oar_error *error =
      bytes ? OAR_CUDA(gpu, cuMemsetD8Async, allocated, 0, bytes, gpu->stream) : NULL;
  if (error) gpu->cuda->cuMemFree(allocated);
  *address = error ? NULL : oar_cuda_pointer(allocated);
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
  return IN_CONTEXT(device, oar_cuda_write(gpu_of(device), (uintptr_t)address, source, bytes));
}

static oar_error *read_memory(oar_device *device, const void *address, void *target, size_t bytes) {
  return IN_CONTEXT(device, oar_cuda_read(gpu_of(device), (uintptr_t)address, target, bytes));
}

// ---- Executables --------------------------------------------------------------------------------

static oar_error *prepare(oar_device *device, const oar_plan *plan, oar_executable **executable) {
  oar_cuda_executable *prepared = NULL;
  oar_error *error = IN_CONTEXT(device, oar_cuda_prepare(gpu_of(device), plan, &prepared));
  *executable = (oar_executable *)prepared;
  return error;
}

static size_t executable_bytes(const oar_executable *executable) {
  return oar_cuda_executable_bytes((const oar_cuda_executable *)executable);
}

static void discard(oar_device *device, oar_executable *executable) {
  CUcontext previous = oar_cuda_enter(gpu_of(device));
  oar_cuda_discard((oar_cuda_executable *)executable);
  oar_cuda_leave(gpu_of(device), previous);
}

static oar_error *run(oar_device *device, oar_executable *executable, oar_execution *execution) {
  return COLLECTIVELY(device, oar_cuda_run((oar_cuda_executable *)executable, execution));
}

static oar_error *all_reduce(oar_device *device, int64_t *data, size_t count) {
  return COLLECTIVELY(device, oar_cuda_all_reduce_on_host(gpu_of(device), data, count));
}

static bool can_queue(const oar_executable *executable) {
  return oar_cuda_can_queue((const oar_cuda_executable *)executable);
}

static oar_error *queue(oar_device *device, oar_executable *executable, const oar_feed *feeds,
                        const oar_metric_totals *totals) {
  return COLLECTIVELY(device, oar_cuda_queue((oar_cuda_executable *)executable, feeds, totals));
}

static oar_error *drain(oar_device *device, oar_executable *executable, oar_metric_totals *totals,
                        oar_fault *fault) {
  return COLLECTIVELY(device, oar_cuda_drain((oar_cuda_executable *)executable, totals, fault));
}

const oar_device_kind oar_cuda = {
    .name = "cuda",
    .plural = "GPUs",
    .target = oar_cuda_target,
    .describe = oar_cuda_describe,
    .describe_json = oar_cuda_describe_json,
    .list = oar_cuda_list,
    .count = oar_cuda_count,
    .open = open_device,
    .close = close_device,
    .memory_info = memory_info,
    .allocate = allocate,
    .release = release,
    .write = write_memory,
    .read = read_memory,
    .prepare = prepare,
    .executable_bytes = executable_bytes,
    .discard = discard,
    .run = run,
    .all_reduce = all_reduce,
    .can_queue = can_queue,
    .queue = queue,
    .drain = drain,
};
