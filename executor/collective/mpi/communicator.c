// In a sum, each rank adds up one slice of everyone's vector and sends the result to all. Unlike
// MPI_Allreduce, that adds in the order of the ranks, so it gives the bits that threads would on
// any network, and it knows which rank it is waiting for.
#include "executor/collective/mpi/communicator.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "executor/collective/mpi/plugin.h"
#include "framework/ir/tensor.h"

enum {
  SLICE_BYTES = 256 << 10,
  SHORT_VECTOR_BYTES = 2048,  // Up to here, every rank adds up all of it, which saves a round.
  NAME_BYTES = 256,
};

typedef struct {
  oar_communicator communicator;  // First, so that a pointer to it leads here.
  const oar_mpi_plugin *mpi;
  oar_mpi_link *link;  // NULL once this rank has left.
  pid_t process;
  char (*outbox)[SLICE_BYTES], (*inbox)[SLICE_BYTES];  // The link's: a slice for each rank.
  bool is_in_round;
} member;

// The plug-in is not linked to Open MPI, since a manylinux wheel may need no such library. It takes
// its symbols from the one that is loaded here.
static oar_error *load_plugin(const oar_mpi_plugin **mpi) {
  if (!dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL)) {
    return oar_errorf(OAR_ERROR_DEVICE, "several processes need Open MPI 3 or later: %s",
                      dlerror());
  }
  void *library = dlopen("liboarlock_mpi.so", RTLD_NOW);
  *mpi = library ? dlsym(library, "oar_mpi") : NULL;
  if (!*mpi) {
    return oar_errorf(OAR_ERROR_DEVICE,
                      "several processes need the MPI plug-in, which is built where Open MPI is "
                      "installed: %s",
                      dlerror());
  }
  if (strcmp((*mpi)->version, OAR_VERSION) == 0) return NULL;
  return oar_errorf(OAR_ERROR_DEVICE, "liboarlock_mpi.so is of Oarlock %s, not %s", (*mpi)->version,
                    OAR_VERSION);
}

// ---- Waiting ------------------------------------------------------------------------------------

// `peer` is negative if it is not known who is at fault.
static oar_error *error_of(const member *self, oar_mpi_status status, int peer) {
  if (status == OAR_MPI_DONE) return NULL;
  oar_phrase who = peer < 0 ? oar_phrasef("a rank") : oar_phrasef("rank %d", peer);
  if (status == OAR_MPI_PEER_HAS_LEFT) {
    return oar_errorf(OAR_ERROR_DEVICE, "%s has stopped", who.text);
  }
  if (status == OAR_MPI_FAILED) {
    oar_error *error = oar_errorf(OAR_ERROR_DEVICE, "MPI: %s", self->mpi->failure());
    return peer < 0 ? error : oar_error_prefix(error, "talking to %s", who.text);
  }
  self->mpi->mark_timed_out();
  return oar_errorf(OAR_ERROR_DEVICE, "%s has not %s within %s s: it has died or stalled", who.text,
                    peer < 0 ? "joined" : "answered", oar_number(self->communicator.timeout).text);
}

static oar_error *start_mpi(const member *self) {
  double deadline = oar_seconds() + self->communicator.timeout;
  oar_mpi_status status;
  while ((status = self->mpi->start(self->communicator.timeout)) == OAR_MPI_PENDING) {
    if (oar_seconds() > deadline) break;
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
  }
  return error_of(self, status, -1);
}

// For the round if one has begun, and otherwise for the link to open.
static oar_error *await(member *self) {
  double deadline = oar_seconds() + self->communicator.timeout;
  for (unsigned long turn = 0;; turn++) {
    int peer = -1;
    oar_mpi_status status = self->is_in_round ? self->mpi->finish_round(self->link, &peer)
                                              : self->mpi->finish_opening(self->link);
    if (status == OAR_MPI_DONE) self->is_in_round = false;
    if (status != OAR_MPI_PENDING || (oar_backoff(turn) && oar_seconds() > deadline)) {
      return error_of(self, status, peer);
    }
  }
}

// ---- Sums ---------------------------------------------------------------------------------------

static oar_error *exchange(member *self, int peer, const char *out, int out_bytes, int in_bytes) {
  if (peer == self->communicator.rank) return NULL;
  self->is_in_round = true;
  return error_of(
      self, self->mpi->exchange(self->link, peer, out, out_bytes, self->inbox[peer], in_bytes),
      peer);
}

// Leaves in this rank's outbox the sum of its own terms and of those in the other inboxes.
static void add_up(member *self, const char *own, int bytes, oar_dtype dtype) {
  char *sums = self->outbox[self->communicator.rank];
  for (int rank = 0; rank < self->communicator.size; rank++) {
    const char *terms = rank == self->communicator.rank ? own : self->inbox[rank];
    if (rank == 0) memcpy(sums, terms, (size_t)bytes);
    if (rank > 0) oar_reduce_add(dtype, sums, terms, bytes / (int)oar_dtype_size(dtype));
  }
}

static oar_error *sum_short(member *self, char *data, int bytes, oar_dtype dtype) {
  char *own = memcpy(self->outbox[self->communicator.rank], data, (size_t)bytes);
  for (int peer = 0; peer < self->communicator.size; peer++) {
    OAR_TRY(exchange(self, peer, own, bytes, bytes));
  }
  OAR_TRY(await(self));
  add_up(self, data, bytes, dtype);
  memcpy(data, own, (size_t)bytes);
  return NULL;
}

typedef struct {
  char *data;
  int bytes;
} slice;

