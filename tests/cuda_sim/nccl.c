// The stand-in for NCCL. Ranks, be they threads or processes, meet in a shared file that the id
// names. An all-reduce posts its terms there, and holds up its stream until every rank has.
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/table.h"
#include "tests/cuda_sim/driver.h"

#define DECLARE(result, name, parameters) result name parameters;
OAR_NCCL_CALLS(DECLARE)

#define HANDLE "NCCL communicator"
#define REFUSE(...) (sim_refuse(CUDA_ERROR_INVALID_VALUE, __VA_ARGS__), INVALID_USAGE)
#define COMM_CALL(comm) \
  SIM_LOCK(SIM_INIT);   \
  if (entered || sim_check(comm, HANDLE, NULL)) return INVALID_USAGE

enum { SYSTEM_ERROR = 2, INVALID_USAGE = 5, REMOTE_ERROR = 6 };
enum { LONGEST_MESSAGE = 1 << 26 };  // In bytes. The file is sparse.

typedef struct {
  size_t bytes;
  int type;
  max_align_t terms[LONGEST_MESSAGE / sizeof(max_align_t)];
} post;

// A rank can be one all-reduce ahead of another, so it writes to two posts in turn.
typedef struct {
  atomic_bool has_joined, has_died;
  atomic_long posted;
  post posts[2];
} seat;

typedef struct {
  oar_nccl_comm comm;
  char *data;
  size_t bytes;
  int type;
} all_reduce;

struct ncclComm {
  sim_object object;
  oar_nccl_id id;
  int rank, size;
  seat *seats;
  bool is_ready, is_stalled, is_waiting, is_finalized;
  long completed;
  all_reduce pending;  // The call that is in progress.
  CUstream pending_stream;
  oar_arena arena;
  oar_table warm;
  OAR_LIST(CUgraph) captures;
};

const char *ncclGetErrorString(int result) {
  if (result == REMOTE_ERROR) return "remote process exited or there was a network error";
  return result == SYSTEM_ERROR ? "unhandled system error" : "invalid usage";
}

const char *ncclGetLastError(oar_nccl_comm comm) {
  (void)comm;
  return "";
}

// ---- All-reduces --------------------------------------------------------------------------------

static size_t size_of(int type) {
  if (type == OAR_NCCL_INT32 || type == OAR_NCCL_FLOAT32) return 4;
  if (type == OAR_NCCL_INT64 || type == OAR_NCCL_FLOAT64) return 8;
  return type == OAR_NCCL_UINT8;
}

#define ADD(T)                                                                            \
  for (size_t i = 0; i < p->bytes / sizeof(T); i++) ((T *)sums)[i] += ((T *)p->terms)[i]; \
  break

static void add(void *sums, const post *p) {
  switch (p->type) {
    case OAR_NCCL_FLOAT32: ADD(float);
    case OAR_NCCL_FLOAT64: ADD(double);
    case OAR_NCCL_INT32: ADD(uint32_t);
    case OAR_NCCL_INT64: ADD(uint64_t);
    default: ADD(uint8_t);
  }
}

static void post_terms(sim_device *device, const all_reduce *call) {
  static sim_injection death = {"OARLOCK_SIM_KILL_RANK"}, stall = {"OARLOCK_SIM_STALL_RANK"};
  oar_nccl_comm comm = call->comm;
  seat *own = &comm->seats[comm->rank];
  if (sim_should_fail(&death, device)) own->has_died = true;
  comm->is_stalled = sim_should_fail(&stall, device) || own->has_died;
  if (comm->is_stalled) return;
  post *p = &own->posts[comm->completed % 2];
  p->bytes = call->bytes;
  p->type = call->type;
  memcpy(p->terms, call->data, call->bytes);
  own->posted++;
}

static void run_all_reduce(sim_device *device, void *payload) {
  const all_reduce *call = payload;
  oar_nccl_comm comm = call->comm;
  if (!comm->object.alive) return;  // It was aborted, and leaves the terms as they are.
  if (!sim_memory_open(device, call->data, call->bytes, "an all-reduce")) return;
  if (!comm->is_stalled && comm->seats[comm->rank].posted == comm->completed)
    post_terms(device, call);
  comm->is_waiting = false;
  for (int rank = 0; rank < comm->size; rank++)
    comm->is_waiting |= comm->seats[rank].posted <= comm->completed;
  if (comm->is_waiting) {
    sim_hold_up();
    return;
  }
  for (int rank = 0; rank < comm->size; rank++) {
    const post *p = &comm->seats[rank].posts[comm->completed % 2];
    if (p->bytes != call->bytes || p->type != call->type) {
      sim_fault(device, CUDA_ERROR_LAUNCH_FAILED, "rank %d is in another all-reduce", rank);
    } else if (rank) {
      add(call->data, p);
    } else {
      memcpy(call->data, p->terms, p->bytes);
    }
  }
  comm->completed++;
}

static int check_capture(const all_reduce *call, CUgraph capture) {
  oar_nccl_comm comm = call->comm;
  const size_t kind[] = {call->bytes, (size_t)call->type};
  bool warm = oar_table_find(&comm->warm, kind, sizeof kind);
  if (capture && !warm) {
    sim_capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                       "run this all-reduce once before capturing it");
    return INVALID_USAGE;
  }
  if (capture) (void)OAR_PUSH(&comm->arena, comm->captures, capture);
  if (warm) return OAR_NCCL_SUCCESS;
  oar_table_insert(&comm->arena, &comm->warm, oar_arena_copy(&comm->arena, kind, 1, sizeof kind),
                   sizeof kind, comm);
  return OAR_NCCL_SUCCESS;
}

