// The communicator is non-blocking, because only then can it be aborted safely. So nothing here
// blocks: it polls, and watches NCCL's state, the communicator and the clock. The abort itself does
// block, and so runs on a watchdog's thread.
#include "executor/gpu/cuda/peers.h"

#include <stdlib.h>
#include <string.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/hash_table.h"
#include "base/watchdog.h"

enum { NOTE_WORDS = 1024 };

struct oar_peers {
  const oar_nccl *nccl;
  oar_communicator *communicator;
  oar_nccl_comm comm;
  oar_watchdog *watchdog;
  bool has_aborted;
  CUdeviceptr note;  // For sums of host memory.
  oar_arena arena;
  oar_hash_table rehearsed;
};

static oar_error *nccl_error(const oar_nccl *nccl, int result) {
  if (result == OAR_NCCL_SUCCESS || result == OAR_NCCL_IN_PROGRESS) return NULL;
  const char *detail = nccl->ncclGetLastError(NULL);
  return oar_errorf(OAR_ERROR_DEVICE, "NCCL: %s%s%s", nccl->ncclGetErrorString(result),
                    *detail ? ": " : "", detail);
}

oar_error *oar_nccl_id_create(void *id) {
  const oar_nccl *nccl;
  OAR_TRY(oar_cuda_load_nccl(&nccl));
  return nccl_error(nccl, nccl->ncclGetUniqueId(id));
}

// ---- Waiting ------------------------------------------------------------------------------------

typedef struct {
  unsigned long turn;
  double deadline;
  int state;  // NCCL's.
} watch;

static oar_error *timed_out(const oar_communicator *communicator) {
  return oar_errorf(OAR_ERROR_DEVICE, "a replica has not answered within %s s",
                    oar_number(communicator->timeout).text);
}

static oar_error *sent_garbage(void) {
  return oar_errorf(OAR_ERROR_DEVICE, "a replica has given up in the middle of an exchange");
}

// One turn of a wait.
static oar_error *look(const oar_gpu *gpu, watch *w) {
  const oar_peers *peers = gpu->peers;
  oar_communicator *communicator = peers->communicator;
  OAR_TRY(nccl_error(peers->nccl, peers->nccl->ncclCommGetAsyncError(peers->comm, &w->state)));
  OAR_TRY(oar_error_prefix(nccl_error(peers->nccl, w->state), "a replica has failed or died"));
  if (communicator->check) OAR_TRY(communicator->check(communicator));
  OAR_TRY(oar_gpu_require_communicator(gpu));
  if (!w->turn) w->deadline = oar_seconds() + communicator->timeout;
  oar_backoff(w->turn++);
  return oar_seconds() < w->deadline ? NULL : timed_out(communicator);
}

// Waits until the NCCL call that gave `result` has done its part on the host.
static oar_error *complete(const oar_gpu *gpu, int result) {
  OAR_TRY(nccl_error(gpu->peers->nccl, result));
  for (watch w = {.state = result}; w.state == OAR_NCCL_IN_PROGRESS;) OAR_TRY(look(gpu, &w));
  return NULL;
}

static bool may_stall(const oar_gpu *gpu) {
  return gpu->peers && gpu->peers->comm && !gpu->peers->has_aborted;
}

