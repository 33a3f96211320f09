// The MPI plug-in: rounds of non-blocking sends and receives, and the starting and ending of MPI.
//
// MPI does not tell a rank that a peer has given up. So a rank that leaves a link sends every rank
// a leave notice, which holds the number of rounds that it finished. A peer that is waiting for it
// in a later round then fails at once, rather than at the timeout.
#include "executor/collective/mpi/plugin.h"

#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { ROUND_TAG, NOTICE_TAG };
enum { RECEIVING, SENDING, RECEIVING_NOTICE, SENDING_NOTICE, TRANSFER_KINDS };
enum { CACHE_LINE = 64 };

typedef struct {
  MPI_Request transfers[TRANSFER_KINDS];
  int expected_bytes;  // The length that the peer's message in this round must have.
  int64_t rounds;      // The number of rounds that the peer finished, once its notice has arrived.
} peer_state;

struct oar_mpi_link {
  oar_mpi_link *next;
  MPI_Comm communicator;
  MPI_Request duplicating;  // The MPI_Comm_idup that makes `communicator`.
  int rank, size;
  void *memory;    // The buffers for messages.
  int64_t rounds;  // The number of rounds that this rank has finished.
  bool is_open, has_left;
  peer_state peers[];  // One for each rank, this one included.
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // Guards `links` and `mpi_thread`.
static oar_mpi_link *links;  // Every link that has not been freed, whether or not it has been left.

// ---- Failures -----------------------------------------------------------------------------------

static _Thread_local char last_failure[MPI_MAX_ERROR_STRING];

static const char *failure(void) { return last_failure; }

static oar_mpi_status fail(const char *why) {
  snprintf(last_failure, sizeof last_failure, "%s", why);
  return OAR_MPI_FAILED;
}

// If an MPI call fails, records why and returns from the calling function.
#define TRY_MPI(call)                                  \
  do {                                                 \
    int code_ = (call), length_;                       \
    if (code_ != MPI_SUCCESS) {                        \
      MPI_Error_string(code_, last_failure, &length_); \
      return OAR_MPI_FAILED;                           \
    }                                                  \
  } while (0)

static bool is_finalized(void) {
  int finalized;
  MPI_Finalized(&finalized);
  return finalized;
}

// The host may finalize MPI while it still has an executor.
#define REQUIRE_MPI() \
  if (is_finalized()) return fail("it has been finalized")

// ---- Links --------------------------------------------------------------------------------------

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows MPI_Wait, but not MPI_Test.

static oar_mpi_status open_link(const void *mpi_comm, oar_mpi_link **result, int *rank, int *size) {
  int has_started, is_inter;
  MPI_Initialized(&has_started);
  if (!has_started) return fail("a communicator was given, but MPI_Init has not been called");
  REQUIRE_MPI();
  MPI_Comm original = mpi_comm ? *(const MPI_Comm *)mpi_comm : MPI_COMM_WORLD;
  if (original == MPI_COMM_NULL) return fail("the communicator is MPI_COMM_NULL");
  TRY_MPI(MPI_Comm_test_inter(original, &is_inter));
  if (is_inter) return fail("the communicator is an intercommunicator");
  TRY_MPI(MPI_Comm_rank(original, rank));
  TRY_MPI(MPI_Comm_size(original, size));

  oar_mpi_link *link = malloc(sizeof *link + (size_t)*size * sizeof *link->peers);
  if (!link) return fail("out of memory");
  pthread_mutex_lock(&lock);
  *link = (oar_mpi_link){.next = links, .rank = *rank, .size = *size};
  links = link;
  pthread_mutex_unlock(&lock);
  *result = link;
  TRY_MPI(MPI_Comm_idup(original, &link->communicator, &link->duplicating));
  return OAR_MPI_DONE;
}

static oar_mpi_status finish_opening(oar_mpi_link *link) {
  int done;
  TRY_MPI(MPI_Test(&link->duplicating, &done, MPI_STATUS_IGNORE));
  if (!done) return OAR_MPI_PENDING;
  TRY_MPI(MPI_Comm_set_errhandler(link->communicator, MPI_ERRORS_RETURN));
  for (int rank = 0; rank < link->size; rank++) {
    peer_state *peer = &link->peers[rank];
    for (int kind = 0; kind < TRANSFER_KINDS; kind++) peer->transfers[kind] = MPI_REQUEST_NULL;
    TRY_MPI(MPI_Irecv(&peer->rounds, 1, MPI_INT64_T, rank, NOTICE_TAG, link->communicator,
                      &peer->transfers[RECEIVING_NOTICE]));
  }
  link->is_open = true;
  return OAR_MPI_DONE;
}

static void *allocate(oar_mpi_link *link, size_t bytes) {
  link->memory = aligned_alloc(CACHE_LINE, bytes);
  return link->memory;
}

static oar_mpi_status exchange(oar_mpi_link *link, int rank, const void *out, int out_bytes,
                               void *in, int in_bytes) {
  REQUIRE_MPI();
  MPI_Request *transfers = link->peers[rank].transfers;
  MPI_Comm communicator = link->communicator;
  link->peers[rank].expected_bytes = in_bytes;
  TRY_MPI(MPI_Irecv(in, in_bytes, MPI_BYTE, rank, ROUND_TAG, communicator, &transfers[RECEIVING]));
  TRY_MPI(MPI_Isend(out, out_bytes, MPI_BYTE, rank, ROUND_TAG, communicator, &transfers[SENDING]));
  return OAR_MPI_DONE;
}

static oar_mpi_status finish_transfer(peer_state *peer, int kind) {
  if (peer->transfers[kind] == MPI_REQUEST_NULL) return OAR_MPI_DONE;
  int done;
  MPI_Status status;
  TRY_MPI(MPI_Test(&peer->transfers[kind], &done, &status));
  if (!done) return OAR_MPI_PENDING;
  if (kind == RECEIVING) {
    int bytes;
    TRY_MPI(MPI_Get_count(&status, MPI_BYTE, &bytes));
    if (bytes != peer->expected_bytes) return fail("its message has an unexpected length");
  }
  return OAR_MPI_DONE;
}

// Returns `status`, unless the peer left without finishing the current round. A peer that left
// after finishing it does not count: its notice may have overtaken its message, which will come.
static oar_mpi_status unless_peer_left(const oar_mpi_link *link, peer_state *peer,
                                       oar_mpi_status status) {
  int has_left;
  TRY_MPI(MPI_Test(&peer->transfers[RECEIVING_NOTICE], &has_left, MPI_STATUS_IGNORE));
  return has_left && peer->rounds <= link->rounds ? OAR_MPI_PEER_HAS_LEFT : status;
}

// Polls one kind of transfer with every peer, and stops at the first peer that is not done.
static oar_mpi_status finish_transfers(oar_mpi_link *link, int kind, int *late_rank) {
  for (int rank = 0; rank < link->size; rank++) {
    *late_rank = rank;
    oar_mpi_status status = finish_transfer(&link->peers[rank], kind);
    if (status == OAR_MPI_PENDING) return unless_peer_left(link, &link->peers[rank], status);
    if (status != OAR_MPI_DONE) return status;
  }
  return OAR_MPI_DONE;
}

static oar_mpi_status finish_round(oar_mpi_link *link, int *late_rank) {
  oar_mpi_status status = finish_transfers(link, RECEIVING, late_rank);
  if (status == OAR_MPI_DONE) status = finish_transfers(link, SENDING, late_rank);
  // A rank that comes too late still receives the messages of the peers that timed out waiting for
  // it, so complete transfers do not show that those peers are still there.
  for (int rank = 0; rank < link->size && status == OAR_MPI_DONE; rank++) {
    *late_rank = rank;
    status = unless_peer_left(link, &link->peers[rank], OAR_MPI_DONE);
  }
  if (status == OAR_MPI_DONE) link->rounds++;
  return status;
}

static void send_leave_notices(oar_mpi_link *link) {
  for (int rank = 0; link->is_open && !link->has_left && rank < link->size; rank++) {
    MPI_Isend(&link->rounds, 1, MPI_INT64_T, rank, NOTICE_TAG, link->communicator,
              &link->peers[rank].transfers[SENDING_NOTICE]);
  }
  link->has_left = true;
}

// A link can be freed once all ranks have left it after the same round. Until then a message may be
// in flight, and a later communicator could mistake it for one of its own.
static bool can_free(oar_mpi_link *link) {
  if (!link->has_left || !link->is_open) return false;
  for (peer_state *peer = link->peers; peer < link->peers + link->size; peer++) {
    int done = false;
    MPI_Testall(TRANSFER_KINDS, peer->transfers, &done, MPI_STATUSES_IGNORE);
    if (!done || peer->rounds != link->rounds) return false;
  }
  return true;
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

// The caller holds the lock.
static void free_finished_links(void) {
  oar_mpi_link **place = &links;
  while (*place) {
    oar_mpi_link *link = *place;
    if (can_free(link)) {
      *place = link->next;
      MPI_Comm_free(&link->communicator);
      free(link->memory);
      free(link);
    } else {
      place = &link->next;
    }
  }
}

static void leave(oar_mpi_link *link) {
  if (is_finalized()) return;
  pthread_mutex_lock(&lock);
  send_leave_notices(link);
  free_finished_links();
  pthread_mutex_unlock(&lock);
}

// ---- Starting and ending MPI --------------------------------------------------------------------

// MPI_Init and MPI_Finalize block until every rank has called them, and both must be called on the
// same thread. They get a thread of their own, so that the host's thread can stop waiting for them.
static struct {
  pthread_t thread;
  pid_t process;   // The process in which the plug-in started MPI, or 0 if it has not.
  double timeout;  // The seconds to wait for MPI_Finalize.
  sem_t must_finalize;
  atomic_bool is_ready;       // Whether MPI_Init has returned.
  atomic_bool has_timed_out;  // Whether some rank has missed a deadline.
} mpi_thread;

static void *run_mpi_thread(void *unused) {
  int provided;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
  mpi_thread.is_ready = true;
  while (sem_wait(&mpi_thread.must_finalize) != 0) continue;
  MPI_Finalize();
  return unused;
}

// After a timeout this does not finalize MPI, as that would wait for the lost rank again. A process
// that exits without finalizing makes the launcher end the others.
static void finalize_at_exit(void) {
  bool started_here = mpi_thread.process == getpid() && mpi_thread.is_ready;
  if (!started_here || mpi_thread.has_timed_out || is_finalized()) return;
  pthread_mutex_lock(&lock);
  for (oar_mpi_link *link = links; link; link = link->next) send_leave_notices(link);
  pthread_mutex_unlock(&lock);
  sem_post(&mpi_thread.must_finalize);
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += mpi_thread.timeout < INT32_MAX ? (time_t)mpi_thread.timeout + 1 : INT32_MAX;
  pthread_timedjoin_np(mpi_thread.thread, NULL, &deadline);
}

// The caller holds the lock.
static oar_mpi_status start_locked(double timeout) {
  mpi_thread.timeout = timeout;
  if (mpi_thread.process) return mpi_thread.is_ready ? OAR_MPI_DONE : OAR_MPI_PENDING;
  int has_started;
  MPI_Initialized(&has_started);
  if (has_started) return OAR_MPI_DONE;
  sem_init(&mpi_thread.must_finalize, false, 0);
  if (atexit(finalize_at_exit) != 0 ||
      pthread_create(&mpi_thread.thread, NULL, run_mpi_thread, NULL) != 0) {
    return fail("the system refused a thread to start it on");
  }
  mpi_thread.process = getpid();
  return OAR_MPI_PENDING;
}

static oar_mpi_status start(double timeout) {
  pthread_mutex_lock(&lock);
  oar_mpi_status status = start_locked(timeout);
  pthread_mutex_unlock(&lock);
  return status;
}

static void mark_timed_out(void) { mpi_thread.has_timed_out = true; }

const oar_mpi_plugin oar_mpi = {
    .version = OAR_VERSION,
    .failure = failure,
    .start = start,
    .open = open_link,
    .finish_opening = finish_opening,
    .allocate = allocate,
    .exchange = exchange,
    .finish_round = finish_round,
    .leave = leave,
    .mark_timed_out = mark_timed_out,
};
