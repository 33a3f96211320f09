// All-reduce between processes, as a reduce-scatter and an all-gather of point-to-point messages.
// Each rank adds up one slice of every rank's vector, and sends that slice of the result to all.
//
// MPI_Allreduce is not used, for two reasons. Adding in the order of the ranks gives the same bits
// as threads do, on any network. And after a timeout, the error can name the rank that is missing.
#include "executor/collective/mpi/communicator.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "executor/collective/mpi/plugin.h"
#include "framework/ir/tensor.h"

enum {
  SLICE_BYTES = 256 << 10,  // The largest message. Longer vectors are reduced in several parts.
  SLICE_ALIGNMENT = 64,  // Slices start at multiples of this many bytes, so none cuts an element.
  SHORT_VECTOR_BYTES = 2048,  // Up to this size every rank adds up all of it, which saves a round.
  HOST_NAME_BYTES = 256,
  UNKNOWN_PEER = -1,
};

typedef char message_buffer[SLICE_BYTES];

typedef struct {
  oar_communicator base;  // Must be the first field, so that a handle can be cast.
  const oar_mpi_plugin *mpi;
  oar_mpi_link *link;  // NULL once this rank has left.
  pid_t process;       // The process that joined, to tell it from a forked child.
  // Each of these has a buffer for each rank. The link owns their memory.
  message_buffer *outgoing, *incoming;
  bool is_in_round;
} member;

// The plug-in is not linked against Open MPI, because a manylinux wheel may not depend on such a
// library. Open MPI is loaded globally here, and the plug-in takes its symbols from that.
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
  return oar_errorf(OAR_ERROR_DEVICE, "liboarlock_mpi.so belongs to Oarlock %s, not %s",
                    (*mpi)->version, OAR_VERSION);
}

// ---- Waiting ------------------------------------------------------------------------------------

// The error for the final status of a call. A call that is still pending has timed out. `peer` is
// the rank at fault, or UNKNOWN_PEER.
static oar_error *error_of(const member *self, oar_mpi_status status, int peer) {
  if (status == OAR_MPI_DONE) return NULL;
  bool is_known = peer != UNKNOWN_PEER;
  oar_phrase who = is_known ? oar_phrasef("rank %d", peer) : oar_phrasef("a rank");
  if (status == OAR_MPI_PEER_HAS_LEFT) {
    return oar_errorf(OAR_ERROR_DEVICE, "%s has stopped", who.text);
  }
  if (status == OAR_MPI_FAILED) {
    oar_error *error = oar_errorf(OAR_ERROR_DEVICE, "MPI: %s", self->mpi->failure());
    return is_known ? oar_error_prefix(error, "talking to %s", who.text) : error;
  }
  self->mpi->mark_timed_out();
  return oar_errorf(OAR_ERROR_DEVICE, "%s has not %s within %s s: it has died or stalled", who.text,
                    is_known ? "answered" : "joined", oar_number(self->base.timeout).text);
}

static oar_error *start_mpi(const member *self) {
  const struct timespec millisecond = {.tv_nsec = 1000000};
  double timeout = self->base.timeout;
  double deadline = oar_seconds() + timeout;
  oar_mpi_status status = self->mpi->start(timeout);
  while (status == OAR_MPI_PENDING && oar_seconds() <= deadline) {
    nanosleep(&millisecond, NULL);
    status = self->mpi->start(timeout);
  }
  return error_of(self, status, UNKNOWN_PEER);
}

// Waits for the current round to end or, if none has begun, for the link to open.
static oar_error *await(member *self) {
  double deadline = oar_seconds() + self->base.timeout;
  for (unsigned long attempt = 0;; attempt++) {
    int peer = UNKNOWN_PEER;
    oar_mpi_status status = self->is_in_round ? self->mpi->finish_round(self->link, &peer)
                                              : self->mpi->finish_opening(self->link);
    if (status == OAR_MPI_DONE) self->is_in_round = false;
    if (status != OAR_MPI_PENDING) return error_of(self, status, peer);
    if (oar_backoff(attempt) && oar_seconds() > deadline) return error_of(self, status, peer);
  }
}

