// Copies piece by piece through the GPU's pinned bounce buffer. A copy that names pageable memory
// may block inside the driver, where no deadline would apply.
#include "executor/gpu/cuda/transfer.h"

#include <string.h>

#include "executor/gpu/cuda/peers.h"

static size_t piece_bytes(size_t remaining) {
  return remaining < OAR_CUDA_BOUNCE_BYTES ? remaining : OAR_CUDA_BOUNCE_BYTES;
}

oar_error *oar_cuda_write(oar_cuda_gpu *gpu, CUdeviceptr address, const void *source,
                          size_t bytes) {
  for (size_t done = 0; done < bytes; done += OAR_CUDA_BOUNCE_BYTES) {
    size_t piece = piece_bytes(bytes - done);
    memcpy(gpu->bounce_buffer, (const char *)source + done, piece);
    OAR_TRY(
        OAR_CUDA(gpu, cuMemcpyHtoDAsync, address + done, gpu->bounce_buffer, piece, gpu->stream));
    OAR_TRY(oar_cuda_wait_for_stream(gpu, gpu->stream));
  }
  return NULL;
}

oar_error *oar_cuda_read(oar_cuda_gpu *gpu, CUdeviceptr address, void *target, size_t bytes) {
  for (size_t done = 0; done < bytes; done += OAR_CUDA_BOUNCE_BYTES) {
    size_t piece = piece_bytes(bytes - done);
    OAR_TRY(
        OAR_CUDA(gpu, cuMemcpyDtoHAsync, gpu->bounce_buffer, address + done, piece, gpu->stream));
    OAR_TRY(oar_cuda_wait_for_stream(gpu, gpu->stream));
    memcpy((char *)target + done, gpu->bounce_buffer, piece);
  }
  return NULL;
}
