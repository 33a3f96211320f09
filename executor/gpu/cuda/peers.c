// Manages the NCCL communicator. It is created as non-blocking, because only such a one can be
// aborted safely. So waits here poll, and between polls they look at NCCL's state, the host's
// communicator and the clock. The abort itself does block, and so runs on a watchdog's thread.
#include "executor/gpu/cuda/peers.h"

#include <stdlib.h>
#include <string.h>

#include "base/backoff.h"
#include "base/clock.h"

// ---- Errors -------------------------------------------------------------------------------------

static oar_error *nccl_error(const oar_nccl *nccl, int result) {
  if (result == OAR_NCCL_SUCCESS || result == OAR_NCCL_IN_PROGRESS) return NULL;
  const char *detail = nccl->ncclGetLastError(NULL);
  return oar_errorf(OAR_ERROR_DEVICE, "NCCL: %s%s%s", nccl->ncclGetErrorString(result),
                    *detail ? ": " : "", detail);
}

static oar_error *timeout_error(const oar_communicator *communicator) {
  return oar_errorf(OAR_ERROR_DEVICE, "a replica has not answered within %s s",
                    oar_number(communicator->timeout).text);
}

oar_error *oar_cuda_peer_aborted_error(void) {
  return oar_errorf(OAR_ERROR_DEVICE, "a replica has given up in the middle of an exchange");
}

oar_error *oar_cuda_check_peers(const oar_cuda_gpu *gpu) {
  if (!gpu->peers) return NULL;
  if (gpu->peers->has_aborted) {
    return oar_errorf(OAR_ERROR_DEVICE, "the replicas have stopped, after an earlier error");
  }
  bool has_abandoned = __atomic_load_n(gpu->vote.abandoned, __ATOMIC_SEQ_CST);
  return has_abandoned ? oar_cuda_peer_aborted_error() : NULL;
}

// ---- Waiting ------------------------------------------------------------------------------------

// Whether there is an NCCL communicator that has not been aborted. Only then can a wait hang.
static bool is_connected(const oar_cuda_gpu *gpu) {
  return gpu->peers && gpu->peers->comm && !gpu->peers->has_aborted;
}

// The state of one polling wait. It starts as {0}.
typedef struct {
  unsigned long polls;
  double deadline;
  int nccl_state;  // What ncclCommGetAsyncError() last gave.
} polling;

// Pauses between two polls. It fails if the wait should be given up.
static oar_error *keep_waiting(const oar_cuda_gpu *gpu, polling *wait) {
  const oar_nccl *nccl = gpu->peers->nccl;
  oar_communicator *communicator = gpu->peers->communicator;
  OAR_TRY(nccl_error(nccl, nccl->ncclCommGetAsyncError(gpu->peers->comm, &wait->nccl_state)));
  OAR_TRY(oar_error_prefix(nccl_error(nccl, wait->nccl_state), "a replica has failed or died"));
  if (communicator->check) OAR_TRY(communicator->check(communicator));
  OAR_TRY(oar_cuda_check_peers(gpu));
  if (!wait->polls) wait->deadline = oar_seconds() + communicator->timeout;
  oar_backoff(wait->polls++);
  return oar_seconds() < wait->deadline ? NULL : timeout_error(communicator);
}

oar_error *oar_cuda_wait_for_nccl(const oar_cuda_gpu *gpu, int result) {
  OAR_TRY(nccl_error(gpu->peers->nccl, result));
  polling wait = {.nccl_state = result};
  while (wait.nccl_state == OAR_NCCL_IN_PROGRESS) OAR_TRY(keep_waiting(gpu, &wait));
  return NULL;
}

// Waits for NCCL to create or finalize a communicator. Even a call that reports success may have
// left that work to another thread.
static oar_error *wait_for_nccl_setup(const oar_cuda_gpu *gpu, int result) {
  return oar_cuda_wait_for_nccl(gpu, result == OAR_NCCL_SUCCESS ? OAR_NCCL_IN_PROGRESS : result);
}

oar_error *oar_cuda_wait_for_stream(oar_cuda_gpu *gpu, CUstream stream) {
  if (!is_connected(gpu)) return OAR_CUDA(gpu, cuStreamSynchronize, stream);
  polling wait = {0};
  while (true) {
    CUresult result = gpu->cuda->cuStreamQuery(stream);
    if (result != CUDA_ERROR_NOT_READY) return oar_cuda_error(gpu->cuda, result, "cuStreamQuery");
    OAR_TRY(keep_waiting(gpu, &wait));
  }
}

oar_error *oar_cuda_wait_for_event(oar_cuda_gpu *gpu, CUevent event) {
  if (!is_connected(gpu)) return OAR_CUDA(gpu, cuEventSynchronize, event);
  polling wait = {0};
  while (true) {
    CUresult result = gpu->cuda->cuEventQuery(event);
    if (result != CUDA_ERROR_NOT_READY) return oar_cuda_error(gpu->cuda, result, "cuEventQuery");
    OAR_TRY(keep_waiting(gpu, &wait));
  }
}

void oar_cuda_start_deadline(const oar_cuda_gpu *gpu) {
  if (is_connected(gpu)) oar_watchdog_arm(gpu->peers->watchdog);
}