// The work reaches the stream only when the state is polled, as if another thread put it there.
int ncclAllReduce(const void *terms, void *sums, size_t count, int type, int operation,
                  oar_nccl_comm comm, CUstream stream) {
  COMM_CALL(comm);
  all_reduce call = {comm, sums, count * size_of(type), type};
  if (!comm->is_ready || comm->pending_stream) return REFUSE("an earlier call is in progress");
  if (terms != sums || operation != OAR_NCCL_SUM || !call.bytes || call.bytes > LONGEST_MESSAGE) {
    return REFUSE("only sums in place, of 1 to %d bytes, are simulated", LONGEST_MESSAGE);
  }
  if (sim_check(comm, HANDLE, sim_current()) || sim_stream_check(stream)) return INVALID_USAGE;
  if (check_capture(&call, stream->capture)) return INVALID_USAGE;
  comm->pending = call;
  comm->pending_stream = stream;
  return OAR_NCCL_IN_PROGRESS;
}

// ---- Communicators ------------------------------------------------------------------------------

// Only a name: an id that no rank uses leaves no file.
int ncclGetUniqueId(oar_nccl_id *id) {
  *id = (oar_nccl_id){P_tmpdir "/oarlock-nccl-XXXXXX"};
  int file = mkostemp(id->bytes, O_CLOEXEC);
  return file < 0 || close(file) || unlink(id->bytes) ? SYSTEM_ERROR : OAR_NCCL_SUCCESS;
}

static void release(sim_object *object) {
  oar_nccl_comm comm = (oar_nccl_comm)object;
  if (!comm->is_ready) unlink(comm->id.bytes);
  munmap(comm->seats, (size_t)comm->size * sizeof(seat));
  oar_arena_free(&comm->arena);
}

int ncclCommInitRankConfig(oar_nccl_comm *comm, int size, oar_nccl_id id, int rank,
                           oar_nccl_config *config) {
  static const char prefix[] = P_tmpdir "/oarlock-nccl-";
  SIM_LOCK(SIM_NO_CAPTURE);
  if (entered) return INVALID_USAGE;
  if (!config || config->blocking) return REFUSE("only a non-blocking communicator can be aborted");
  if (rank < 0 || rank >= size) return REFUSE("there is no rank %d of %d", rank, size);
  if (strncmp(id.bytes, prefix, strlen(prefix)) != 0 || id.bytes[sizeof id.bytes - 1])
    return REFUSE("that is no id");
  size_t bytes = (size_t)size * sizeof(seat);
  int file = open(id.bytes, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return SYSTEM_ERROR;
  seat *seats = MAP_FAILED;
  if (!ftruncate(file, (off_t)bytes))
    seats = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (seats == MAP_FAILED) return SYSTEM_ERROR;
  madvise(seats, bytes, MADV_RANDOM);
  *comm = sim_create(HANDLE, sizeof **comm);
  **comm = (struct ncclComm){(*comm)->object, id, rank, size, seats};
  (*comm)->object.release = release;
  seats[rank].has_joined = true;
  return OAR_NCCL_IN_PROGRESS;
}

static int find_state(oar_nccl_comm comm, int *state, bool *is_idle) {
  COMM_CALL(comm);
  if (comm->pending_stream) {
    *(all_reduce *)sim_stream_add(comm->pending_stream, run_all_reduce, sizeof(all_reduce)) =
        comm->pending;
    comm->pending_stream = NULL;
  }
  *state = OAR_NCCL_SUCCESS;
  for (int rank = 0; rank < comm->size; rank++) {
    if (!comm->seats[rank].has_joined) *state = OAR_NCCL_IN_PROGRESS;
    if (comm->seats[rank].has_died) *state = rank == comm->rank ? SYSTEM_ERROR : REMOTE_ERROR;
  }
  if (!*state && !comm->is_ready) unlink(comm->id.bytes);
  comm->is_ready |= !*state;
  *is_idle = comm->is_waiting || !comm->is_ready;
  return OAR_NCCL_SUCCESS;
}

// There may be more ranks than CPUs, so one that waits makes way.
int ncclCommGetAsyncError(oar_nccl_comm comm, int *state) {
  bool is_idle = false;
  int result = find_state(comm, state, &is_idle);
  if (is_idle) usleep(200);
  return result;
}

int ncclCommFinalize(oar_nccl_comm comm) {
  COMM_CALL(comm);
  comm->is_finalized = true;
  return OAR_NCCL_IN_PROGRESS;
}

static int end(oar_nccl_comm comm) {
  OAR_EACH (capture, comm->captures) {
    if (comm->object.device->fault || !sim_graph_exists(*capture)) continue;
    return REFUSE("this would hang: a graph that captured the communicator is still there");
  }
  sim_destroy(&comm->object);
  return OAR_NCCL_SUCCESS;
}

int ncclCommDestroy(oar_nccl_comm comm) {
  COMM_CALL(comm);
  return comm->is_finalized ? end(comm) : REFUSE("this may block: finalize first");
}

int ncclCommAbort(oar_nccl_comm comm) {
  COMM_CALL(comm);
  return end(comm);
}
