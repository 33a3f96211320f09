// The replicas of one process. A replica is a copy of the model that computes one shard of each
// batch, with a device and a thread of its own. A run that is not data-parallel has one replica.
#ifndef OARLOCK_EXECUTOR_REPLICAS_H_
#define OARLOCK_EXECUTOR_REPLICAS_H_

#include "base/thread_pool.h"
#include "executor/device_list.h"

typedef struct {
  oar_device *device;
  oar_communicator *communicator;  // NULL if the run has one replica.
} oar_replica;

// Initialise it as {0}.
typedef struct {
  const oar_device_kind *kind;
  oar_replica items[OAR_MAX_REPLICAS];
  int count;
  oar_thread_pool *threads;  // A thread for each replica. The first replica uses the caller's.
  // If the run has several processes, each has one replica, and this is that replica's
  // communicator. Otherwise it is NULL.
  oar_communicator *processes;
} oar_replicas;

// Joins any other processes, and opens the devices that `options` names. The options must outlive
// the replicas. Call oar_replicas_close() even if this fails.
oar_error *oar_replicas_open(oar_replicas *replicas, const oar_executor_options *options,
                             bool poison);
void oar_replicas_close(oar_replicas *replicas);

// One replica's part of a call. `replica` is its index in this process.
typedef oar_error *oar_replica_task(void *context, int replica);

// Runs `task` for all replicas at once, each on its thread, and returns the first error. The tasks
// must not wait for each other.
oar_error *oar_replicas_run(oar_replicas *replicas, oar_replica_task *task, void *context);
// Works as oar_replicas_run() does, for tasks that communicate. A replica whose task fails abandons
// its communicator, so that the others do not wait for it. After that, no collective call succeeds.
oar_error *oar_replicas_run_collective(oar_replicas *replicas, oar_replica_task *task,
                                       void *context);

// The rank of this process's first replica.
int oar_replicas_rank(const oar_replicas *replicas);
// The number of replicas in all processes.
int oar_replicas_world_size(const oar_replicas *replicas);

// Whether a replica of this process has abandoned the others in it, after an error.
bool oar_replicas_lost_one(const oar_replicas *replicas);

#endif  // OARLOCK_EXECUTOR_REPLICAS_H_
