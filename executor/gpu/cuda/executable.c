// Loads a plan on a GPU: generates its launch list, places its buffers, compiles its kernels, and
// does ahead of time all that CUDA forbids during the capture of a graph.
#include "executor/gpu/cuda/executable.h"

#include <stdlib.h>

#include "executor/gpu/cuda/modules.h"
#include "executor/gpu/cuda/peers.h"
#include "executor/gpu/cuda/placement.h"
#include "executor/gpu/cuda/sequence.h"
#include "executor/gpu/cuda/target.h"

static oar_error *acquire_modules(oar_cuda_executable *self) {
  for (size_t i = 0; i < self->list.modules.count; i++) {
    oar_text *source = &self->list.modules.items[i];
    if (source->size) OAR_TRY(oar_cuda_acquire_module(self->gpu, source, &self->modules[i]));
  }
  return NULL;
}

static void allocate_host_copies(oar_cuda_executable *self, oar_buffer_list buffers) {
  OAR_EACH (buffer, buffers) {
    if (!*buffer) continue;
    oar_cuda_placement *placement = &self->placements[(*buffer)->id];
    if (placement->host_copy) continue;
    placement->host_copy = OAR_NEW(&self->list.arena, char, (*buffer)->bytes);
  }
}

static oar_error *set_up_launch(oar_cuda_executable *self, size_t index) {
  const oar_gpu_launch *launch = &self->list.launches.items[index];
  switch (launch->kind) {
    case OAR_LAUNCH_KERNEL:
      return OAR_CUDA(self->gpu, cuModuleGetFunction, &self->functions[index],
                      self->modules[launch->module]->handle, launch->entry_point);
    case OAR_LAUNCH_HOST_CALL:
      allocate_host_copies(self, launch->kernels.items[0]->inputs);
      allocate_host_copies(self, launch->kernels.items[0]->outputs);
      break;
    // Collectives have their dry run just before the first step. Preparing may fail on some
    // replicas only, which would leave the others waiting here.
    case OAR_LAUNCH_ALL_REDUCE:
    case OAR_LAUNCH_VOTE:
    case OAR_LAUNCH_MATMUL:
    case OAR_LAUNCH_LOOP: break;
  }
  return NULL;
}

static oar_error *load(oar_cuda_executable *self, const oar_plan *plan) {
  oar_gpu_launch_list *list = &self->list;
  OAR_TRY(oar_gpu_launch_list_create(plan, &oar_cuda_vendor, list));
  self->placements = OAR_NEW(&list->arena, oar_cuda_placement, list->buffers.count);
  self->modules = OAR_NEW(&list->arena, oar_cuda_module *, list->modules.count);
  self->segment_graphs = OAR_NEW(&list->arena, oar_cuda_segment_graphs, list->segments.count);
  self->functions = OAR_NEW(&list->arena, CUfunction, list->launches.count);
  if (list->arena.failed) return oar_out_of_memory();

  OAR_TRY(oar_cuda_place_buffers(self));
  OAR_TRY(acquire_modules(self));
  for (size_t i = 0; i < list->launches.count; i++) OAR_TRY(set_up_launch(self, i));
  if (list->arena.failed) return oar_out_of_memory();
  OAR_TRY(oar_cuda_dry_run_matmuls(self));
  return oar_cuda_wait_for_stream(self->gpu, self->gpu->stream);
}

oar_error *oar_cuda_prepare(oar_cuda_gpu *gpu, const oar_plan *plan,
                            oar_cuda_executable **executable) {
  oar_cuda_executable *self = calloc(1, sizeof *self);
  if (!self) return oar_out_of_memory();
  self->gpu = gpu;
  oar_error *error = load(self, plan);
  if (error) oar_cuda_discard(self);
  *executable = error ? NULL : self;
  return error;
}

size_t oar_cuda_executable_bytes(const oar_cuda_executable *executable) {
  // The driver does not say how large an instantiated graph is, so this is an allowance.
  enum { GRAPH_BYTES_PER_NODE = 4096 };
  const oar_gpu_launch_list *list = &executable->list;
  size_t bytes = sizeof *executable + list->arena.bytes;
  OAR_EACH (segment, list->segments) bytes += (size_t)segment->graph_nodes * GRAPH_BYTES_PER_NODE;
  // A shared module counts in full, since this executable may come to be its only user.
  for (size_t i = 0; i < list->modules.count; i++) {
    if (executable->modules[i]) bytes += executable->modules[i]->bytes;
  }
  OAR_EACH (buffer, list->buffers) {
    if (executable->placements[(*buffer)->id].allocation) bytes += oar_aligned_bytes(*buffer);
  }
  return bytes;
}

void oar_cuda_discard(oar_cuda_executable *executable) {
  oar_cuda_gpu *gpu = executable->gpu;
  if (oar_cuda_is_stuck(gpu)) return;
  oar_error_free(oar_cuda_abort_on_error(gpu, oar_cuda_wait_for_stream(gpu, gpu->stream)));
  if (oar_cuda_is_stuck(gpu))
    return;  // The wait failed, and the abort that followed has not ended.

  oar_cuda_destroy_graph(gpu, &executable->synchronous_graph);
  for (size_t i = 0; executable->segment_graphs && i < executable->list.segments.count; i++) {
    for (int slot = 0; slot < OAR_FEED_SLOTS; slot++) {
      oar_cuda_destroy_graph(gpu, &executable->segment_graphs[i].slots[slot]);
    }
  }
  for (size_t i = 0; executable->modules && i < executable->list.modules.count; i++) {
    oar_cuda_release_module(gpu, executable->modules[i]);
  }
  for (size_t i = 0; executable->placements && i < executable->list.buffers.count; i++) {
    CUdeviceptr allocation = executable->placements[i].allocation;
    if (allocation) gpu->cuda->cuMemFree(allocation);
  }
  oar_gpu_launch_list_free(&executable->list);
  free(executable);
}
