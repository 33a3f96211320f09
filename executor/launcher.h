// Finds the other processes of a run.
#ifndef OARLOCK_EXECUTOR_LAUNCHER_H_
#define OARLOCK_EXECUTOR_LAUNCHER_H_

#include "executor/collective/communicator.h"

// Joins the processes that the options describe or, if they describe none, those that a launcher
// such as mpirun has started. Stores NULL in `communicator` if this process is the only one.
oar_error *oar_communicator_of_processes(const oar_executor_options *options,
                                         oar_communicator **communicator);

#endif  // OARLOCK_EXECUTOR_LAUNCHER_H_
