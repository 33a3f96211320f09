// Turns each kind of launch into calls of the driver, cuBLAS, NCCL or a user's callback.
#include "executor/gpu/cuda/launch.h"

#include <stddef.h>

#include "executor/gpu/cuda/blas.h"
#include "executor/gpu/cuda/collectives.h"
#include "executor/gpu/cuda/peers.h"
#include "executor/gpu/cuda/placement.h"
#include "executor/gpu/cuda/transfer.h"
#include "executor/gpu/kernels/tiling.h"
#include "passes/print/kernel_listing.h"

enum { NAN_BYTE = 0xff };  // Repeated, this byte is a NaN in every floating type.

static CUdeviceptr status_address(const oar_cuda_executable *self) {
  return self->gpu->staging + self->status_offset;
}

// ---- Kernels and matmuls ------------------------------------------------------------------------

static oar_error *issue_kernel(const oar_cuda_executable *self, const oar_gpu_launch *launch,
                               int slot) {
  // The driver takes a pointer to each argument.
  uint64_t words[2 + OAR_GPU_MAX_KERNEL_BUFFERS] = {status_address(self),
                                                    oar_fault_site(0, launch->fault_index)};
  void *arguments[2 + OAR_GPU_MAX_KERNEL_BUFFERS] = {&words[0], &words[1]};
  for (size_t i = 0; i < launch->arguments.count; i++) {
    words[i + 2] = oar_cuda_address_of(self, launch->arguments.items[i], slot);
    arguments[i + 2] = &words[i + 2];
  }
  oar_cuda_gpu *gpu = self->gpu;
  CUfunction function = self->functions[launch - self->list.launches.items];
  CUstream stream = launch->on_side_stream ? gpu->side_stream : gpu->stream;
  return OAR_CUDA(gpu, cuLaunchKernel, function, (unsigned)launch->blocks, 1, 1,
                  OAR_GPU_BLOCK_THREADS, 1, 1, 0, stream, arguments, NULL);
}

oar_error *oar_cuda_issue_gemm(const oar_cuda_executable *executable, const oar_gpu_gemm *gemm,
                               int slot) {
  return oar_cuda_gemm(executable->gpu, gemm,
                       oar_cuda_address_of(executable, gemm->left.buffer, slot),
                       oar_cuda_address_of(executable, gemm->right.buffer, slot),
                       oar_cuda_address_of(executable, gemm->result.buffer, slot));
}

// ---- Collectives --------------------------------------------------------------------------------

static oar_cuda_vector bucket_of(const oar_cuda_executable *self, const oar_gpu_launch *launch) {
  const oar_buffer *bucket = launch->kernels.items[0]->all_reduce.bucket;
  return (oar_cuda_vector){.data = oar_cuda_address_of(self, bucket, 0),
                           .bytes = bucket->bytes,
                           .dtype = oar_buffer_dtype(bucket)};
}

static oar_cuda_vector vote_tokens(const oar_cuda_executable *self) {
  return (oar_cuda_vector){.data = status_address(self) + offsetof(oar_status_block, vote.tokens),
                           .bytes = sizeof(uint64_t),
                           .dtype = OAR_INT64};
}

oar_error *oar_cuda_dry_run_collectives(const oar_cuda_executable *executable) {
  OAR_EACH (launch, executable->list.launches) {
    switch (launch->kind) {
      case OAR_LAUNCH_ALL_REDUCE:
        OAR_TRY(oar_cuda_dry_run_all_reduce(executable->gpu, bucket_of(executable, launch)));
        break;
      case OAR_LAUNCH_VOTE:
        OAR_TRY(oar_cuda_dry_run_all_reduce(executable->gpu, vote_tokens(executable)));
        break;
      case OAR_LAUNCH_KERNEL:
      case OAR_LAUNCH_MATMUL:
      case OAR_LAUNCH_HOST_CALL: break;
    }
  }
  return NULL;
}

// ---- Host calls. A step that has one is never queued, so it reads feed slot 0. ------------------

// Copies a host call's inputs from the GPU, and stores the address of each copy in `inputs`.
static oar_error *download_inputs(const oar_cuda_executable *self, const oar_kernel *kernel,
                                  void **inputs) {
  for (size_t i = 0; i < kernel->inputs.count; i++) {
    const oar_buffer *input = kernel->inputs.items[i];
    if (!input) continue;
    inputs[i] = self->placements[input->id].host_copy;
    OAR_TRY(oar_cuda_read(self->gpu, oar_cuda_address_of(self, input, 0), inputs[i], input->bytes));
  }
  return NULL;
}

static oar_error *upload_outputs(const oar_cuda_executable *self, const oar_kernel *kernel) {
  OAR_EACH (output, kernel->outputs) {
    OAR_TRY(oar_cuda_write(self->gpu, oar_cuda_address_of(self, *output, 0),
                           self->placements[(*output)->id].host_copy, (*output)->bytes));
  }
  return NULL;
}