// ---- All-reduce ---------------------------------------------------------------------------------

// Starts to send `out` to a peer, and to receive the peer's message into its incoming buffer.
static oar_error *exchange(member *self, int peer, const char *out, int out_bytes, int in_bytes) {
  if (peer == self->base.rank) return NULL;
  self->is_in_round = true;
  oar_mpi_status status =
      self->mpi->exchange(self->link, peer, out, out_bytes, self->incoming[peer], in_bytes);
  return error_of(self, status, peer);
}

// Adds this rank's terms and those that it has received, in the order of the ranks. The sums are
// left in the outgoing buffer that has this rank's own number.
static void add_up(member *self, const char *own, int bytes, oar_dtype dtype) {
  char *sums = self->outgoing[self->base.rank];
  for (int rank = 0; rank < self->base.size; rank++) {
    const char *terms = rank == self->base.rank ? own : self->incoming[rank];
    if (rank == 0) {
      memcpy(sums, terms, (size_t)bytes);
    } else {
      oar_reduce_add(dtype, sums, terms, bytes / (int)oar_dtype_size(dtype));
    }
  }
}

// In one round, every rank sends its whole vector to every other.
static oar_error *reduce_whole(member *self, char *data, int bytes, oar_dtype dtype) {
  char *buffer = self->outgoing[self->base.rank];
  memcpy(buffer, data, (size_t)bytes);
  for (int peer = 0; peer < self->base.size; peer++) {
    OAR_TRY(exchange(self, peer, buffer, bytes, bytes));
  }
  OAR_TRY(await(self));
  add_up(self, data, bytes, dtype);
  memcpy(data, buffer, (size_t)bytes);
  return NULL;
}

typedef struct {
  char *data;
  int bytes;
} slice;

// The slice of a vector that `rank` adds up. It may be empty.
static slice slice_of(const member *self, char *data, int64_t bytes, int rank) {
  int64_t each = oar_round_up(oar_ceil_div(bytes, self->base.size), SLICE_ALIGNMENT);
  int64_t first = oar_min(bytes, rank * each);
  return (slice){.data = data + first, .bytes = (int)oar_min(each, bytes - first)};
}

static oar_error *reduce_scatter(member *self, char *data, int64_t bytes, oar_dtype dtype) {
  const slice own = slice_of(self, data, bytes, self->base.rank);
  for (int peer = 0; peer < self->base.size; peer++) {
    if (peer == self->base.rank) continue;
    const slice theirs = slice_of(self, data, bytes, peer);
    memcpy(self->outgoing[peer], theirs.data, (size_t)theirs.bytes);
    OAR_TRY(exchange(self, peer, self->outgoing[peer], theirs.bytes, own.bytes));
  }
  OAR_TRY(await(self));
  add_up(self, own.data, own.bytes, dtype);
  return NULL;
}

// Sends the slice that reduce_scatter() has summed to every rank, and puts all slices in `data`.
static oar_error *all_gather(member *self, char *data, int64_t bytes) {
  int rank = self->base.rank;
  const char *own_sums = self->outgoing[rank];
  int own_bytes = slice_of(self, data, bytes, rank).bytes;
  for (int peer = 0; peer < self->base.size; peer++) {
    OAR_TRY(exchange(self, peer, own_sums, own_bytes, slice_of(self, data, bytes, peer).bytes));
  }
  OAR_TRY(await(self));
  for (int peer = 0; peer < self->base.size; peer++) {
    const slice target = slice_of(self, data, bytes, peer);
    memcpy(target.data, peer == rank ? own_sums : self->incoming[peer], (size_t)target.bytes);
  }
  return NULL;
}

// Reduces a vector whose slices fit the message buffers.
static oar_error *reduce_part(member *self, char *data, int64_t bytes, oar_dtype dtype) {
  if (bytes <= SHORT_VECTOR_BYTES) return reduce_whole(self, data, (int)bytes, dtype);
  OAR_TRY(reduce_scatter(self, data, bytes, dtype));
  return all_gather(self, data, bytes);
}

