#include "executor/gpu/cuda/launch.h"

#include "executor/gpu/cuda/peers.h"
#include "passes/print/kernel_listing.h"

enum { ALL_NAN = 0xff };

CUdeviceptr oar_address_of(const oar_gpu_executable *r, const oar_buffer *buffer, int slot) {
  const oar_place *p = &r->places[buffer->id];
  if (buffer->role == OAR_BUFFER_STATE) return (uintptr_t)buffer->state;
  if (buffer->bucket) return oar_address_of(r, buffer->bucket, slot) + buffer->offset_in_bucket;
  if (p->allocation) return p->allocation;
  if (!p->is_mail) return r->gpu->arena + buffer->offset;
  return r->gpu->mailbox + p->mail_offset +
         (buffer->role == OAR_BUFFER_FEED ? oar_slot_offset(r, slot) : 0);
}

static CUdeviceptr device_ledger(const oar_gpu_executable *r) {
  return r->gpu->mailbox + r->ledger_offset;
}

oar_message oar_message_of(const oar_gpu_executable *r, const oar_gpu_launch *launch) {
  if (launch->kind == OAR_LAUNCH_VOTE) {
    return (oar_message){.data = device_ledger(r) + offsetof(oar_status_block, vote.tokens),
                         .bytes = sizeof(uint64_t),
                         .dtype = OAR_INT64};
  }
  if (launch->kind != OAR_LAUNCH_ALL_REDUCE) return (oar_message){0};
  const oar_buffer *bucket = launch->kernels.items[0]->all_reduce.bucket;
  return (oar_message){.data = oar_address_of(r, bucket, 0),
                       .bytes = bucket->bytes,
                       .dtype = bucket->value->type.dtype};
}

static oar_error *launch_kernel(const oar_gpu_executable *r, const oar_gpu_launch *launch,
                                int slot) {
  CUdeviceptr addresses[1 + OAR_GPU_MAX_KERNEL_BUFFERS] = {device_ledger(r)};
  void *arguments[1 + OAR_GPU_MAX_KERNEL_BUFFERS] = {addresses};
  for (size_t i = 1; i <= launch->arguments.count; i++) {
    addresses[i] = oar_address_of(r, launch->arguments.items[i - 1], slot);
    arguments[i] = &addresses[i];
  }
  return OAR_CUDA(r->gpu, cuLaunchKernel, r->functions[launch - r->script.launches.items],
                  (unsigned)launch->blocks, 1, 1, OAR_GPU_BLOCK_THREADS, 1, 1, 0,
                  launch->is_aside ? r->gpu->side_stream : r->gpu->stream, arguments, NULL);
}

oar_error *oar_issue_product(const oar_gpu_executable *r, const oar_gpu_gemm *product, int slot) {
  return oar_gpu_multiply(r->gpu, product, oar_address_of(r, product->left.buffer, slot),
                          oar_address_of(r, product->right.buffer, slot),
                          oar_address_of(r, product->result.buffer, slot));
}

// A callback is spared the garbage that follows a fault. Its own goes into the ledger.
static oar_error *call_host(oar_gpu_executable *r, const oar_gpu_launch *launch) {
  const oar_kernel *kernel = launch->kernels.items[0];
  const oar_op *op = kernel->op;
  oar_status_block ledger;
  uint64_t key = oar_fault_key(launch->site, 0);
  OAR_TRY(oar_gpu_read(r->gpu, device_ledger(r), &ledger, sizeof ledger));
  if (ledger.fault[0] < key) return NULL;

  void *inputs[OAR_MAX_PORTS] = {0}, *outputs[OAR_MAX_PORTS] = {0};
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_buffer *input = kernel->inputs.items[i];
    if (!input) continue;
    inputs[i] = r->places[input->id].host_copy;
    OAR_TRY(oar_gpu_read(r->gpu, oar_address_of(r, input, 0), inputs[i], input->bytes));
  }
  for (size_t i = 0; i < op->output_count; i++)
    outputs[i] = r->places[kernel->outputs.items[i]->id].host_copy;
  oar_fault fault = {0};
  op->def->reference(op, inputs, outputs, &fault);
  if (fault.op) {
    r->message = fault.message;
    for (int k = 0; k < OAR_FAULT_WORDS; k++) ledger.fault[k] = key;
    return oar_gpu_write(r->gpu, device_ledger(r), &ledger, sizeof ledger);
  }
  for (size_t i = 0; i < op->output_count; i++) {
    const oar_buffer *output = kernel->outputs.items[i];
    OAR_TRY(oar_gpu_write(r->gpu, oar_address_of(r, output, 0), outputs[i], output->bytes));
  }
  return NULL;
}

static oar_error *rejoin(oar_gpu *gpu) { return oar_gpu_order(gpu, gpu->side_stream, gpu->stream); }

static oar_error *issue(oar_gpu_executable *r, const oar_gpu_launch *launch, int slot) {
  oar_gpu *gpu = r->gpu;
  if (launch->rejoins) OAR_TRY(rejoin(gpu));
  if (launch->is_aside) OAR_TRY(oar_gpu_order(gpu, gpu->stream, gpu->side_stream));
  if (launch->kind == OAR_LAUNCH_KERNEL) {
    return OAR_WITH_DEADLINE(gpu, launch_kernel(r, launch, slot));
  }
  if (launch->kind == OAR_LAUNCH_MATMUL) {
    return OAR_WITH_DEADLINE(gpu, oar_issue_product(r, &launch->product, slot));
  }
  if (launch->kind == OAR_LAUNCH_HOST_CALL) return call_host(r, launch);
  oar_message message = oar_message_of(r, launch);
  return oar_gpu_all_reduce(gpu, message.data, message.bytes, message.dtype);
}

// `seconds` may be NULL.
static oar_error *issue_and_wait(oar_gpu_executable *r, const oar_gpu_launch *launch,
                                 double *seconds) {
  oar_gpu *gpu = r->gpu;
  float milliseconds;
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->start, gpu->stream));
  OAR_TRY(issue(r, launch, 0));
  if (launch->is_aside) OAR_TRY(rejoin(gpu));
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->end, gpu->stream));
  OAR_TRY(oar_gpu_wait_for_event(gpu, gpu->end));
  OAR_TRY(OAR_CUDA(gpu, cuEventElapsedTime, &milliseconds, gpu->start, gpu->end));
  if (seconds) seconds[launch->wave] += milliseconds / 1e3;
  return NULL;
}

static oar_error *poison(const oar_gpu_executable *r) {
  oar_gpu *gpu = r->gpu;
  OAR_EACH (buffer, r->script.buffers) {
    if ((*buffer)->role != OAR_BUFFER_TEMPORARY || !(*buffer)->bytes) continue;
    OAR_TRY(OAR_CUDA(gpu, cuMemsetD8Async, oar_address_of(r, *buffer, 0), ALL_NAN, (*buffer)->bytes,
                     gpu->stream));
  }
  return NULL;
}

oar_error *oar_issue_launches(oar_gpu_executable *r, int slot, double *seconds) {
  if (r->gpu->poison) OAR_TRY(poison(r));
  bool has_forked = false;
  OAR_EACH (launch, r->script.launches) {
    has_forked = launch->is_aside || (has_forked && !launch->rejoins);
    oar_error *error =
        seconds || r->gpu->debug ? issue_and_wait(r, launch, seconds) : issue(r, launch, slot);
    if (!error) continue;
    const oar_kernel *first = launch->kernels.items[0];
    return first ? oar_error_prefix(error, "%s", oar_kernel_title(first).text) : error;
  }
  return has_forked ? rejoin(r->gpu) : NULL;
}
