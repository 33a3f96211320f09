// A communicator connects the replicas of a run, whether they are threads of one process or
// separate processes. As in MPI, each replica holds its own handle and is known by its rank. Only
// one thread at a time may use a handle.
//
// threads.h and mpi/communicator.h make the two kinds, and launcher.h finds the other processes.
#ifndef OARLOCK_EXECUTOR_COLLECTIVE_COMMUNICATOR_H_
#define OARLOCK_EXECUTOR_COLLECTIVE_COMMUNICATOR_H_

#include "base/error.h"

typedef struct oar_communicator oar_communicator;

struct oar_communicator {
  int rank, size;
  int local_rank, local_size;  // The rank and the size among the replicas on this machine.
  bool spans_processes;
  // Whether this rank was the first to abandon a communicator of threads. If so, its error is the
  // cause of the other ranks' errors.
  bool left_first;
  double timeout;  // The limit on any one wait, in seconds.
  // The NCCL id, if the host gave one. Otherwise GPUs make one and share it through all_reduce().
  const void *nccl_id;

  // Replaces a vector in host memory by its element-wise sum over all ranks. Terms are added in the
  // order of the ranks, so every rank gets the same bits. `dtype` may not be a half type or bool.
  // The function is NULL if the communicator has only an NCCL id.
  oar_error *(*all_reduce)(oar_communicator *communicator, void *data, int64_t count,
                           oar_dtype dtype);
  // Waits until every rank has confirmed that it holds the sums of a step. A device calls it before
  // the step writes any state. It is NULL if all_reduce() itself returns only then.
  oar_error *(*commit_barrier)(oar_communicator *communicator);
  // Tells the other ranks that this one will join no more collectives, so that they fail at once
  // instead of waiting for the timeout. It may be NULL.
  void (*abandon)(oar_communicator *communicator);
  // Fails if some rank has abandoned the communicator. A device polls it while it waits for its
  // peers by other means, such as NCCL. It may be NULL.
  oar_error *(*check)(oar_communicator *communicator);
  void (*free)(oar_communicator *communicator);
};

// Adds `count` elements of `terms` to `sums`, as one step of an all-reduce. Integers wrap around.
void oar_reduce_add(oar_dtype dtype, void *restrict sums, const void *restrict terms,
                    int64_t count);

#endif  // OARLOCK_EXECUTOR_COLLECTIVE_COMMUNICATOR_H_
