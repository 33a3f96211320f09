// The replicas of a run, in this process or in several, as one of them sees them.
#ifndef OARLOCK_EXECUTOR_COLLECTIVE_COMMUNICATOR_H_
#define OARLOCK_EXECUTOR_COLLECTIVE_COMMUNICATOR_H_

#include "base/error.h"

typedef struct oar_communicator oar_communicator;

struct oar_communicator {
  int rank, size;
  int local_rank, local_size;  // Among those on this machine.
  bool spans_processes;
  bool left_first;      // Of a communicator of threads. Then its error is the cause of the others'.
  double timeout;       // In seconds, for any one wait.
  const void *nccl_id;  // If the host gave one. Otherwise GPUs share one through `sum`.

  // Replaces a vector in host memory by its sum over the communicator, with the same bits on every
  // rank. `dtype` is no half type and not bool. NULL if the communicator has only `nccl_id`.
  oar_error *(*all_reduce)(oar_communicator *communicator, void *data, int64_t count,
                           oar_dtype dtype);
  // Waits until every rank has said that it holds its sums. It comes before a step writes any
  // state. NULL if a sum itself ends only then.
  oar_error *(*commit_barrier)(oar_communicator *communicator);
  // Says that this rank will join no more sums, so that the others need not wait. May be NULL.
  void (*abandon)(oar_communicator *communicator);
  void (*free)(oar_communicator *communicator);
  // Fails if some rank has abandoned the communicator, for waits that are not sums. May be NULL.
  oar_error *(*check)(oar_communicator *communicator);
};

// One rank's part in a sum.
void oar_reduce_add(oar_dtype dtype, void *restrict sums, const void *restrict terms,
                    int64_t count);

// Stores a communicator member for each of `size` threads of this process.
oar_error *oar_communicator_of_threads(int size, double timeout, oar_communicator **members);

// The communicator that the options, or else a launcher's environment, make this process a member
// of. NULL if it is on its own.
oar_error *oar_communicator_of_processes(const oar_executor_options *options,
                                         oar_communicator **communicator);

#endif  // OARLOCK_EXECUTOR_COLLECTIVE_COMMUNICATOR_H_
