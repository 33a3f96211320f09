// The communicator for replicas that are threads of one process.
#ifndef OARLOCK_EXECUTOR_COLLECTIVE_THREADS_H_
#define OARLOCK_EXECUTOR_COLLECTIVE_THREADS_H_

#include "executor/collective/communicator.h"

// Connects `size` threads, and stores each one's handle in `communicators`. The handles may be
// freed in any order. `timeout` is in seconds.
oar_error *oar_communicator_of_threads(int size, double timeout, oar_communicator **communicators);

#endif  // OARLOCK_EXECUTOR_COLLECTIVE_THREADS_H_
