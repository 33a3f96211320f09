// A GPU's ties to the other replicas: an NCCL communicator, and waits that have a deadline.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_PEERS_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_PEERS_H_

#include "executor/gpu/cuda/gpu.h"

// All of a communicator make these calls together. For a GPU on its own, the first three do
// nothing.
oar_error *oar_gpu_join(oar_gpu *gpu, oar_communicator *communicator);
void oar_gpu_part(oar_gpu *gpu);  // Clears `gpu->peers`, unless the GPU is stuck.
// Comes between allocating or instantiating and launching a collective, which could otherwise
// deadlock with another thread's.
oar_error *oar_gpu_meet(oar_gpu *gpu);
// Queues an all-reduce, in place, on the side stream. Its sums count only after a vote (ledger.h).
oar_error *oar_gpu_all_reduce(oar_gpu *gpu, CUdeviceptr data, size_t bytes, oar_dtype dtype);
// Runs one unless one of this size and type has run: peers connect at first use, which must not be
// in a capture.
oar_error *oar_gpu_rehearse(oar_gpu *gpu, CUdeviceptr data, size_t bytes, oar_dtype dtype);
// Sums integers in host memory.
oar_error *oar_gpu_sum(oar_gpu *gpu, int64_t *data, size_t count);

// The error of `call`, a launch, which can block behind a collective that waits for a lost replica.
// At the communicator's deadline another thread aborts the communicator, so `call` must not use
// that.
#define OAR_WITH_DEADLINE(gpu, call) (oar_gpu_set_deadline(gpu), oar_gpu_lift_deadline(gpu, call))
void oar_gpu_set_deadline(const oar_gpu *gpu);
oar_error *oar_gpu_lift_deadline(const oar_gpu *gpu, oar_error *error);

// Fails if this GPU has left its communicator, or a vote has shown that another has.
oar_error *oar_gpu_require_communicator(const oar_gpu *gpu);
// After an error in a step: ends the collectives that are waiting, and with them the communicator.
// The steps that they belong to change no state. Passes `error` through, and does nothing on NULL.
oar_error *oar_gpu_abandon(oar_gpu *gpu, oar_error *error);
// Whether that has outlasted its deadline and is still going on. Any call of the driver's could
// then block, so nothing of the GPU's may be used or freed.
bool oar_gpu_is_stuck(const oar_gpu *gpu);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_PEERS_H_
