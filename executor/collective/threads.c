// Replicas that share memory. In a sum, each adds up one slice of everyone's vector, in the order
// of the ranks, and writes the result to all.
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "executor/collective/communicator.h"
#include "framework/ir/tensor.h"

enum { CHUNK_BYTES = 8192 };

typedef struct meeting meeting;

typedef struct {
  alignas(64) oar_communicator communicator;  // First, so that a pointer to it leads here.
  meeting *meeting;
  char *data;
  atomic_uint_fast64_t arrivals;  // At barriers, ever.
  atomic_bool has_left;
} member;

struct meeting {
  atomic_int references;
  atomic_bool is_broken;
  member members[];
};

static void abandon(oar_communicator *communicator) {
  member *self = (member *)communicator;
  communicator->left_first |= !atomic_exchange(&self->meeting->is_broken, true);
  self->has_left = true;
}

static oar_error *wait_for(const member *self, const member *other, uint_fast64_t arrivals) {
  double deadline = 0;
  for (unsigned long turn = 0; other->arrivals < arrivals; turn++) {
    if (other->has_left && other->arrivals < arrivals) {
      return oar_errorf(OAR_ERROR_DEVICE, "replica %d has stopped", other->communicator.rank);
    }
    if (!oar_backoff(turn)) continue;
    if (deadline == 0) deadline = oar_seconds() + self->communicator.timeout;
    if (oar_seconds() < deadline) continue;
    return oar_errorf(OAR_ERROR_DEVICE, "replica %d has not answered within %s s",
                      other->communicator.rank, oar_number(self->communicator.timeout).text);
  }
  return NULL;
}

static oar_error *check(oar_communicator *communicator) {
  for (int rank = 0; rank < communicator->size; rank++) {
    if (!((member *)communicator)->meeting->members[rank].has_left) continue;
    return oar_errorf(OAR_ERROR_DEVICE, "replica %d has stopped", rank);
  }
  return NULL;
}

static oar_error *barrier(member *self) {
  OAR_TRY(check(&self->communicator));
  uint_fast64_t arrivals = ++self->arrivals;
  for (int rank = 0; rank < self->communicator.size; rank++) {
    OAR_TRY(wait_for(self, &self->meeting->members[rank], arrivals));
  }
  return NULL;
}

static oar_error *sum(oar_communicator *communicator, void *data, int64_t count, oar_dtype dtype) {
  member *self = (member *)communicator, *members = self->meeting->members;
  self->data = data;
  OAR_TRY(barrier(self));
  int64_t size = (int64_t)oar_dtype_size(dtype), chunk = CHUNK_BYTES / size;
  int64_t slice = oar_round_up(oar_ceil_div(count, communicator->size), 64);
  int64_t end = oar_min(count, (communicator->rank + 1) * slice);
  for (int64_t first = communicator->rank * slice; first < end; first += chunk) {
    int64_t length = oar_min(chunk, end - first);
    char *sums = members[0].data + first * size;
    for (int rank = 1; rank < communicator->size; rank++) {
      oar_reduce_add(dtype, sums, members[rank].data + first * size, length);
    }
    for (int rank = 1; rank < communicator->size; rank++) {
      memcpy(members[rank].data + first * size, sums, (size_t)(length * size));
    }
  }
  return barrier(self);
}

static void leave(oar_communicator *communicator) {
  meeting *shared = ((member *)communicator)->meeting;
  if (--shared->references == 0) free(shared);
}

oar_error *oar_communicator_of_threads(int size, double timeout, oar_communicator **members) {
  meeting *shared = aligned_alloc(alignof(meeting), sizeof *shared + (size_t)size * sizeof(member));
  if (!shared) return oar_out_of_memory();
  atomic_init(&shared->references, size);
  atomic_init(&shared->is_broken, false);
  for (int rank = 0; rank < size; rank++) {
    const oar_communicator communicator = {.rank = rank,
                                           .size = size,
                                           .local_rank = rank,
                                           .local_size = size,
                                           .timeout = timeout,
                                           .all_reduce = sum,
                                           .abandon = abandon,
                                           .free = leave,
                                           .check = check};
    shared->members[rank] = (member){.communicator = communicator, .meeting = shared};
    members[rank] = &shared->members[rank].communicator;
  }
  return NULL;
}
