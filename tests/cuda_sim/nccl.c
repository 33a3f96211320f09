// The stand-in for NCCL. Ranks, which may be threads or processes, share a file that the NCCL id
// names. An all-reduce writes its rank's terms there, and stalls its stream until every rank has.
//
// A rank that has aborted stops waiting, but does not stop sending. The real NCCL's kernels then
// pass on whatever their buffers hold, marked as valid, and overwrite what a slow peer has yet to
// read. The stand-in imitates that with stale terms.
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash_table.h"
#include "tests/cuda_sim/driver.h"

#define DECLARE(result, name, parameters) result name parameters;
OAR_NCCL_CALLS(DECLARE)

#define HANDLE "NCCL communicator"
#define REFUSE(...) (sim_refuse(CUDA_ERROR_INVALID_VALUE, __VA_ARGS__), INVALID_USAGE)
#define COMM_CALL(comm) \
  SIM_LOCK(SIM_INIT);   \
  if (entered || sim_check(comm, HANDLE, NULL)) return INVALID_USAGE

enum { SYSTEM_ERROR = 2, INVALID_USAGE = 5, REMOTE_ERROR = 6 };
enum { MAX_MESSAGE_BYTES = 1 << 26 };  // The file is sparse, so this costs nothing.
enum { RING_SIZE = 8 };                // The number of messages in a rank's ring buffer.

// One rank's terms for one all-reduce.
typedef struct {
  size_t bytes;
  int type;
  max_align_t terms[MAX_MESSAGE_BYTES / sizeof(max_align_t)];
} message;

// One rank's part of the shared file.
typedef struct {
  atomic_bool has_joined, has_died, has_aborted, has_left;
  atomic_bool is_delayed;  // Whether the rank is held until the others have aborted and left.
  atomic_long posted;      // The number of messages that the rank has sent.
  message ring[RING_SIZE];
} rank_state;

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
  rank_state *ranks;
  bool is_ready, is_stalled, is_late, is_waiting, is_finalized;
  long completed;      // The number of all-reduces that this rank has finished.
  all_reduce pending;  // The call that is in progress.
  CUstream pending_stream;
  oar_arena arena;
  oar_hash_table warm;         // The size and type of each all-reduce that has run.
  OAR_LIST(CUgraph) captures;  // The graphs that have captured this communicator.
};

int ncclGetVersion(int *version) {
  *version = 22809;
  return OAR_NCCL_SUCCESS;
}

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
  return type == OAR_NCCL_UINT8 ? 1 : 0;
}

#define ADD(T)                                                                                    \
  for (size_t i = begin / sizeof(T); i < end / sizeof(T); i++) ((T *)sums)[i] += ((T *)terms)[i]; \
  break

// Adds the bytes from `begin` to `end` of a rank's terms to the sums. Rank 0's terms replace them.
static void add(const all_reduce *call, int rank, const void *terms, size_t begin, size_t end) {
  char *sums = call->data;
  if (rank == 0) {
    memcpy(sums + begin, (const char *)terms + begin, end - begin);
    return;
  }
  switch (call->type) {
    case OAR_NCCL_FLOAT32: ADD(float);
    case OAR_NCCL_FLOAT64: ADD(double);
    case OAR_NCCL_INT32: ADD(uint32_t);
    case OAR_NCCL_INT64: ADD(uint64_t);
    default: ADD(uint8_t);
  }
}

static bool matches(const message *p, const all_reduce *call) {
  return p->bytes == call->bytes && p->type == call->type;
}

// Returns the garbage that is hardest to notice: the sender's terms in the last all-reduce of the
// same size and type.
static const message *stale_message(const rank_state *sender, const all_reduce *call) {
  const message *p = NULL;
  for (int age = 1; age < RING_SIZE && !(p && matches(p, call)); age++) {
    p = &sender->ring[(call->comm->completed + RING_SIZE - age) % RING_SIZE];
  }
  return p;
}

