// Emits an all-reduce, as three launches on the side stream:
//
// 1. A one-thread kernel sets the bucket's last element, the failure flag, to whether this replica
//    has failed.
// 2. The vendor's library sums the bucket over the replicas.
// 3. A one-thread kernel reports a fault if the flag shows that any replica has failed.
//
// After a step's last all-reduce, or after the loop that holds it, the replicas also vote
// (kernels/status_block.h).
#include "executor/gpu/codegen/emit_kernels.h"
#include "executor/gpu/kernels/status_block.h"

static void begin_one_thread_kernel(oar_gpu_emitter *e) {
  oar_gpu_begin_subkernel(e, (oar_gpu_subkernel){.blocks = 1, .max_buffers = 1, .vector_width = 1});
  oar_gpu_emit_line(e, "if (threadIdx.x) return;");
}

static void end_one_thread_kernel(oar_gpu_emitter *e) {
  oar_gpu_end_subkernel(e);
  oar_gpu_finish_kernels(e);
}

// Ends the open one-thread kernel, launches a collective, and opens a kernel to follow it.
static void emit_collective(oar_gpu_emitter *e, oar_gpu_launch_kind kind) {
  end_one_thread_kernel(e);
  oar_gpu_add_launch(e, (oar_gpu_launch){.kind = kind});
  begin_one_thread_kernel(e);
}

static const char *failure_flag(oar_gpu_emitter *e, const oar_buffer *bucket) {
  oar_dtype dtype = oar_buffer_dtype(bucket);
  size_t last = bucket->bytes / oar_dtype_size(dtype) - 1;
  return oar_gpu_format(e, "%s[%zu]", oar_gpu_output_pointer(e, bucket, dtype), last);
}

// Continues the open one-thread kernel.
static void emit_vote_rounds(oar_gpu_emitter *e, const char *site) {
  for (int round = 0; round < OAR_VOTE_ROUNDS; round++) {
    oar_gpu_emit_line(e, "cast_vote(&status->vote);");
    emit_collective(e, OAR_LAUNCH_VOTE);
    oar_gpu_emit_line(e, "count_votes(&status->vote);");
  }
  oar_gpu_emit_line(e, "report_peer_fault(status, %s, *status->vote.abandoned);", site);
}

void oar_gpu_emit_all_reduce(oar_gpu_emitter *e, const oar_all_reduce_kernel *kernel) {
  const char *site = oar_gpu_fault_site(e, e->kernel->op);
  e->on_side_stream = true;
  begin_one_thread_kernel(e);
  oar_gpu_emit_line(e, "%s = failure_flag(status, %s);", failure_flag(e, kernel->bucket), site);
  emit_collective(e, OAR_LAUNCH_ALL_REDUCE);
  oar_gpu_emit_line(e, "report_peer_fault(status, %s, %s != 0);", site,
                    failure_flag(e, kernel->bucket));
  if (e->kernel == oar_last_all_reduce(&e->list->plan->schedule)) emit_vote_rounds(e, site);
  end_one_thread_kernel(e);
  e->on_side_stream = false;
  (void)OAR_PUSH(&e->arena, e->buckets_in_flight, kernel->bucket);
}

void oar_gpu_emit_vote(oar_gpu_emitter *e) {
  e->on_side_stream = true;
  begin_one_thread_kernel(e);
  emit_vote_rounds(e, oar_gpu_fault_site(e, e->kernel->op));
  end_one_thread_kernel(e);
  e->on_side_stream = false;
  e->waits_for_side_stream = true;
}
