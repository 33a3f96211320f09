// Walks a launch list, and drives its loops from the host.
//
// A loop of a fixed count is issued without a wait. For any other loop the host reads the count
// once, or the condition before each iteration, along with the status block. After a fault those
// may be garbage, so such a loop then ends.
//
// Replicas stay in step through a fault, because an all-reduce tells all of them before a loop that
// communicates starts, and before each of its iterations ends (passes/schedule/kernel.h).
#include "executor/gpu/cuda/sequence.h"

#include "executor/gpu/cuda/launch.h"
#include "executor/gpu/cuda/peers.h"
#include "executor/gpu/cuda/placement.h"
#include "passes/print/kernel_listing.h"

enum {
  NAN_BYTE = 0xff,      // Repeated, this byte is a NaN in every floating type.
  BLAS_ALIGNMENT = 16,  // cuBLAS has other kernels for operands that are aligned to this.
};

// The state of one walk over some launches.
typedef struct {
  oar_cuda_executable *executable;
  oar_cuda_gpu *gpu;
  int slot;
  const oar_execution *profile;
  bool side_stream_is_busy;
  uint64_t iteration;  // The number that orders the faults of what is being issued.
  // The iteration at position p of an outermost loop has the number p + stride. Each iteration of a
  // loop inside it adds the stride once more, so the position can be worked out from any of them.
  uint64_t stride, last_iteration;
} sequence;

static CUdeviceptr address_of(const sequence *self, const oar_buffer *buffer) {
  return oar_cuda_address_of(self->executable, buffer, self->slot);
}

// ---- Single launches ----------------------------------------------------------------------------

static oar_error *wait_for_side_stream(sequence *self) {
  if (!self->side_stream_is_busy) return NULL;
  self->side_stream_is_busy = false;
  return oar_cuda_order_streams(self->gpu, self->gpu->side_stream, self->gpu->stream);
}

static oar_error *issue(sequence *self, const oar_gpu_launch *launch) {
  if (launch->on_side_stream) {
    OAR_TRY(oar_cuda_order_streams(self->gpu, self->gpu->stream, self->gpu->side_stream));
    self->side_stream_is_busy = true;
  }
  OAR_TRY(oar_cuda_issue_launch(self->executable, launch, self->slot, self->iteration));
  self->executable->last_issued = launch;
  return NULL;
}

// Runs one launch to its end, for a profile or in debug mode.
static oar_error *issue_and_wait(sequence *self, const oar_gpu_launch *launch) {
  oar_cuda_gpu *gpu = self->gpu;
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->timer_start, gpu->stream));
  OAR_TRY(issue(self, launch));
  OAR_TRY(wait_for_side_stream(self));
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->timer_end, gpu->stream));
  OAR_TRY(oar_cuda_wait_for_event(gpu, gpu->timer_end));
  float milliseconds;
  OAR_TRY(OAR_CUDA(gpu, cuEventElapsedTime, &milliseconds, gpu->timer_start, gpu->timer_end));
  if (self->profile) self->profile->seconds[launch->wave] += milliseconds / 1e3;
  return NULL;
}

// ---- Loops --------------------------------------------------------------------------------------

static oar_error *issue_range(sequence *self, oar_gpu_launch_range launches);

static void move_buffers(oar_cuda_executable *executable, const oar_loop_kernel *loop,
                         oar_iteration iteration) {
  OAR_EACH (buffer, loop->moving) executable->placements[(*buffer)->id].iteration = iteration;
}

static uint64_t iteration_stride(const oar_loop_kernel *outermost) {
  return (uint64_t)oar_min(outermost->length, INT32_MAX);
}

int64_t oar_cuda_failed_position(const oar_gpu_launch_list *list, size_t fault_index,
                                 uint64_t iteration) {
  uint64_t stride = 1;
  OAR_EACH_LAUNCH (launch, oar_gpu_all_launches(list)) {
    if (launch->kind != OAR_LAUNCH_LOOP || launch->fault_index > fault_index) continue;
    stride = iteration_stride(oar_gpu_loop_of(launch));
  }
  return (int64_t)(iteration % stride);
}

// Reads a loop's count or its condition, with one wait. It gives 0 if the step has failed.
static oar_error *read_control(sequence *self, const oar_buffer *scalar, int64_t *value) {
  oar_cuda_gpu *gpu = self->gpu;
  oar_status_block *status = gpu->bounce_buffer;
  int64_t *bits = (int64_t *)(status + 1);
  *bits = 0;  // A condition has only the lowest byte.
  OAR_TRY(OAR_CUDA(gpu, cuMemcpyDtoHAsync, status, oar_cuda_status_address(self->executable),
                   sizeof *status, gpu->stream));
  OAR_TRY(
      OAR_CUDA(gpu, cuMemcpyDtoHAsync, bits, address_of(self, scalar), scalar->bytes, gpu->stream));
  OAR_TRY(oar_cuda_wait_for_stream(gpu, gpu->stream));
  // Had a peer aborted, the value could have come from its garbage.
  OAR_TRY(oar_cuda_check_peers(gpu));
  self->executable->has_seen_fault = oar_status_has_fault(status);
  *value = self->executable->has_seen_fault ? 0 : *bits;
  return NULL;
}

// Decides whether the iteration to which the loop's buffers have been moved is to run.
static oar_error *should_continue(sequence *self, const oar_loop_kernel *loop, bool *continues) {
  int64_t condition = 1;
  if (loop->stops_early) {
    OAR_TRY(read_control(self, loop->carries.items[0].current, &condition));
  } else if (self->executable->has_seen_fault && !loop->communicates) {
    // Other replicas' hosts may not have seen the fault, so they would go on with their
    // all-reduces.
    condition = 0;
  }
  *continues = condition != 0;
  return NULL;
}

