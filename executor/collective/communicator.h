// The replicas of a run, in this process or in several, as one of them sees them.
#ifndef OARLOCK_EXECUTOR_COLLECTIVE_COMMUNICATOR_H_
#define OARLOCK_EXECUTOR_COLLECTIVE_COMMUNICATOR_H_

#include "base/error.h"

typedef struct oar_team oar_team;

struct oar_team {
  int rank, size;
  int local_rank, local_size;  // Among those on this machine.
  bool spans_processes;
  bool left_first;      // Of a team of threads. Then its error is the cause of the others'.
  double timeout;       // In seconds, for any one wait.
  const void *nccl_id;  // If the host gave one. Otherwise GPUs share one through `sum`.

  // Replaces a vector in host memory by its sum over the team, with the same bits on every rank.
  // `dtype` is no half type and not bool. NULL if the team has only `nccl_id`.
  oar_error *(*sum)(oar_team *team, void *data, int64_t count, oar_dtype dtype);
  // Waits until every rank has said that it holds its sums. It comes before a step writes any
  // state. NULL if a sum itself ends only then.
  oar_error *(*vote)(oar_team *team);
  // Says that this rank will join no more sums, so that the others need not wait. May be NULL.
  void (*abandon)(oar_team *team);
  void (*free)(oar_team *team);
  // Fails if some rank has abandoned the team, for waits that are not sums. May be NULL.
  oar_error *(*check)(oar_team *team);
};

// One rank's part in a sum.
void oar_add_terms(oar_dtype dtype, void *restrict sums, const void *restrict terms, int64_t count);

// Stores a team member for each of `size` threads of this process.
oar_error *oar_team_of_threads(int size, double timeout, oar_team **members);

// The team that the options, or else a launcher's environment, make this process a member of. NULL
// if it is on its own.
oar_error *oar_team_of_processes(const oar_executor_options *options, oar_team **team);

#endif  // OARLOCK_EXECUTOR_COLLECTIVE_COMMUNICATOR_H_
