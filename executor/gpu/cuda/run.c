// Runs steps. A step's launches are captured once into a CUDA graph, and each step is then one
// launch of that graph. A step with a host call, or with a loop that no graph can hold, has a graph
// for each segment around those (codegen/segments.h). A profile and debug mode use no graphs.
//
// Queued steps are double-buffered: the copy stream brings one step's feeds into one slot while the
// step before it reads the other. They all share one status block, which the host reads when it
// drains the queue.
#include "executor/gpu/cuda/run.h"

#include <string.h>

#include "executor/gpu/cuda/collectives.h"
#include "executor/gpu/cuda/launch.h"
#include "executor/gpu/cuda/peers.h"
#include "executor/gpu/cuda/placement.h"
#include "executor/gpu/cuda/sequence.h"

// ---- The host's copy of the status block --------------------------------------------------------

static oar_status_block *host_status(const oar_cuda_executable *self) {
  return (oar_status_block *)(self->gpu->host_staging + self->status_offset);
}

static double *host_totals(const oar_cuda_executable *self) {
  return (double *)(host_status(self) + 1);
}

static void reset_status(oar_cuda_executable *self) {
  self->has_seen_fault = false;
  oar_status_block *status = host_status(self);
  memset(status, 0, sizeof *status + oar_cuda_totals_bytes(self));
  memset(status->fault, 0xff, sizeof status->fault);
  status->failed_iteration = UINT64_MAX;
  status->vote = self->gpu->vote;
}

// Unpacks the fault words, whose layout kernels/status_block.h gives.
static oar_fault decode_fault(const oar_cuda_executable *self) {
  const oar_status_block *status = host_status(self);
  if (!oar_status_has_fault(status)) return (oar_fault){0};
  uint64_t index_and_position = status->fault[0] >> OAR_FAULT_VALUE_BITS;
  uint64_t fault_index = index_and_position >> OAR_FAULT_POSITION_BITS;
  uint64_t position = index_and_position % ((uint64_t)1 << OAR_FAULT_POSITION_BITS);
  uint64_t value_bits = 0;
  for (int k = 0; k < OAR_FAULT_WORDS; k++) {
    value_bits |= (uint64_t)(uint8_t)status->fault[k] << OAR_FAULT_VALUE_BITS * k;
  }
  oar_fault fault = {
      .op = self->list.fallible_ops.items[fault_index],
      .position = (int64_t)position,
      .iteration = oar_cuda_failed_position(&self->list, fault_index, status->failed_iteration)};
  memcpy(&fault.value, &value_bits, sizeof fault.value);
  if (fault.op->def->kind == OAR_KIND_HOST) fault.message = self->host_fault_message;
  return fault;
}

// Reads the status block once it is back on the host. A failed vote is reported in place of a
// fault, because the fault may have come from a peer's garbage.
static oar_error *read_status(const oar_cuda_executable *self, oar_fault *fault) {
  self->gpu->vote.round = host_status(self)->vote.round;
  OAR_TRY(oar_cuda_check_peers(self->gpu));
  *fault = decode_fault(self);
  return NULL;
}

// ---- Copies -------------------------------------------------------------------------------------

// Copies the caller's feeds into a slot of the host's staging buffer.
static void stage_feeds(const oar_cuda_executable *self, const oar_feed *feeds, int slot) {
  char *start = self->gpu->host_staging + oar_cuda_slot_offset(self, slot);
  OAR_EACH (item, self->list.buffers) {
    const oar_buffer *buffer = *item;
    if (buffer->role != OAR_BUFFER_FEED || !buffer->bytes) continue;
    memcpy(start + self->placements[buffer->id].staging_offset, feeds[buffer->feed].data,
           buffer->bytes);
  }
}

// These two copy the bytes from `begin` to `end` of the staging buffer, and do not wait.
static oar_error *copy_to_gpu(const oar_cuda_gpu *gpu, size_t begin, size_t end, CUstream stream) {
  return OAR_CUDA(gpu, cuMemcpyHtoDAsync, gpu->staging + begin, gpu->host_staging + begin,
                  end - begin, stream);
}

static oar_error *copy_to_host(const oar_cuda_gpu *gpu, size_t begin, size_t end) {
  return OAR_CUDA(gpu, cuMemcpyDtoHAsync, gpu->host_staging + begin, gpu->staging + begin,
                  end - begin, gpu->stream);
}

// Kernels mostly use feeds and results where they lie in the staging buffer. The exceptions are a
// result that is an alias, and every buffer in debug mode. This copies such feeds out of the
// staging buffer if `role` is OAR_BUFFER_FEED, and otherwise copies such results into it.
static oar_error *copy_displaced(const oar_cuda_executable *self, oar_buffer_role role) {
  oar_cuda_gpu *gpu = self->gpu;
  OAR_EACH (item, self->list.buffers) {
    const oar_buffer *buffer = *item;
    const oar_cuda_placement *placement = &self->placements[buffer->id];
    if (buffer->role != role || !placement->is_staged || !buffer->bytes) continue;
    CUdeviceptr staged = gpu->staging + placement->staging_offset;
    CUdeviceptr own = oar_cuda_address_of(self, buffer, 0);
    if (own == staged) continue;
    CUdeviceptr to = role == OAR_BUFFER_FEED ? own : staged;
    CUdeviceptr from = role == OAR_BUFFER_FEED ? staged : own;
    OAR_TRY(OAR_CUDA(gpu, cuMemcpyDtoDAsync, to, from, buffer->bytes, gpu->stream));
  }
  return NULL;
}