// Adds one rank's terms to the sums. After an abort, all of an even rank's terms are stale. Only
// the first half of an odd rank's are, so that a flag at the end, or a lone number, still looks
// right.
static void receive(sim_device *device, const all_reduce *call, int rank) {
  const rank_state *sender = &call->comm->ranks[rank];
  const message *fresh = &sender->ring[call->comm->completed % RING_SIZE];
  size_t stale_bytes = 0;
  if (sender->has_aborted || call->comm->ranks[call->comm->rank].has_aborted) {
    stale_bytes = rank % 2 ? call->bytes / 2 & ~(size_of(call->type) - 1) : call->bytes;
    add(call, rank, stale_message(sender, call)->terms, 0, stale_bytes);
  } else if (!matches(fresh, call)) {
    sim_fault(device, CUDA_ERROR_LAUNCH_FAILED, "rank %d is in another all-reduce", rank);
  }
  add(call, rank, fresh->terms, stale_bytes, call->bytes);
}

static void inject_faults(sim_device *device, oar_nccl_comm comm) {
  static sim_injection death = {"OARLOCK_SIM_KILL_RANK"}, stall = {"OARLOCK_SIM_STALL_RANK"};
  static sim_injection late = {"OARLOCK_SIM_LATE_RANK"}, slow = {"OARLOCK_SIM_SLOW_RANK"};
  rank_state *own = &comm->ranks[comm->rank];
  if (sim_should_fail(&death, device)) own->has_died = true;
  comm->is_stalled = sim_should_fail(&stall, device) || own->has_died;
  comm->is_late = sim_should_fail(&late, device);
  if (sim_should_fail(&slow, device) || comm->is_late) own->is_delayed = true;
}

static bool others_have_left(oar_nccl_comm comm) {
  for (int rank = 0; rank < comm->size; rank++) {
    if (rank != comm->rank && !comm->ranks[rank].has_left) return false;
  }
  return true;
}

// Sends this rank's terms, unless it already has or an injected fault prevents it. Returns whether
// the all-reduce can finish.
static bool send_terms(const all_reduce *call) {
  oar_nccl_comm comm = call->comm;
  rank_state *own = &comm->ranks[comm->rank];
  bool is_held_back = own->is_delayed && !others_have_left(comm);
  bool is_absent = comm->is_stalled || (comm->is_late && is_held_back);
  if (own->posted == comm->completed && (own->has_aborted || !is_absent)) {
    message *p = &own->ring[comm->completed % RING_SIZE];
    p->bytes = call->bytes;
    p->type = call->type;
    memcpy(p->terms, call->data, call->bytes);
    own->posted++;
  }
  bool is_complete = !is_held_back;
  for (int rank = 0; rank < comm->size; rank++) {
    is_complete &= comm->ranks[rank].posted > comm->completed;
  }
  return is_complete || own->has_aborted;
}

static void run_all_reduce(sim_device *device, void *payload) {
  const all_reduce *call = payload;
  oar_nccl_comm comm = call->comm;
  if (!comm->object.alive) {
    sim_fault(device, CUDA_ERROR_ILLEGAL_ADDRESS, "an all-reduce has outlived its communicator");
    return;
  }
  if (!sim_memory_open(device, call->data, call->bytes, "an all-reduce")) return;
  if (!comm->is_waiting) inject_faults(device, comm);
  comm->is_waiting = !send_terms(call);
  if (comm->is_waiting) {
    sim_stall_work();
    return;
  }
  for (int rank = 0; rank < comm->size; rank++) receive(device, call, rank);
  comm->completed++;
}

static int check_capture(const all_reduce *call, CUgraph capture) {
  oar_nccl_comm comm = call->comm;
  const size_t kind[] = {call->bytes, (size_t)call->type};
  bool warm = oar_hash_table_find(&comm->warm, kind, sizeof kind);
  if (capture && !warm) {
    sim_capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                       "run this all-reduce once before capturing it");
    return INVALID_USAGE;
  }
  if (capture) (void)OAR_PUSH(&comm->arena, comm->captures, capture);
  if (warm) return OAR_NCCL_SUCCESS;
  oar_hash_table_insert(&comm->arena, &comm->warm,
                        oar_arena_copy(&comm->arena, kind, 1, sizeof kind), sizeof kind, comm);
  return OAR_NCCL_SUCCESS;
}

// The work reaches the stream only when the state is polled, as if another thread put it there.
int ncclAllReduce(const void *terms, void *sums, size_t count, int type, int operation,
                  oar_nccl_comm comm, CUstream stream) {
  COMM_CALL(comm);
  all_reduce call = {.comm = comm, .data = sums, .bytes = count * size_of(type), .type = type};
  if (!comm->is_ready || comm->pending_stream) return REFUSE("an earlier call is in progress");
  if (terms != sums || operation != OAR_NCCL_SUM || !call.bytes || call.bytes > MAX_MESSAGE_BYTES) {
    return REFUSE("only sums in place, of 1 to %d bytes, are simulated", MAX_MESSAGE_BYTES);
  }
  if (sim_check(comm, HANDLE, sim_current()) || sim_stream_check(stream)) return INVALID_USAGE;
  if (check_capture(&call, stream->capture)) return INVALID_USAGE;
  comm->pending = call;
  comm->pending_stream = stream;
  return OAR_NCCL_IN_PROGRESS;
}