static oar_error *refuse_forked_child(void) {
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "a forked process cannot act as its parent's rank: give it an executor of its "
                    "own, with a world_size of 1");
}

static void abandon(oar_communicator *communicator) {
  member *self = (member *)communicator;
  if (self->link && self->process == getpid()) self->mpi->leave(self->link);
  self->link = NULL;
}

static oar_error *all_reduce(oar_communicator *communicator, void *data, int64_t count,
                             oar_dtype dtype) {
  member *self = (member *)communicator;
  if (!self->link) {
    return oar_errorf(OAR_ERROR_DEVICE, "rank %d has left the run, after an earlier error",
                      communicator->rank);
  }
  if (self->process != getpid()) return refuse_forked_child();
  int64_t bytes = count * (int64_t)oar_dtype_size(dtype);
  int64_t part_bytes = (int64_t)communicator->size * SLICE_BYTES;
  oar_error *error = NULL;
  for (int64_t first = 0; first < bytes && !error; first += part_bytes) {
    error = reduce_part(self, (char *)data + first, oar_min(part_bytes, bytes - first), dtype);
  }
  if (error) abandon(communicator);
  return error;
}

// A rank that arrives late can complete an all-reduce from the messages of ranks that have since
// timed out, before it learns that they have. Those ranks do not join this extra round, so the late
// rank fails here instead of applying a step that they have not.
static oar_error *commit_barrier(oar_communicator *communicator) {
  uint8_t token = 0;
  return all_reduce(communicator, &token, 1, OAR_UINT8);
}

// ---- Joining and leaving ------------------------------------------------------------------------

// Sets the local rank and size, by gathering every rank's host name. MPI_Comm_split_type would give
// the same answer, but it cannot time out.
static oar_error *find_local_ranks(oar_communicator *communicator) {
  int own = communicator->rank;
  char(*names)[HOST_NAME_BYTES] = calloc((size_t)communicator->size, HOST_NAME_BYTES);
  if (!names) return oar_out_of_memory();
  gethostname(names[own], HOST_NAME_BYTES - 1);
  int64_t bytes = (int64_t)communicator->size * HOST_NAME_BYTES;
  oar_error *error = all_reduce(communicator, names, bytes, OAR_UINT8);
  for (int rank = 0; rank < communicator->size && !error; rank++) {
    if (rank == own) communicator->local_rank = communicator->local_size;
    if (strcmp(names[rank], names[own]) == 0) communicator->local_size++;
  }
  free(names);
  return error;
}

// Whether `process` was forked from one that has used MPI. MPI does not work in such a child, which
// may also have inherited the plug-in's lock while it was held.
static bool is_forked_child(pid_t process) {
  static _Atomic pid_t first_to_join;
  pid_t first = 0;
  if (atomic_compare_exchange_strong(&first_to_join, &first, process)) return false;
  return first != process;
}

static oar_error *join(member *self, const void *mpi_comm) {
  oar_communicator *base = &self->base;
  if (is_forked_child(self->process)) return refuse_forked_child();
  OAR_TRY(load_plugin(&self->mpi));
  if (!mpi_comm) OAR_TRY(start_mpi(self));
  oar_mpi_status status = self->mpi->open(mpi_comm, &self->link, &base->rank, &base->size);
  OAR_TRY(error_of(self, status, UNKNOWN_PEER));
  OAR_TRY(await(self));
  if (base->size == 1) return NULL;

  self->outgoing = self->mpi->allocate(self->link, 2 * (size_t)base->size * SLICE_BYTES);
  if (!self->outgoing) return oar_out_of_memory();
  self->incoming = self->outgoing + base->size;
  return find_local_ranks(base);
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
      .base = {.spans_processes = true,
               .timeout = timeout,
               .all_reduce = all_reduce,
               .commit_barrier = commit_barrier,
               .abandon = abandon,
               .free = free_member},
      .process = getpid(),
  };
  oar_error *error = join(self, mpi_comm);
  if (error) free_member(&self->base);
  *communicator = error ? NULL : &self->base;
  return error;
}
