// A GPU's link to the other replicas, its peers: the NCCL communicator, waits that have a deadline,
// and the abort that follows a failure.
//
// A collective waits forever for a peer that has died, and so does all that is queued behind it.
// So the host must wait for a GPU only through the functions here. For a GPU with no peers they are
// the driver's plain waits, and the other functions do nothing.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_PEERS_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_PEERS_H_

#include "base/hash_table.h"
#include "base/watchdog.h"
#include "executor/gpu/cuda/gpu.h"

// The size of `host_sum_buffer`, in 64-bit words.
enum { OAR_CUDA_HOST_SUM_WORDS = 1024 };

struct oar_cuda_peers {
  const oar_nccl *nccl;
  oar_communicator *communicator;  // The replicas' link on the host.
  oar_nccl_comm comm;
  oar_watchdog *watchdog;  // Aborts `comm` if a wait for the other replicas times out.
  bool has_aborted;

  // These three are for collectives.c.
  CUdeviceptr host_sum_buffer;  // Device memory through which integers of the host's are summed.
  oar_hash_table warmed_up;     // The size and type of each all-reduce that has had its dry run.
  oar_arena arena;              // Owns that table.
};

// ---- Joining and leaving. Every replica makes these calls at the same time. ---------------------

// Sets `gpu->peers` and creates the NCCL communicator, unless `communicator` is NULL.
oar_error *oar_cuda_join_peers(oar_cuda_gpu *gpu, oar_communicator *communicator);
// Ends the NCCL communicator and clears `gpu->peers`. If the GPU is stuck, it leaves both alone.
void oar_cuda_leave_peers(oar_cuda_gpu *gpu);

// ---- Waiting ------------------------------------------------------------------------------------

// These two wait for a stream or an event. They fail if a peer fails or the timeout passes.
oar_error *oar_cuda_wait_for_stream(oar_cuda_gpu *gpu, CUstream stream);
oar_error *oar_cuda_wait_for_event(oar_cuda_gpu *gpu, CUevent event);

// Waits until the NCCL call that returned `result` has finished its work on the host.
oar_error *oar_cuda_wait_for_nccl(const oar_cuda_gpu *gpu, int result);

// Gives the error of `call`, a launch, or a timeout. A launch can block behind a collective that
// waits for a lost peer. At the deadline another thread aborts the NCCL communicator to unblock it,
// so `call` itself must not use NCCL.
#define OAR_CUDA_WITH_DEADLINE(gpu, call) \
  (oar_cuda_start_deadline(gpu), oar_cuda_end_deadline(gpu, call))
void oar_cuda_start_deadline(const oar_cuda_gpu *gpu);
oar_error *oar_cuda_end_deadline(const oar_cuda_gpu *gpu, oar_error *error);

// ---- Failing ------------------------------------------------------------------------------------

// Fails if this GPU has aborted, or if a vote has shown that a peer has.
oar_error *oar_cuda_check_peers(const oar_cuda_gpu *gpu);

// Returns the error for sums that cannot be trusted, because a peer aborted while sending them.
oar_error *oar_cuda_peer_aborted_error(void);

// Returns `error`. If it is not NULL, first aborts the NCCL communicator, which ends the
// collectives that are waiting. The steps to which they belong change no state.
oar_error *oar_cuda_abort_on_error(oar_cuda_gpu *gpu, oar_error *error);

// Whether an abort has outlasted its deadline and is still running. Any driver call could then
// block, so nothing that belongs to the GPU may be used or freed.
bool oar_cuda_is_stuck(const oar_cuda_gpu *gpu);

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_PEERS_H_