// These two come before and after the launches of a synchronous step.
static oar_error *copy_in(const oar_cuda_executable *self) {
  OAR_TRY(copy_to_gpu(self->gpu, 0, self->results_offset, self->gpu->stream));
  return copy_displaced(self, OAR_BUFFER_FEED);
}

static oar_error *copy_out(const oar_cuda_executable *self) {
  OAR_TRY(copy_displaced(self, OAR_BUFFER_TEMPORARY));
  return copy_to_host(self->gpu, self->status_offset, self->results_end);
}

// ---- Graphs -------------------------------------------------------------------------------------

// Work that is issued directly, or captured as one graph.
typedef struct {
  oar_gpu_launch_range launches;
  int slot;
  bool has_copies;  // Whether it is a whole synchronous step.
} workload;

static workload whole_step(const oar_cuda_executable *self) {
  return (workload){.launches = oar_gpu_all_launches(&self->list), .has_copies = true};
}

static oar_error *issue(oar_cuda_executable *self, workload work, const oar_execution *profile) {
  if (work.has_copies) OAR_TRY(copy_in(self));
  OAR_TRY(oar_cuda_issue_launches(self, work.launches, work.slot, profile));
  return work.has_copies ? copy_out(self) : NULL;
}

// Captures a graph if it is new, or if the memory that it uses has moved.
static oar_error *capture(oar_cuda_executable *self, workload work, oar_cuda_graph *graph) {
  oar_cuda_gpu *gpu = self->gpu;
  if (graph->instance && graph->memory_generation == gpu->memory_generation) return NULL;
  oar_cuda_destroy_graph(gpu, graph);
  // In the global mode, a capture would forbid other threads to allocate.
  OAR_TRY(OAR_CUDA(gpu, cuStreamBeginCapture, gpu->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  oar_error *error = issue(self, work, NULL);
  self->last_issued = NULL;  // Nothing has run.
  // The capture must be ended even after an error.
  CUgraph captured = NULL;
  CUresult ended = gpu->cuda->cuStreamEndCapture(gpu->stream, &captured);
  if (!error) error = oar_cuda_error(gpu->cuda, ended, "cuStreamEndCapture");
  if (!error) error = oar_cuda_instantiate_graph(gpu, captured, graph);
  if (captured) gpu->cuda->cuGraphDestroy(captured);
  return error;
}

static oar_error *launch_graph(oar_cuda_gpu *gpu, const oar_cuda_graph *graph) {
  return OAR_CUDA_WITH_DEADLINE(gpu, OAR_CUDA(gpu, cuGraphLaunch, graph->instance, gpu->stream));
}

// Launches a step segment by segment. Every graph is captured before any is launched, since a
// capture could deadlock with another replica's collective.
static oar_error *launch_segments(oar_cuda_executable *self, int slot) {
  const oar_gpu_segment *segments = self->list.segments.items;
  for (size_t i = 0; i < self->list.segments.count; i++) {
    if (!segments[i].graph_nodes) continue;
    const workload work = {.launches = segments[i].launches, .slot = slot};
    OAR_TRY(capture(self, work, &self->segment_graphs[i].slots[slot]));
  }
  OAR_TRY(oar_cuda_thread_barrier(self->gpu));
  for (size_t i = 0; i < self->list.segments.count; i++) {
    OAR_TRY(segments[i].graph_nodes
                ? launch_graph(self->gpu, &self->segment_graphs[i].slots[slot])
                : oar_cuda_issue_launches(self, segments[i].launches, slot, NULL));
    self->last_issued = segments[i].launches.end - 1;
  }
  return NULL;
}

// Takes the outcome of issuing a step, and returns it. If an error has cut the step short, this
// undoes the early writes that have been issued, as far as the GPU still works.
static oar_error *undo_on_error(oar_cuda_executable *self, int slot, oar_error *error) {
  const oar_gpu_launch *last = self->last_issued;
  self->last_issued = NULL;
  if (!error || !last || !self->list.undo_launches) return error;
  const oar_gpu_launch *undo = &self->list.launches.items[self->list.first_undo_launch];
  // A step that has begun to undo has issued all its waves, so only a fault makes it fail.
  uint64_t issued_waves = last < undo ? last->wave + 1 : 0;
  for (const oar_gpu_launch *end = undo + self->list.undo_launches; undo < end; undo++) {
    if (undo > last) oar_error_free(oar_cuda_issue_launch(self, undo, slot, issued_waves));
  }
  return error;
}

// ---- Synchronous steps --------------------------------------------------------------------------

// Does what must come before a synchronous step, or before the first step of a queue.
static oar_error *get_ready(oar_cuda_executable *self, bool for_queue) {
  OAR_TRY(oar_cuda_check_peers(self->gpu));
  OAR_TRY(oar_cuda_reserve_for(self, for_queue));
  if (!self->has_had_dry_run) OAR_TRY(oar_cuda_dry_run_collectives(self));
  self->has_had_dry_run = true;
  reset_status(self);
  return NULL;
}

static oar_error *launch_synchronous_step(oar_cuda_executable *self, const oar_execution *profile) {
  oar_cuda_gpu *gpu = self->gpu;
  if (profile || gpu->debug) {
    OAR_TRY(oar_cuda_thread_barrier(gpu));
    return issue(self, whole_step(self), profile);
  }
  if (oar_gpu_is_one_graph(&self->list)) {
    OAR_TRY(capture(self, whole_step(self), &self->synchronous_graph));
    OAR_TRY(oar_cuda_thread_barrier(gpu));
    return launch_graph(gpu, &self->synchronous_graph);
  }
  OAR_TRY(copy_in(self));
  OAR_TRY(launch_segments(self, 0));
  return copy_out(self);
}

oar_error *oar_cuda_run(oar_cuda_executable *executable, oar_execution *execution) {
  oar_cuda_gpu *gpu = executable->gpu;
  OAR_TRY(get_ready(executable, false));
  stage_feeds(executable, execution->feeds, 0);
  const oar_execution *profile = execution->seconds ? execution : NULL;
  OAR_TRY(undo_on_error(executable, 0, launch_synchronous_step(executable, profile)));
  OAR_TRY(oar_cuda_wait_for_stream(gpu, gpu->stream));
  OAR_TRY(read_status(executable, &execution->fault));

  const oar_buffer_list results = executable->list.plan->schedule.results;
  for (size_t i = 0; i < results.count; i++) {
    const oar_cuda_placement *placement = &executable->placements[results.items[i]->id];
    execution->results[i] = gpu->host_staging + placement->staging_offset;
  }
  return NULL;
}

// ---- Queued steps -------------------------------------------------------------------------------

bool oar_cuda_can_queue(const oar_cuda_executable *executable) {
  return executable->list.has_metric_totals && !executable->list.host_waits &&
         !executable->gpu->debug;
}

// Sends the GPU a clean status block, with the metric totals so far.
static oar_error *begin_queue(oar_cuda_executable *self, const oar_metric_totals *totals) {
  OAR_TRY(get_ready(self, true));
  host_status(self)->mean_count = totals->mean_count;
  host_status(self)->weight = totals->weight;
  memcpy(host_totals(self), totals->sums, oar_cuda_totals_bytes(self));
  return copy_to_gpu(self->gpu, self->status_offset, self->results_offset, self->gpu->stream);
}

oar_error *oar_cuda_queue(oar_cuda_executable *executable, const oar_feed *feeds,
                          const oar_metric_totals *totals) {
  oar_cuda_gpu *gpu = executable->gpu;
  if (!executable->queued_steps) OAR_TRY(begin_queue(executable, totals));
  int slot = (int)(executable->queued_steps % OAR_FEED_SLOTS);
  executable->queued_steps++;

  // The slot was last read two steps ago. The GPU has the step in between to work on meanwhile.
  OAR_TRY(oar_cuda_wait_for_event(gpu, gpu->slot_free[slot]));
  stage_feeds(executable, feeds, slot);
  size_t begin = oar_cuda_slot_offset(executable, slot);
  size_t feed_bytes = executable->status_offset;
  if (feed_bytes) OAR_TRY(copy_to_gpu(gpu, begin, begin + feed_bytes, gpu->copy_stream));
  OAR_TRY(oar_cuda_order_streams(gpu, gpu->copy_stream, gpu->stream));
  OAR_TRY(undo_on_error(executable, slot, launch_segments(executable, slot)));
  return OAR_CUDA(gpu, cuEventRecord, gpu->slot_free[slot], gpu->stream);
}

static bool main_stream_has_finished(const oar_cuda_gpu *gpu) {
  return !oar_cuda_is_stuck(gpu) && gpu->cuda->cuStreamQuery(gpu->stream) == CUDA_SUCCESS;
}

oar_error *oar_cuda_drain(oar_cuda_executable *executable, oar_metric_totals *totals,
                          oar_fault *fault) {
  if (!executable->queued_steps) return NULL;
  executable->queued_steps = 0;
  oar_cuda_gpu *gpu = executable->gpu;
  OAR_TRY(copy_to_host(gpu, executable->status_offset, executable->results_offset));
  oar_error *error = oar_cuda_abort_on_error(gpu, oar_cuda_wait_for_stream(gpu, gpu->stream));
  // If a replica was lost, the steps before that still count, provided that the copy has finished.
  if (error && !main_stream_has_finished(gpu)) return error;
  totals->steps += host_status(executable)->steps;
  memcpy(totals->sums, host_totals(executable), oar_cuda_totals_bytes(executable));
  return error ? error : read_status(executable, fault);
}
