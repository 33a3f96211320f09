// Lays out the staging buffer, allocates the buffers that need memory of their own, and turns
// buffers into addresses.
#include "executor/gpu/cuda/placement.h"

#include "executor/gpu/cuda/transfer.h"

static size_t aligned(size_t bytes) {
  return (size_t)oar_round_up((int64_t)bytes, OAR_BUFFER_ALIGNMENT);
}

// Gives a buffer room in the staging buffer at `*end`, unless it has some already.
static void stage(oar_cuda_executable *self, const oar_buffer *buffer, size_t *end) {
  oar_cuda_placement *placement = &self->placements[buffer->id];
  if (placement->is_staged) return;
  placement->is_staged = true;
  placement->staging_offset = *end;
  *end += aligned(buffer->bytes);
}

static void lay_out_staging_buffer(oar_cuda_executable *self) {
  size_t end = 0;
  OAR_EACH (buffer, self->list.buffers) {
    if ((*buffer)->role == OAR_BUFFER_FEED) stage(self, *buffer, &end);
  }
  self->status_offset = end;
  end += aligned(sizeof(oar_status_block) + oar_cuda_totals_bytes(self));
  self->results_offset = end;
  OAR_EACH (result, self->list.plan->schedule.results) stage(self, *result, &end);
  self->results_end = end;
}

// In debug mode each tensor has its own allocation, so that compute-sanitizer can see overruns.
static bool needs_allocation(const oar_cuda_gpu *gpu, const oar_buffer *buffer) {
  switch (buffer->role) {
    case OAR_BUFFER_CONSTANT: return true;
    case OAR_BUFFER_STATE: return false;
    case OAR_BUFFER_FEED:
    case OAR_BUFFER_TEMPORARY: return gpu->debug && !buffer->storage;
  }
  return false;
}

oar_error *oar_cuda_place_buffers(oar_cuda_executable *executable) {
  oar_cuda_gpu *gpu = executable->gpu;
  lay_out_staging_buffer(executable);
  OAR_EACH (item, executable->list.buffers) {
    const oar_buffer *buffer = *item;
    if (!needs_allocation(gpu, buffer)) continue;
    CUdeviceptr *address = &executable->placements[buffer->id].allocation;
    OAR_TRY(oar_cuda_allocate(gpu, buffer->bytes, address));
    if (buffer->role == OAR_BUFFER_CONSTANT) {
      OAR_TRY(oar_cuda_write(gpu, *address, oar_known_data(buffer->value), buffer->bytes));
    }
  }
  return oar_cuda_reserve_for(executable, false);
}

oar_error *oar_cuda_reserve_for(const oar_cuda_executable *executable, bool for_queue) {
  size_t arena_bytes = executable->gpu->debug ? 0 : executable->list.arena_bytes;
  size_t second_slot_bytes = for_queue ? executable->status_offset : 0;
  return oar_cuda_reserve(executable->gpu, arena_bytes,
                          executable->results_end + second_slot_bytes);
}

CUdeviceptr oar_cuda_address_of(const oar_cuda_executable *executable, const oar_buffer *buffer,
                                int slot) {
  const oar_cuda_placement *placement = &executable->placements[buffer->id];
  if (buffer->role == OAR_BUFFER_STATE) return (uintptr_t)buffer->state;
  if (buffer->storage) {
    const oar_buffer *storage = oar_storage_in(buffer, placement->iteration);
    return oar_cuda_address_of(executable, storage, slot) +
           (CUdeviceptr)oar_offset_in(buffer, placement->iteration);
  }
  if (placement->allocation) return placement->allocation;
  if (!placement->is_staged) return executable->gpu->arena + buffer->offset;
  CUdeviceptr address = executable->gpu->staging + placement->staging_offset;
  if (buffer->role == OAR_BUFFER_FEED) address += oar_cuda_slot_offset(executable, slot);
  return address;
}
