#include "executor/collective/mpi/plugin.h"

#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { ROUND_TAG, FAREWELL_TAG };
enum { RECEIVING, SENDING, AWAITING_FAREWELL, SENDING_FAREWELL, TRANSFER_KINDS };

typedef struct {
  MPI_Request transfers[TRANSFER_KINDS];
  int expected_bytes;
  int64_t last_round;  // What its farewell says: how many it finished.
} peer_state;

struct oar_mpi_link {
  oar_mpi_link *next;
  MPI_Comm communicator;
  MPI_Request copying;
  int rank, size;
  void *memory;
  int64_t rounds;  // Finished.
  bool is_open, has_left;
  peer_state peers[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // For `links` and `keeper`.
static oar_mpi_link *links;

// ---- Failures -----------------------------------------------------------------------------------

static _Thread_local char last_failure[MPI_MAX_ERROR_STRING];

static const char *failure(void) { return last_failure; }

static oar_mpi_status fail(const char *why) {
  snprintf(last_failure, sizeof last_failure, "%s", why);
  return OAR_MPI_FAILED;
}

#define TRY_MPI(call)                                  \
  do {                                                 \
    int code_ = (call), length_;                       \
    if (code_ != MPI_SUCCESS) {                        \
      MPI_Error_string(code_, last_failure, &length_); \
      return OAR_MPI_FAILED;                           \
    }                                                  \
  } while (0)

static bool has_ended(void) {
  int ended;
  MPI_Finalized(&ended);
  return ended;
}

#define REQUIRE_MPI() \
  if (has_ended()) return fail("it has been finalized")

// ---- Links --------------------------------------------------------------------------------------

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows MPI_Wait, but not MPI_Test.

static oar_mpi_status open_link(const void *communicator, oar_mpi_link **result, int *rank,
                                int *size) {
  int has_started, is_inter;
  MPI_Initialized(&has_started);
  if (!has_started) return fail("a communicator was given, but MPI_Init has not been called");
  REQUIRE_MPI();
  MPI_Comm original = communicator ? *(const MPI_Comm *)communicator : MPI_COMM_WORLD;
  if (original == MPI_COMM_NULL) return fail("the communicator is MPI_COMM_NULL");
  TRY_MPI(MPI_Comm_test_inter(original, &is_inter));
  if (is_inter) return fail("the communicator is an intercommunicator");
  TRY_MPI(MPI_Comm_rank(original, rank));
  TRY_MPI(MPI_Comm_size(original, size));

  oar_mpi_link *link = malloc(sizeof *link + (size_t)*size * sizeof *link->peers);
  if (!link) return fail("out of memory");
  pthread_mutex_lock(&lock);
  *link = (oar_mpi_link){links, .rank = *rank, .size = *size};
  links = *result = link;
  pthread_mutex_unlock(&lock);
  TRY_MPI(MPI_Comm_idup(original, &link->communicator, &link->copying));
  return OAR_MPI_DONE;
}

static oar_mpi_status finish_opening(oar_mpi_link *link) {
  int done;
  TRY_MPI(MPI_Test(&link->copying, &done, MPI_STATUS_IGNORE));
  if (!done) return OAR_MPI_PENDING;
  TRY_MPI(MPI_Comm_set_errhandler(link->communicator, MPI_ERRORS_RETURN));
  for (int rank = 0; rank < link->size; rank++) {
    peer_state *peer = &link->peers[rank];
    for (int kind = 0; kind < TRANSFER_KINDS; kind++) peer->transfers[kind] = MPI_REQUEST_NULL;
    TRY_MPI(MPI_Irecv(&peer->last_round, 1, MPI_INT64_T, rank, FAREWELL_TAG, link->communicator,
                      &peer->transfers[AWAITING_FAREWELL]));
  }
  link->is_open = true;
  return OAR_MPI_DONE;
}

static void *allocate(oar_mpi_link *link, size_t bytes) {
  return link->memory = aligned_alloc(64, bytes);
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
  int done, bytes = peer->expected_bytes;
  MPI_Status status;
  TRY_MPI(MPI_Test(&peer->transfers[kind], &done, &status));
  if (done && kind == RECEIVING) TRY_MPI(MPI_Get_count(&status, MPI_BYTE, &bytes));
  if (bytes != peer->expected_bytes) return fail("its message has an unexpected length");
  return done ? OAR_MPI_DONE : OAR_MPI_PENDING;
}

// A peer that has left after finishing this round does not count: its farewell may overtake its
// message, which then is still to come.
static oar_mpi_status unless_given_up(const oar_mpi_link *link, peer_state *peer,
                                      oar_mpi_status status) {
  int has_left;
  TRY_MPI(MPI_Test(&peer->transfers[AWAITING_FAREWELL], &has_left, MPI_STATUS_IGNORE));
  return has_left && peer->last_round <= link->rounds ? OAR_MPI_PEER_HAS_LEFT : status;
}

static oar_mpi_status finish_round(oar_mpi_link *link, int *rank) {
  for (int kind = RECEIVING; kind <= SENDING; kind++) {
    for (*rank = 0; *rank < link->size; ++*rank) {
      oar_mpi_status status = finish_transfer(&link->peers[*rank], kind);
      if (status == OAR_MPI_PENDING) return unless_given_up(link, &link->peers[*rank], status);
      if (status != OAR_MPI_DONE) return status;
    }
  }
  // A rank that comes too late still finds the messages of those who waited for it.
  for (*rank = 0; *rank < link->size; ++*rank) {
    oar_mpi_status status = unless_given_up(link, &link->peers[*rank], OAR_MPI_DONE);
    if (status != OAR_MPI_DONE) return status;
  }
  link->rounds++;
  return OAR_MPI_DONE;
}

static void say_farewell(oar_mpi_link *link) {
  for (int rank = 0; link->is_open && !link->has_left && rank < link->size; rank++) {
    MPI_Isend(&link->rounds, 1, MPI_INT64_T, rank, FAREWELL_TAG, link->communicator,
              &link->peers[rank].transfers[SENDING_FAREWELL]);
  }
  link->has_left = true;
}

// Whether all have left after the same round. Until then a message may be on its way, which a later
// communicator could take for its own if this one were freed.
static bool is_deserted(oar_mpi_link *link) {
  if (!link->has_left || !link->is_open) return false;
  for (peer_state *peer = link->peers; peer < link->peers + link->size; peer++) {
    int done = false;
    MPI_Testall(TRANSFER_KINDS, peer->transfers, &done, MPI_STATUSES_IGNORE);
    if (!done || peer->last_round != link->rounds) return false;
  }
  return true;
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

static void leave(oar_mpi_link *leaving) {
  if (has_ended()) return;
  pthread_mutex_lock(&lock);
  say_farewell(leaving);
  for (oar_mpi_link **place = &links, *link; (link = *place);) {
    if (!is_deserted(link)) {
      place = &link->next;
      continue;
    }
    *place = link->next;
    MPI_Comm_free(&link->communicator);
    free(link->memory);
    free(link);
  }
  pthread_mutex_unlock(&lock);
}

// ---- Starting and ending MPI --------------------------------------------------------------------

// MPI_Init and MPI_Finalize block until every rank has called them, and must share a thread. With
// one of their own, the host's thread can give up on either.
static struct {
  pthread_t thread;
  pid_t process;  // 0 unless we have started MPI.
  double timeout;
  sem_t must_end;
  atomic_bool is_ready, has_timed_out;
} keeper;

static void *keep_mpi(void *unused) {
  int provided;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
  keeper.is_ready = true;
  while (sem_wait(&keeper.must_end) != 0) continue;
  MPI_Finalize();
  return unused;
}

// A process that exits without finalizing makes the launcher end the others.
static void end_mpi(void) {
  if (keeper.process != getpid() || !keeper.is_ready || keeper.has_timed_out || has_ended()) return;
  pthread_mutex_lock(&lock);
  for (oar_mpi_link *link = links; link; link = link->next) say_farewell(link);
  pthread_mutex_unlock(&lock);
  sem_post(&keeper.must_end);
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += keeper.timeout < INT32_MAX ? (time_t)keeper.timeout + 1 : INT32_MAX;
  pthread_timedjoin_np(keeper.thread, NULL, &deadline);
}

static oar_mpi_status start_locked(double timeout) {
  keeper.timeout = timeout;
  if (keeper.process) return keeper.is_ready ? OAR_MPI_DONE : OAR_MPI_PENDING;
  int has_started;
  MPI_Initialized(&has_started);
  if (has_started) return OAR_MPI_DONE;
  sem_init(&keeper.must_end, false, 0);
  if (atexit(end_mpi) != 0 || pthread_create(&keeper.thread, NULL, keep_mpi, NULL) != 0) {
    return fail("the system refused a thread to start it on");
  }
  keeper.process = getpid();
  return OAR_MPI_PENDING;
}

static oar_mpi_status start(double timeout) {
  pthread_mutex_lock(&lock);
  oar_mpi_status status = start_locked(timeout);
  pthread_mutex_unlock(&lock);
  return status;
}

static void mark_timed_out(void) { keeper.has_timed_out = true; }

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
