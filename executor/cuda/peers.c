// The communicator is non-blocking, because only then can it be aborted safely. So nothing here
// blocks: it polls, and watches NCCL's state, the team and the clock.
#include "executor/cuda/peers.h"

#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "executor/clock.h"

enum { NOTE_BYTES = 1 << 16 };

struct oar_peers {
  const oar_nccl *nccl;
  oar_team *team;
  oar_nccl_comm comm;  // NULL once it has been aborted.
  CUdeviceptr note;    // For sums of host memory.
  oar_arena arena;
  oar_table rehearsed;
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

// One turn of a wait.
static oar_error *look(const oar_peers *peers, watch *w) {
  oar_team *team = peers->team;
  OAR_TRY(nccl_error(peers->nccl, peers->nccl->ncclCommGetAsyncError(peers->comm, &w->state)));
  OAR_TRY(oar_error_within(nccl_error(peers->nccl, w->state), "a replica has failed or died"));
  if (team->check) OAR_TRY(team->check(team));
  if (!w->turn) w->deadline = oar_seconds() + team->timeout;
  oar_pause(w->turn++);
  if (oar_seconds() < w->deadline) return NULL;
  return oar_errorf(OAR_ERROR_DEVICE, "a replica has not answered within %s s",
                    oar_number(team->timeout).text);
}

// Waits until the NCCL call that gave `result` has done its part on the host.
static oar_error *complete(const oar_peers *peers, int result) {
  OAR_TRY(nccl_error(peers->nccl, result));
  for (watch w = {.state = result}; w.state == OAR_NCCL_IN_PROGRESS;) OAR_TRY(look(peers, &w));
  return NULL;
}

static bool may_stall(const oar_gpu *gpu) { return gpu->peers && gpu->peers->comm; }

oar_error *oar_gpu_wait(oar_gpu *gpu, CUstream stream) {
  if (!may_stall(gpu)) return OAR_CUDA(gpu, cuStreamSynchronize, stream);
  CUresult result;
  for (watch w = {0}; (result = gpu->cuda->cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY;) {
    OAR_TRY(look(gpu->peers, &w));
  }
  return oar_cuda_error(gpu->cuda, result, "cuStreamQuery");
}

oar_error *oar_gpu_wait_for_event(oar_gpu *gpu, CUevent event) {
  if (!may_stall(gpu)) return OAR_CUDA(gpu, cuEventSynchronize, event);
  CUresult result;
  for (watch w = {0}; (result = gpu->cuda->cuEventQuery(event)) == CUDA_ERROR_NOT_READY;) {
    OAR_TRY(look(gpu->peers, &w));
  }
  return oar_cuda_error(gpu->cuda, result, "cuEventQuery");
}

oar_error *oar_gpu_meet(oar_gpu *gpu) {
  oar_team *team = gpu->peers ? gpu->peers->team : NULL;
  return team && !team->spans_processes ? team->sum(team, NULL, 0, OAR_UINT8) : NULL;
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
      peers, peers->nccl->ncclAllReduce(place, place, bytes / oar_dtype_size(dtype), types[dtype],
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
  if (oar_table_find(&peers->rehearsed, kind, sizeof kind)) return NULL;
  const void *key = oar_arena_copy(&peers->arena, kind, 1, sizeof kind);
  if (!key || !oar_table_insert(&peers->arena, &peers->rehearsed, key, sizeof kind, key)) {
    return oar_out_of_memory();
  }
  return all_reduce_now(gpu, data, bytes, dtype);
}

oar_error *oar_gpu_sum(oar_gpu *gpu, void *data, int64_t count, oar_dtype dtype) {
  const oar_peers *peers = gpu->peers;
  OAR_TRY(oar_gpu_require_team(gpu));
  if (peers->team->sum) return peers->team->sum(peers->team, data, count, dtype);
  size_t bytes = (size_t)count * oar_dtype_size(dtype);
  for (size_t done = 0; done < bytes; done += NOTE_BYTES) {
    size_t piece = bytes - done < NOTE_BYTES ? bytes - done : NOTE_BYTES;
    OAR_TRY(oar_gpu_write(gpu, peers->note, (char *)data + done, piece));
    OAR_TRY(all_reduce_now(gpu, peers->note, piece, dtype));
    OAR_TRY(oar_gpu_read(gpu, peers->note, (char *)data + done, piece));
  }
  return NULL;
}

// ---- Joining and leaving ------------------------------------------------------------------------

static oar_error *find_id(oar_team *team, oar_nccl_id *id) {
  if (team->nccl_id) {
    memcpy(id, team->nccl_id, sizeof *id);
    return NULL;
  }
  if (team->rank == 0) OAR_TRY(oar_nccl_id_create(id));
  return team->sum(team, id, sizeof *id, OAR_UINT8);
}

oar_error *oar_gpu_join(oar_gpu *gpu, oar_team *team) {
  if (!team) return NULL;
  oar_peers *peers = gpu->peers = calloc(1, sizeof *peers);
  if (!peers) return oar_out_of_memory();
  peers->team = team;
  OAR_TRY(oar_cuda_load_nccl(&peers->nccl));
  OAR_TRY(oar_gpu_allocate(gpu, NOTE_BYTES, &peers->note));
  OAR_TRY(oar_gpu_pin(gpu, sizeof *gpu->abandoned, (void **)&gpu->abandoned));
  *gpu->abandoned = false;
  oar_nccl_id id = {0};
  OAR_TRY(find_id(team, &id));
  oar_nccl_config config = OAR_NCCL_NON_BLOCKING;
  int result =
      peers->nccl->ncclCommInitRankConfig(&peers->comm, team->size, id, team->rank, &config);
  // Even a call that succeeds may have left its work to another thread.
  oar_error *error = complete(peers, result ? result : OAR_NCCL_IN_PROGRESS);
  return oar_gpu_abandon(gpu, oar_error_within(error, "joining %d replicas", team->size));
}

oar_error *oar_gpu_require_team(const oar_gpu *gpu) {
  if (!gpu->peers || gpu->peers->comm) return NULL;
  return oar_errorf(OAR_ERROR_DEVICE, "the replicas have stopped, after an earlier error");
}

oar_error *oar_gpu_abandon(oar_gpu *gpu, oar_error *error) {
  if (!error || !may_stall(gpu)) return error;
  // An aborted collective just returns, and the rest of its step runs on. This fails that step.
  __atomic_store_n(gpu->abandoned, true, __ATOMIC_SEQ_CST);
  // NCCL would wait for the graphs that have captured it.
  while (gpu->graphs) oar_gpu_forget(gpu, gpu->graphs);
  gpu->peers->nccl->ncclCommAbort(gpu->peers->comm);
  gpu->peers->comm = NULL;
  gpu->cuda->cuStreamSynchronize(gpu->side_stream);
  gpu->cuda->cuStreamSynchronize(gpu->stream);
  return error;
}

void oar_gpu_part(oar_gpu *gpu) {
  oar_peers *peers = gpu->peers;
  if (!peers) return;
  if (peers->comm) {
    int result = peers->nccl->ncclCommFinalize(peers->comm);
    oar_error_free(oar_gpu_abandon(gpu, complete(peers, result ? result : OAR_NCCL_IN_PROGRESS)));
  }
  if (peers->comm) peers->nccl->ncclCommDestroy(peers->comm);
  if (peers->note) gpu->cuda->cuMemFree(peers->note);
  if (gpu->abandoned) gpu->cuda->cuMemFreeHost(gpu->abandoned);
  oar_arena_free(&peers->arena);
  free(peers);
  gpu->peers = NULL;
}