static slice slice_of(const member *self, char *data, int64_t bytes, int rank) {
  int64_t each = oar_round_up(oar_ceil_div(bytes, self->communicator.size), 64);
  int64_t first = oar_min(bytes, rank * each);
  return (slice){data + first, (int)oar_min(each, bytes - first)};
}

static oar_error *sum_in_slices(member *self, char *data, int64_t bytes, oar_dtype dtype) {
  int rank = self->communicator.rank, size = self->communicator.size;
  slice own = slice_of(self, data, bytes, rank);
  for (int peer = 0; peer < size; peer++) {
    slice theirs = slice_of(self, data, bytes, peer);
    if (peer != rank) memcpy(self->outbox[peer], theirs.data, (size_t)theirs.bytes);
    OAR_TRY(exchange(self, peer, self->outbox[peer], theirs.bytes, own.bytes));
  }
  OAR_TRY(await(self));
  add_up(self, own.data, own.bytes, dtype);
  for (int peer = 0; peer < size; peer++) {
    int their_bytes = slice_of(self, data, bytes, peer).bytes;
    OAR_TRY(exchange(self, peer, self->outbox[rank], own.bytes, their_bytes));
  }
  OAR_TRY(await(self));
  for (int peer = 0; peer < size; peer++) {
    slice theirs = slice_of(self, data, bytes, peer);
    memcpy(theirs.data, (peer == rank ? self->outbox : self->inbox)[peer], (size_t)theirs.bytes);
  }
  return NULL;
}

static oar_error *forked(void) {
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "a forked process cannot act as its parent's rank: give it an executor of its "
                    "own, with a world_size of 1");
}

static void abandon(oar_communicator *communicator) {
  member *self = (member *)communicator;
  if (self->link && self->process == getpid()) self->mpi->leave(self->link);
  self->link = NULL;
}

static oar_error *sum(oar_communicator *communicator, void *data, int64_t count, oar_dtype dtype) {
  member *self = (member *)communicator;
  if (!self->link) {
    return oar_errorf(OAR_ERROR_DEVICE, "rank %d has left the run, after an earlier error",
                      communicator->rank);
  }
  if (self->process != getpid()) return forked();
  int64_t bytes = count * (int64_t)oar_dtype_size(dtype),
          most = (int64_t)communicator->size * SLICE_BYTES;
  oar_error *error = NULL;
  for (int64_t first = 0; first < bytes && !error; first += most) {
    int64_t part = oar_min(most, bytes - first);
    error = part <= SHORT_VECTOR_BYTES ? sum_short(self, (char *)data + first, (int)part, dtype)
                                       : sum_in_slices(self, (char *)data + first, part, dtype);
  }
  if (error) abandon(communicator);
  return error;
}

// A rank that comes late to a sum finds the terms of those who have given up on it, and may not yet
// know that they have. They send no vote.
static oar_error *vote(oar_communicator *communicator) {
  return sum(communicator, &(uint8_t){0}, 1, OAR_UINT8);
}

// ---- Joining and leaving ------------------------------------------------------------------------

// MPI_Comm_split_type would tell the same, but with no deadline.
static oar_error *find_neighbours(oar_communicator *communicator) {
  char(*names)[NAME_BYTES] = calloc((size_t)communicator->size, NAME_BYTES);
  if (!names) return oar_out_of_memory();
  gethostname(names[communicator->rank], NAME_BYTES - 1);
  oar_error *error = sum(communicator, names, (int64_t)communicator->size * NAME_BYTES, OAR_UINT8);
  for (int rank = 0; rank < communicator->size && !error; rank++) {
    if (rank == communicator->rank) communicator->local_rank = communicator->local_size;
    communicator->local_size += strcmp(names[rank], names[communicator->rank]) == 0;
  }
  free(names);
  return error;
}

static oar_error *join(member *self, const void *mpi_comm) {
  oar_communicator *communicator = &self->communicator;
  // MPI does not work in a forked child, which may also find the plug-in's lock held.
  static _Atomic pid_t first_to_join;
  pid_t first = 0;
  if (!atomic_compare_exchange_strong(&first_to_join, &first, self->process) &&
      first != self->process) {
    return forked();
  }
  OAR_TRY(load_plugin(&self->mpi));
  if (!mpi_comm) OAR_TRY(start_mpi(self));
  OAR_TRY(error_of(
      self, self->mpi->open(mpi_comm, &self->link, &communicator->rank, &communicator->size), -1));
  OAR_TRY(await(self));
  if (communicator->size == 1) return NULL;
  self->outbox = self->mpi->allocate(self->link, 2 * (size_t)communicator->size * SLICE_BYTES);
  if (!self->outbox) return oar_out_of_memory();
  self->inbox = self->outbox + communicator->size;
  return find_neighbours(communicator);
}

static void free_member(oar_communicator *communicator) {
  abandon(communicator);
  free(communicator);
}

oar_error *oar_communicator_of_mpi(const void *mpi_comm, double timeout,
                                   oar_communicator **communicator) {
  member *self = malloc(sizeof *self);
  if (!self) return oar_out_of_memory();
  *self = (member){
      .communicator = {.spans_processes = true,
                       .timeout = timeout,
                       .all_reduce = sum,
                       .commit_barrier = vote,
                       .abandon = abandon,
                       .free = free_member},
      .process = getpid(),
  };
  oar_error *error = join(self, mpi_comm);
  if (error) free_member(&self->communicator);
  *communicator = error ? NULL : &self->communicator;
  return error;
}