// ---- Communicators ------------------------------------------------------------------------------

// The id is only a file's name. The file itself is removed, so an unused id leaves nothing behind.
int ncclGetUniqueId(oar_nccl_id *id) {
  *id = (oar_nccl_id){P_tmpdir "/oarlock-nccl-XXXXXX"};
  int file = mkostemp(id->bytes, O_CLOEXEC);
  return file < 0 || close(file) || unlink(id->bytes) ? SYSTEM_ERROR : OAR_NCCL_SUCCESS;
}

static void release(sim_object *object) {
  oar_nccl_comm comm = (oar_nccl_comm)object;
  if (!comm->is_ready) unlink(comm->id.bytes);
  comm->ranks[comm->rank].has_left = true;
  munmap(comm->ranks, (size_t)comm->size * sizeof(rank_state));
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
  size_t bytes = (size_t)size * sizeof(rank_state);
  int file = open(id.bytes, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return SYSTEM_ERROR;
  rank_state *ranks = MAP_FAILED;
  if (!ftruncate(file, (off_t)bytes))
    ranks = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (ranks == MAP_FAILED) return SYSTEM_ERROR;
  madvise(ranks, bytes, MADV_RANDOM);
  *comm = sim_create(HANDLE, sizeof **comm);
  **comm = (struct ncclComm){
      .object = (*comm)->object, .id = id, .rank = rank, .size = size, .ranks = ranks};
  (*comm)->object.release = release;
  ranks[rank].has_joined = true;
  return OAR_NCCL_IN_PROGRESS;
}

// Whether an injected delay means that this rank's wait for `other` could end only at the deadline.
// Such a wait fails at once, which keeps the tests short.
static bool waits_in_vain(oar_nccl_comm comm, const rank_state *other) {
  const rank_state *own = &comm->ranks[comm->rank];
  if (other == own || !comm->is_waiting || other->posted > comm->completed) return false;
  return other->is_delayed || (own->is_delayed && other->has_left);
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
    if (!comm->ranks[rank].has_joined) *state = OAR_NCCL_IN_PROGRESS;
    if (waits_in_vain(comm, &comm->ranks[rank])) *state = REMOTE_ERROR;
    if (comm->ranks[rank].has_died) *state = rank == comm->rank ? SYSTEM_ERROR : REMOTE_ERROR;
  }
  if (!*state && !comm->is_ready) unlink(comm->id.bytes);
  comm->is_ready |= !*state;
  *is_idle = comm->is_waiting || !comm->is_ready;
  return OAR_NCCL_SUCCESS;
}

// There may be more ranks than CPUs, so a rank that is waiting sleeps for a moment.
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

static bool is_in_a_graph(oar_nccl_comm comm) {
  OAR_EACH (capture, comm->captures) {
    if (!comm->object.device->fault && sim_graph_exists(*capture)) return true;
  }
  return false;
}

int ncclCommDestroy(oar_nccl_comm comm) {
  COMM_CALL(comm);
  if (!comm->is_finalized) return REFUSE("this may block: finalize first");
  if (is_in_a_graph(comm)) {
    return REFUSE("this would hang: a graph that captured the communicator is still there");
  }
  sim_destroy(&comm->object);
  return OAR_NCCL_SUCCESS;
}

static int try_to_abort(oar_nccl_comm comm) {
  COMM_CALL(comm);
  comm->ranks[comm->rank].has_aborted = true;
  if (is_in_a_graph(comm)) return OAR_NCCL_IN_PROGRESS;
  sim_device_finish(comm->object.device);
  sim_destroy(&comm->object);
  return OAR_NCCL_SUCCESS;
}

// As in NCCL, this blocks until the graphs that captured the communicator are gone and its work
// has run.
int ncclCommAbort(oar_nccl_comm comm) {
  while (true) {
    int result = try_to_abort(comm);
    if (result != OAR_NCCL_IN_PROGRESS) return result;
    usleep(200);
  }
}