oar_error *oar_gpu_wait(oar_gpu *gpu, CUstream stream) {
  if (!may_stall(gpu)) return OAR_CUDA(gpu, cuStreamSynchronize, stream);
  CUresult result;
  for (watch w = {0}; (result = gpu->cuda->cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY;) {
    OAR_TRY(look(gpu, &w));
  }
  return oar_cuda_error(gpu->cuda, result, "cuStreamQuery");
}

oar_error *oar_gpu_wait_for_event(oar_gpu *gpu, CUevent event) {
  if (!may_stall(gpu)) return OAR_CUDA(gpu, cuEventSynchronize, event);
  CUresult result;
  for (watch w = {0}; (result = gpu->cuda->cuEventQuery(event)) == CUDA_ERROR_NOT_READY;) {
    OAR_TRY(look(gpu, &w));
  }
  return oar_cuda_error(gpu->cuda, result, "cuEventQuery");
}

void oar_gpu_set_deadline(const oar_gpu *gpu) {
  if (may_stall(gpu)) oar_watchdog_arm(gpu->peers->watchdog);
}

oar_error *oar_gpu_lift_deadline(const oar_gpu *gpu, oar_error *error) {
  if (!may_stall(gpu) || oar_watchdog_disarm(gpu->peers->watchdog)) return error;
  oar_error_free(error);
  return timed_out(gpu->peers->communicator);
}

oar_error *oar_gpu_meet(oar_gpu *gpu) {
  oar_communicator *communicator = gpu->peers ? gpu->peers->communicator : NULL;
  return communicator && !communicator->spans_processes
             ? communicator->all_reduce(communicator, NULL, 0, OAR_UINT8)
             : NULL;
}

// ---- Sums ---------------------------------------------------------------------------------------

oar_error *oar_gpu_all_reduce(oar_gpu *gpu, CUdeviceptr data, size_t bytes, oar_dtype dtype) {
  static const int types[] = {[OAR_FLOAT32] = OAR_NCCL_FLOAT32,
                              [OAR_FLOAT64] = OAR_NCCL_FLOAT64,
                              [OAR_INT32] = OAR_NCCL_INT32,
                              [OAR_INT64] = OAR_NCCL_INT64,
                              [OAR_UINT8] = OAR_NCCL_UINT8};
  const oar_peers *peers = gpu->peers;
  void *place = oar_pointer_of(data);
  return complete(
      gpu, peers->nccl->ncclAllReduce(place, place, bytes / oar_dtype_size(dtype), types[dtype],
                                      OAR_NCCL_SUM, peers->comm, gpu->side_stream));
}

static oar_error *all_reduce_now(oar_gpu *gpu, CUdeviceptr data, size_t bytes, oar_dtype dtype) {
  OAR_TRY(oar_gpu_meet(gpu));
  OAR_TRY(oar_gpu_all_reduce(gpu, data, bytes, dtype));
  return oar_gpu_wait(gpu, gpu->side_stream);
}

oar_error *oar_gpu_rehearse(oar_gpu *gpu, CUdeviceptr data, size_t bytes, oar_dtype dtype) {
  oar_peers *peers = gpu->peers;
  const size_t kind[] = {bytes, dtype};
  if (oar_hash_table_find(&peers->rehearsed, kind, sizeof kind)) return NULL;
  const void *key = oar_arena_copy(&peers->arena, kind, 1, sizeof kind);
  if (!key || !oar_hash_table_insert(&peers->arena, &peers->rehearsed, key, sizeof kind, key)) {
    return oar_out_of_memory();
  }
  return all_reduce_now(gpu, data, bytes, dtype);
}

// A polynomial in a round's token, of words that so many ranks have added up. It is linear, so the
// checksum of the sums is the sum of the ranks' checksums.
static uint64_t checksum(const uint64_t *words, size_t count, uint64_t token, uint64_t ranks) {
  uint64_t sum = ranks * token;
  for (size_t i = 0; i < count; i++) sum = (sum + words[i]) * token;
  return sum;
}

// Sums of integers are exact, so a checksum that travels with them does the work of a vote.
static oar_error *sum_note(oar_gpu *gpu, int64_t *data, size_t count) {
  uint64_t words[NOTE_WORDS], token = oar_vote_token(gpu->vote.round++);
  size_t bytes = (count + 1) * sizeof *words;
  memcpy(words, data, count * sizeof *words);
  words[count] = checksum(words, count, token, 1);
  OAR_TRY(oar_gpu_write(gpu, gpu->peers->note, words, bytes));
  OAR_TRY(all_reduce_now(gpu, gpu->peers->note, bytes, OAR_INT64));
  OAR_TRY(oar_gpu_read(gpu, gpu->peers->note, words, bytes));
  if (words[count] != checksum(words, count, token, gpu->vote.voters)) return sent_garbage();
  memcpy(data, words, count * sizeof *words);
  return NULL;
}

oar_error *oar_gpu_sum(oar_gpu *gpu, int64_t *data, size_t count) {
  oar_communicator *communicator = gpu->peers->communicator;
  OAR_TRY(oar_gpu_require_communicator(gpu));
  if (communicator->all_reduce)
    return communicator->all_reduce(communicator, data, (int64_t)count, OAR_INT64);
  const size_t most = NOTE_WORDS - 1;
  for (size_t done = 0; done < count; done += most) {
    OAR_TRY(sum_note(gpu, data + done, count - done < most ? count - done : most));
  }
  return NULL;
}

// ---- Joining and leaving ------------------------------------------------------------------------

static oar_error *find_id(oar_communicator *communicator, oar_nccl_id *id) {
  if (communicator->nccl_id) {
    memcpy(id, communicator->nccl_id, sizeof *id);
    return NULL;
  }
  if (communicator->rank == 0) OAR_TRY(oar_nccl_id_create(id));
  return communicator->all_reduce(communicator, id, sizeof *id, OAR_UINT8);
}

// On the watchdog's thread. An aborted collective just returns, and the rest of its step runs on,
// so the flag comes first: it fails that step's vote on every replica.
static void abort_collectives(void *context) {
  const oar_gpu *gpu = context;
  CUcontext previous = oar_gpu_enter(gpu);
  __atomic_store_n(gpu->vote.abandoned, true, __ATOMIC_SEQ_CST);
  gpu->peers->nccl->ncclCommAbort(gpu->peers->comm);
  gpu->cuda->cuStreamSynchronize(gpu->side_stream);
  gpu->cuda->cuStreamSynchronize(gpu->stream);
  oar_gpu_leave(gpu, previous);
}

oar_error *oar_gpu_join(oar_gpu *gpu, oar_communicator *communicator) {
  if (!communicator) return NULL;
  oar_peers *peers = gpu->peers = calloc(1, sizeof *peers);
  if (!peers) return oar_out_of_memory();
  peers->communicator = communicator;
  OAR_TRY(oar_cuda_load_nccl(&peers->nccl));
  OAR_TRY(oar_gpu_allocate(gpu, sizeof(uint64_t[NOTE_WORDS]), &peers->note));
  void *flag;
  OAR_TRY(oar_gpu_pin(gpu, sizeof *gpu->vote.abandoned, &flag));
  gpu->vote = (oar_vote){.voters = (uint64_t)communicator->size, .abandoned = flag};
  *gpu->vote.abandoned = false;
  OAR_TRY(oar_watchdog_create(communicator->timeout, abort_collectives, gpu, &peers->watchdog));
  oar_nccl_id id = {0};
  OAR_TRY(find_id(communicator, &id));
  oar_nccl_config config = OAR_NCCL_NON_BLOCKING;
  int result = peers->nccl->ncclCommInitRankConfig(&peers->comm, communicator->size, id,
                                                   communicator->rank, &config);
  // Even a call that succeeds may have left its work to another thread.
  oar_error *error = complete(gpu, result ? result : OAR_NCCL_IN_PROGRESS);
  return oar_gpu_abandon(gpu, oar_error_prefix(error, "joining %d replicas", communicator->size));
}

oar_error *oar_gpu_require_communicator(const oar_gpu *gpu) {
  if (!gpu->peers) return NULL;
  if (gpu->peers->has_aborted) {
    return oar_errorf(OAR_ERROR_DEVICE, "the replicas have stopped, after an earlier error");
  }
  return __atomic_load_n(gpu->vote.abandoned, __ATOMIC_SEQ_CST) ? sent_garbage() : NULL;
}

oar_error *oar_gpu_abandon(oar_gpu *gpu, oar_error *error) {
  if (!error || !may_stall(gpu)) return error;
  oar_peers *peers = gpu->peers;
  if (peers->communicator->abandon) peers->communicator->abandon(peers->communicator);
  peers->has_aborted = true;
  oar_watchdog_fire(peers->watchdog);
  // The abort waits for the graphs that have captured the communicator.
  while (gpu->graphs) oar_gpu_forget(gpu, gpu->graphs);
  oar_watchdog_await(peers->watchdog);
  return error;
}

bool oar_gpu_is_stuck(const oar_gpu *gpu) {
  return gpu->peers && gpu->peers->has_aborted && oar_watchdog_is_rescuing(gpu->peers->watchdog);
}

void oar_gpu_part(oar_gpu *gpu) {
  oar_peers *peers = gpu->peers;
  if (may_stall(gpu)) {
    int result = peers->nccl->ncclCommFinalize(peers->comm);
    oar_error_free(oar_gpu_abandon(gpu, complete(gpu, result ? result : OAR_NCCL_IN_PROGRESS)));
  }
  if (!peers || oar_gpu_is_stuck(gpu)) return;
  if (may_stall(gpu)) peers->nccl->ncclCommDestroy(peers->comm);
  oar_watchdog_free(peers->watchdog);
  if (peers->note) gpu->cuda->cuMemFree(peers->note);
  if (gpu->vote.abandoned) gpu->cuda->cuMemFreeHost((void *)gpu->vote.abandoned);
  oar_arena_free(&peers->arena);
  free(peers);
  gpu->peers = NULL;
}