// After an odd number of iterations, a double-buffered value lies in its spare buffer.
static oar_error *copy_spares_back(const sequence *self, const oar_loop_kernel *loop) {
  oar_cuda_gpu *gpu = self->gpu;
  OAR_EACH (carry, loop->carries) {
    if (!carry->spare || !carry->last->bytes) continue;
    OAR_TRY(OAR_CUDA_WITH_DEADLINE(
        gpu, OAR_CUDA(gpu, cuMemcpyDtoDAsync, address_of(self, carry->last),
                      address_of(self, carry->spare), carry->last->bytes, gpu->stream)));
  }
  return NULL;
}

static oar_error *issue_loop(sequence *self, const oar_gpu_launch *launch) {
  const oar_loop_kernel *loop = oar_gpu_loop_of(launch);
  const uint64_t outer_iteration = self->iteration;
  const bool is_outermost = !outer_iteration;
  if (is_outermost) self->stride = iteration_stride(loop);

  int64_t count = loop->length;
  if (loop->count) OAR_TRY(read_control(self, loop->count, &count));
  count = oar_min(count, loop->length);
  int64_t number = 0;
  for (; number < count; number++) {
    const oar_iteration iteration = oar_iteration_of(loop, count, number);
    move_buffers(self->executable, loop, iteration);
    bool continues;
    OAR_TRY(should_continue(self, loop, &continues));
    if (!continues) break;
    if (is_outermost) self->last_iteration = (uint64_t)iteration.position;
    self->last_iteration += self->stride;
    self->iteration = self->last_iteration;
    OAR_TRY(issue_range(self, oar_gpu_body_of(launch)));
  }
  self->iteration = outer_iteration;
  if (self->profile) self->profile->iterations[launch->wave] += number;
  return number % 2 ? copy_spares_back(self, loop) : NULL;
}

// ---- Ranges of launches -------------------------------------------------------------------------

static oar_error *issue_any(sequence *self, const oar_gpu_launch *launch) {
  if (launch->waits_for_side_stream) OAR_TRY(wait_for_side_stream(self));
  if (launch->kind == OAR_LAUNCH_LOOP) return issue_loop(self, launch);
  return self->profile || self->gpu->debug ? issue_and_wait(self, launch) : issue(self, launch);
}

// Prefixes an error with the title of the launch's first kernel, if it has one.
static oar_error *name_launch(oar_error *error, const oar_gpu_launch *launch) {
  const oar_kernel *first = launch->kernels.items[0];
  return first ? oar_error_prefix(error, "%s", oar_kernel_title(first).text) : error;
}

static oar_error *issue_range(sequence *self, oar_gpu_launch_range launches) {
  OAR_EACH_LAUNCH (launch, launches) {
    oar_error *error = issue_any(self, launch);
    if (error) return name_launch(error, launch);
  }
  return wait_for_side_stream(self);
}

static oar_error *poison_temporaries(const sequence *self) {
  oar_cuda_gpu *gpu = self->gpu;
  OAR_EACH (item, self->executable->list.buffers) {
    const oar_buffer *buffer = *item;
    if (buffer->role != OAR_BUFFER_TEMPORARY || buffer->storage || !buffer->bytes) continue;
    OAR_TRY(OAR_CUDA(gpu, cuMemsetD8Async, address_of(self, buffer), NAN_BYTE, buffer->bytes,
                     gpu->stream));
  }
  return NULL;
}

oar_error *oar_cuda_issue_launches(oar_cuda_executable *executable, oar_gpu_launch_range launches,
                                   int slot, const oar_execution *profile) {
  sequence self = {
      .executable = executable, .gpu = executable->gpu, .slot = slot, .profile = profile};
  bool begins_step = launches.begin == executable->list.launches.items;
  if (self.gpu->poison && begins_step) OAR_TRY(poison_temporaries(&self));
  return issue_range(&self, launches);
}

// ---- The dry run --------------------------------------------------------------------------------

// Returns how many iterations it takes for the matmuls in a loop to see every alignment of its
// rows.
static int64_t alignment_period(const oar_gpu_launch *loop) {
  size_t alignment = BLAS_ALIGNMENT;
  for (const oar_gpu_launch *launch = loop; launch < oar_gpu_next_launch(loop); launch++) {
    if (launch->kind != OAR_LAUNCH_MATMUL) continue;
    alignment |= oar_buffer_alignment(launch->gemm.left.buffer) |
                 oar_buffer_alignment(launch->gemm.right.buffer) |
                 oar_buffer_alignment(launch->gemm.result.buffer);
  }
  return (int64_t)(BLAS_ALIGNMENT / (alignment & -alignment));
}

static oar_error *dry_run_matmuls(oar_cuda_executable *executable, oar_gpu_launch_range launches) {
  OAR_EACH_LAUNCH (launch, launches) {
    if (launch->kind == OAR_LAUNCH_MATMUL) OAR_TRY(oar_cuda_issue_launch(executable, launch, 0, 0));
    if (launch->kind != OAR_LAUNCH_LOOP) continue;
    const oar_loop_kernel *loop = oar_gpu_loop_of(launch);
    int64_t count = oar_min(loop->length, alignment_period(launch));
    for (int64_t number = 0; number < count; number++) {
      move_buffers(executable, loop, oar_iteration_of(loop, loop->length, number));
      OAR_TRY(dry_run_matmuls(executable, oar_gpu_body_of(launch)));
    }
  }
  return NULL;
}

oar_error *oar_cuda_dry_run_matmuls(oar_cuda_executable *executable) {
  return dry_run_matmuls(executable, oar_gpu_all_launches(&executable->list));
}