// After an earlier fault the callback is skipped, since its inputs may be garbage. If the callback
// itself fails, its fault goes into the status block, so that later kernels write no state.
static oar_error *call_host(oar_cuda_executable *self, const oar_gpu_launch *launch) {
  const oar_kernel *kernel = launch->kernels.items[0];
  uint64_t own_key = oar_fault_key(launch->fault_index, 0);
  oar_status_block status;
  OAR_TRY(oar_cuda_read(self->gpu, status_address(self), &status, sizeof status));
  if (status.fault[0] < own_key) return NULL;

  void *inputs[OAR_MAX_PORTS] = {0}, *outputs[OAR_MAX_PORTS] = {0};
  OAR_TRY(download_inputs(self, kernel, inputs));
  for (size_t i = 0; i < kernel->outputs.count; i++) {
    outputs[i] = self->placements[kernel->outputs.items[i]->id].host_copy;
  }
  oar_fault fault = {0};
  kernel->op->def->reference(kernel->op, inputs, outputs, &fault);
  if (!fault.op) return upload_outputs(self, kernel);

  self->host_fault_message = fault.message;
  for (int k = 0; k < OAR_FAULT_WORDS; k++) status.fault[k] = own_key;
  return oar_cuda_write(self->gpu, status_address(self), &status, sizeof status);
}

// ---- A step's launches --------------------------------------------------------------------------

static oar_error *wait_for_side_stream(oar_cuda_gpu *gpu) {
  return oar_cuda_order_streams(gpu, gpu->side_stream, gpu->stream);
}

static oar_error *issue(oar_cuda_executable *self, const oar_gpu_launch *launch, int slot) {
  oar_cuda_gpu *gpu = self->gpu;
  if (launch->waits_for_side_stream) OAR_TRY(wait_for_side_stream(gpu));
  if (launch->on_side_stream) OAR_TRY(oar_cuda_order_streams(gpu, gpu->stream, gpu->side_stream));
  switch (launch->kind) {
    case OAR_LAUNCH_KERNEL: return OAR_CUDA_WITH_DEADLINE(gpu, issue_kernel(self, launch, slot));
    case OAR_LAUNCH_MATMUL:
      return OAR_CUDA_WITH_DEADLINE(gpu, oar_cuda_issue_gemm(self, &launch->gemm, slot));
    case OAR_LAUNCH_HOST_CALL: return call_host(self, launch);
    case OAR_LAUNCH_ALL_REDUCE: return oar_cuda_all_reduce(gpu, bucket_of(self, launch));
    case OAR_LAUNCH_VOTE: return oar_cuda_all_reduce(gpu, vote_tokens(self));
  }
  return NULL;
}

// Runs one launch to its end, for a profile or in debug mode. `seconds` may be NULL.
static oar_error *issue_and_wait(oar_cuda_executable *self, const oar_gpu_launch *launch,
                                 double *seconds) {
  oar_cuda_gpu *gpu = self->gpu;
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->timer_start, gpu->stream));
  OAR_TRY(issue(self, launch, 0));
  if (launch->on_side_stream) OAR_TRY(wait_for_side_stream(gpu));
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->timer_end, gpu->stream));
  OAR_TRY(oar_cuda_wait_for_event(gpu, gpu->timer_end));
  float milliseconds;
  OAR_TRY(OAR_CUDA(gpu, cuEventElapsedTime, &milliseconds, gpu->timer_start, gpu->timer_end));
  if (seconds) seconds[launch->wave] += milliseconds / 1e3;
  return NULL;
}

static oar_error *poison_temporaries(const oar_cuda_executable *self) {
  oar_cuda_gpu *gpu = self->gpu;
  OAR_EACH (buffer, self->list.buffers) {
    if ((*buffer)->role != OAR_BUFFER_TEMPORARY || !(*buffer)->bytes) continue;
    OAR_TRY(OAR_CUDA(gpu, cuMemsetD8Async, oar_cuda_address_of(self, *buffer, 0), NAN_BYTE,
                     (*buffer)->bytes, gpu->stream));
  }
  return NULL;
}

// Prefixes an error with the title of the launch's first kernel, if it has one.
static oar_error *name_launch(oar_error *error, const oar_gpu_launch *launch) {
  const oar_kernel *first = launch->kernels.items[0];
  return first ? oar_error_prefix(error, "%s", oar_kernel_title(first).text) : error;
}

oar_error *oar_cuda_issue_launches(oar_cuda_executable *executable, int slot, double *seconds) {
  oar_cuda_gpu *gpu = executable->gpu;
  if (gpu->poison) OAR_TRY(poison_temporaries(executable));
  bool waits_for_each = seconds || gpu->debug;
  bool side_stream_is_busy = false;
  OAR_EACH (launch, executable->list.launches) {
    if (launch->waits_for_side_stream) side_stream_is_busy = false;
    if (launch->on_side_stream) side_stream_is_busy = true;
    oar_error *error = waits_for_each ? issue_and_wait(executable, launch, seconds)
                                      : issue(executable, launch, slot);
    if (error) return name_launch(error, launch);
  }
  return side_stream_is_busy ? wait_for_side_stream(gpu) : NULL;
}