oar_error *oar_cuda_end_deadline(const oar_cuda_gpu *gpu, oar_error *error) {
  if (!is_connected(gpu)) return error;
  bool was_in_time = oar_watchdog_disarm(gpu->peers->watchdog);
  if (was_in_time) return error;
  oar_error_free(error);
  return timeout_error(gpu->peers->communicator);
}

// ---- Aborting -----------------------------------------------------------------------------------

// Runs on the watchdog's thread. An aborted collective simply returns, and the rest of its step
// runs on. So the flag is set first, which makes that step's vote fail on every replica.
static void abort_collectives(void *context) {
  const oar_cuda_gpu *gpu = context;
  CUcontext previous = oar_cuda_enter(gpu);
  __atomic_store_n(gpu->vote.abandoned, true, __ATOMIC_SEQ_CST);
  gpu->peers->nccl->ncclCommAbort(gpu->peers->comm);
  gpu->cuda->cuStreamSynchronize(gpu->side_stream);
  gpu->cuda->cuStreamSynchronize(gpu->stream);
  oar_cuda_leave(gpu, previous);
}

oar_error *oar_cuda_abort_on_error(oar_cuda_gpu *gpu, oar_error *error) {
  if (!error || !is_connected(gpu)) return error;
  oar_cuda_peers *peers = gpu->peers;
  if (peers->communicator->abandon) peers->communicator->abandon(peers->communicator);
  peers->has_aborted = true;
  oar_watchdog_fire(peers->watchdog);
  // NCCL's abort waits until the graphs that have captured the communicator are destroyed.
  while (gpu->graphs) oar_cuda_destroy_graph(gpu, gpu->graphs);
  oar_watchdog_await(peers->watchdog);
  return error;
}

bool oar_cuda_is_stuck(const oar_cuda_gpu *gpu) {
  return gpu->peers && gpu->peers->has_aborted && oar_watchdog_is_rescuing(gpu->peers->watchdog);
}

// ---- Joining and leaving ------------------------------------------------------------------------

oar_error *oar_nccl_id_create(void *id) {
  const oar_nccl *nccl;
  OAR_TRY(oar_cuda_load_nccl(&nccl));
  return nccl_error(nccl, nccl->ncclGetUniqueId(id));
}

// Gives every rank the same NCCL id: the user's, or else one that rank 0 makes.
static oar_error *share_nccl_id(oar_communicator *communicator, oar_nccl_id *id) {
  if (communicator->nccl_id) {
    memcpy(id, communicator->nccl_id, sizeof *id);
    return NULL;
  }
  // The other ranks contribute zeros, so the all-reduce acts as a broadcast.
  *id = (oar_nccl_id){0};
  if (communicator->rank == 0) OAR_TRY(oar_nccl_id_create(id));
  return communicator->all_reduce(communicator, id, sizeof *id, OAR_UINT8);
}

static oar_error *set_up_vote(oar_cuda_gpu *gpu, int voters) {
  void *flag;
  OAR_TRY(oar_cuda_allocate_pinned(gpu, sizeof *gpu->vote.abandoned, &flag));
  gpu->vote = (oar_vote){.voters = (uint64_t)voters, .abandoned = flag};
  *gpu->vote.abandoned = false;
  return NULL;
}

oar_error *oar_cuda_join_peers(oar_cuda_gpu *gpu, oar_communicator *communicator) {
  if (!communicator) return NULL;
  oar_cuda_peers *peers = calloc(1, sizeof *peers);
  if (!peers) return oar_out_of_memory();
  gpu->peers = peers;
  peers->communicator = communicator;
  OAR_TRY(oar_cuda_load_nccl(&peers->nccl));
  OAR_TRY(
      oar_cuda_allocate(gpu, OAR_CUDA_HOST_SUM_WORDS * sizeof(uint64_t), &peers->host_sum_buffer));
  OAR_TRY(set_up_vote(gpu, communicator->size));
  OAR_TRY(oar_watchdog_create(communicator->timeout, abort_collectives, gpu, &peers->watchdog));

  oar_nccl_id id;
  OAR_TRY(share_nccl_id(communicator, &id));
  oar_nccl_config config = OAR_NCCL_NON_BLOCKING;
  int result = peers->nccl->ncclCommInitRankConfig(&peers->comm, communicator->size, id,
                                                   communicator->rank, &config);
  oar_error *error = wait_for_nccl_setup(gpu, result);
  error = oar_error_prefix(error, "joining %d replicas", communicator->size);
  return oar_cuda_abort_on_error(gpu, error);
}

void oar_cuda_leave_peers(oar_cuda_gpu *gpu) {
  oar_cuda_peers *peers = gpu->peers;
  if (!peers) return;
  if (is_connected(gpu)) {
    oar_error *error = wait_for_nccl_setup(gpu, peers->nccl->ncclCommFinalize(peers->comm));
    oar_error_free(oar_cuda_abort_on_error(gpu, error));
  }
  if (oar_cuda_is_stuck(gpu)) return;
  // An abort has already destroyed the communicator.
  if (is_connected(gpu)) peers->nccl->ncclCommDestroy(peers->comm);
  oar_watchdog_free(peers->watchdog);
  if (peers->host_sum_buffer) gpu->cuda->cuMemFree(peers->host_sum_buffer);
  if (gpu->vote.abandoned) gpu->cuda->cuMemFreeHost((void *)gpu->vote.abandoned);
  oar_arena_free(&peers->arena);
  free(peers);
  gpu->peers = NULL;
}
