// Turns each kind of launch into calls of the driver, cuBLAS, NCCL or a user's callback.
#include "executor/gpu/cuda/launch.h"

#include <stddef.h>

#include "executor/gpu/cuda/blas.h"
#include "executor/gpu/cuda/collectives.h"
#include "executor/gpu/cuda/peers.h"
#include "executor/gpu/cuda/placement.h"
#include "executor/gpu/cuda/transfer.h"
#include "executor/gpu/kernels/tiling.h"

// ---- Kernels and matmuls ------------------------------------------------------------------------

static oar_error *issue_kernel(const oar_cuda_executable *self, const oar_gpu_launch *launch,
                               int slot, uint64_t site) {
  // The driver takes a pointer to each argument.
  CUdeviceptr status = oar_cuda_status_address(self);
  CUdeviceptr addresses[OAR_GPU_MAX_KERNEL_BUFFERS];
  void *arguments[2 + OAR_GPU_MAX_KERNEL_BUFFERS] = {&status, &site};
  for (size_t i = 0; i < launch->arguments.count; i++) {
    addresses[i] = oar_cuda_address_of(self, launch->arguments.items[i], slot);
    arguments[i + 2] = &addresses[i];
  }
  oar_cuda_gpu *gpu = self->gpu;
  CUfunction function = self->functions[launch - self->list.launches.items];
  CUstream stream = launch->on_side_stream ? gpu->side_stream : gpu->stream;
  return OAR_CUDA(gpu, cuLaunchKernel, function, (unsigned)launch->blocks, 1, 1,
                  OAR_GPU_BLOCK_THREADS, 1, 1, 0, stream, arguments, NULL);
}

static oar_error *issue_gemm(const oar_cuda_executable *executable, const oar_gpu_gemm *gemm,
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
  return (oar_cuda_vector){
      .data = oar_cuda_status_address(self) + offsetof(oar_status_block, vote.tokens),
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
      case OAR_LAUNCH_HOST_CALL:
      case OAR_LAUNCH_LOOP: break;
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
static oar_error *call_host(oar_cuda_executable *self, const oar_gpu_launch *launch,
                            uint64_t site) {
  const oar_kernel *kernel = launch->kernels.items[0];
  oar_status_block status;
  OAR_TRY(oar_cuda_read(self->gpu, oar_cuda_status_address(self), &status, sizeof status));
  self->has_seen_fault = oar_status_has_fault(&status);
  if (self->has_seen_fault) return NULL;

  void *inputs[OAR_MAX_PORTS] = {0}, *outputs[OAR_MAX_PORTS] = {0};
  OAR_TRY(download_inputs(self, kernel, inputs));
  for (size_t i = 0; i < kernel->outputs.count; i++) {
    outputs[i] = self->placements[kernel->outputs.items[i]->id].host_copy;
  }
  oar_fault fault = {0};
  kernel->op->def->reference(kernel->op, inputs, outputs, &fault);
  if (!fault.op) return upload_outputs(self, kernel);

  self->host_fault_message = fault.message;
  status.failed_iteration = oar_site_iteration(site);
  for (int k = 0; k < OAR_FAULT_WORDS; k++) status.fault[k] = oar_fault_key(site, 0);
  return oar_cuda_write(self->gpu, oar_cuda_status_address(self), &status, sizeof status);
}

// ---- Any launch ---------------------------------------------------------------------------------

oar_error *oar_cuda_issue_launch(oar_cuda_executable *executable, const oar_gpu_launch *launch,
                                 int slot, uint64_t iteration) {
  oar_cuda_gpu *gpu = executable->gpu;
  uint64_t site = oar_fault_site(iteration, launch->fault_index);
  switch (launch->kind) {
    case OAR_LAUNCH_KERNEL:
      return OAR_CUDA_WITH_DEADLINE(gpu, issue_kernel(executable, launch, slot, site));
    case OAR_LAUNCH_MATMUL:
      return OAR_CUDA_WITH_DEADLINE(gpu, issue_gemm(executable, &launch->gemm, slot));
    case OAR_LAUNCH_HOST_CALL: return call_host(executable, launch, site);
    case OAR_LAUNCH_ALL_REDUCE: return oar_cuda_all_reduce(gpu, bucket_of(executable, launch));
    case OAR_LAUNCH_VOTE: return oar_cuda_all_reduce(gpu, vote_tokens(executable));
    case OAR_LAUNCH_LOOP: break;
  }
  return NULL;
}
