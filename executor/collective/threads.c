// All-reduce in shared memory, as a reduce-scatter and an all-gather between two barriers. Each
// rank adds up one slice of every rank's vector, in the order of the ranks, and writes that slice
// of the result into all the vectors. The barriers poll, so that they can time out.
#include "executor/collective/threads.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "framework/ir/tensor.h"

enum {
  CACHE_LINE = 64,
  SLICE_MULTIPLE = 64,  // Slices are multiples of this many elements, to share few cache lines.
  CHUNK_BYTES = 8192,   // A chunk of sums stays in the L1 cache until it has been copied out.
};

typedef struct thread_group thread_group;

typedef struct {
  alignas(CACHE_LINE) oar_communicator base;  // Must be first, so that a handle can be cast.
  thread_group *group;
  char *data;                     // This rank's vector in the current all-reduce.
  atomic_uint_fast64_t arrivals;  // The number of barriers that this rank has ever reached.
  atomic_bool has_left;
} member;

struct thread_group {
  atomic_int references;
  atomic_bool is_broken;  // Whether any member has left.
  member members[];
};

// ---- Barriers -----------------------------------------------------------------------------------

static oar_error *stopped(int rank) {
  return oar_errorf(OAR_ERROR_DEVICE, "replica %d has stopped", rank);
}

static void abandon(oar_communicator *communicator) {
  member *self = (member *)communicator;
  bool was_broken = atomic_exchange(&self->group->is_broken, true);
  if (!was_broken) communicator->left_first = true;
  self->has_left = true;
}

static oar_error *check(oar_communicator *communicator) {
  const member *members = ((member *)communicator)->group->members;
  for (int rank = 0; rank < communicator->size; rank++) {
    if (members[rank].has_left) return stopped(rank);
  }
  return NULL;
}

// Waits until `other` has reached its barrier number `arrivals`.
static oar_error *wait_for(const member *other, uint_fast64_t arrivals, double timeout) {
  double deadline = 0;  // Most waits are too short to need the clock.
  for (unsigned long attempt = 0; other->arrivals < arrivals; attempt++) {
    // The count is read again, as the other rank may have arrived just before it left.
    if (other->has_left && other->arrivals < arrivals) return stopped(other->base.rank);
    if (!oar_backoff(attempt)) continue;
    if (deadline == 0) deadline = oar_seconds() + timeout;
    if (oar_seconds() >= deadline) {
      return oar_errorf(OAR_ERROR_DEVICE, "replica %d has not answered within %s s",
                        other->base.rank, oar_number(timeout).text);
    }
  }
  return NULL;
}

static oar_error *barrier(member *self) {
  OAR_TRY(check(&self->base));
  uint_fast64_t arrivals = ++self->arrivals;
  for (int rank = 0; rank < self->base.size; rank++) {
    OAR_TRY(wait_for(&self->group->members[rank], arrivals, self->base.timeout));
  }
  return NULL;
}

// ---- All-reduce ---------------------------------------------------------------------------------

// Sums `count` elements, starting at `first`, in rank 0's vector, and copies them to the others.
static void reduce_chunk(const member *self, int64_t first, int64_t count, oar_dtype dtype) {
  const member *members = self->group->members;
  size_t offset = (size_t)first * oar_dtype_size(dtype);
  size_t bytes = (size_t)count * oar_dtype_size(dtype);
  char *sums = members[0].data + offset;
  for (int rank = 1; rank < self->base.size; rank++) {
    oar_reduce_add(dtype, sums, members[rank].data + offset, count);
  }
  for (int rank = 1; rank < self->base.size; rank++) {
    memcpy(members[rank].data + offset, sums, bytes);
  }
}

static oar_error *all_reduce(oar_communicator *communicator, void *data, int64_t count,
                             oar_dtype dtype) {
  member *self = (member *)communicator;
  self->data = data;
  OAR_TRY(barrier(self));

  int64_t slice = oar_round_up(oar_ceil_div(count, communicator->size), SLICE_MULTIPLE);
  int64_t start = communicator->rank * slice;
  int64_t end = oar_min(count, start + slice);
  int64_t chunk = CHUNK_BYTES / (int64_t)oar_dtype_size(dtype);
  for (int64_t first = start; first < end; first += chunk) {
    reduce_chunk(self, first, oar_min(chunk, end - first), dtype);
  }
  // Past this barrier every rank holds all the sums, so no separate commit barrier is needed.
  return barrier(self);
}

// ---- Creating and freeing -----------------------------------------------------------------------

static void free_member(oar_communicator *communicator) {
  thread_group *group = ((member *)communicator)->group;
  if (--group->references == 0) free(group);
}

oar_error *oar_communicator_of_threads(int size, double timeout, oar_communicator **communicators) {
  size_t bytes = sizeof(thread_group) + (size_t)size * sizeof(member);
  thread_group *group = aligned_alloc(alignof(thread_group), bytes);
  if (!group) return oar_out_of_memory();
  atomic_init(&group->references, size);
  atomic_init(&group->is_broken, false);
  for (int rank = 0; rank < size; rank++) {
    const oar_communicator base = {.rank = rank,
                                   .size = size,
                                   .local_rank = rank,
                                   .local_size = size,
                                   .timeout = timeout,
                                   .all_reduce = all_reduce,
                                   .abandon = abandon,
                                   .check = check,
                                   .free = free_member};
    group->members[rank] = (member){.base = base, .group = group};
    communicators[rank] = &group->members[rank].base;
  }
  return NULL;
}
