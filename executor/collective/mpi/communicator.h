// The communicator for replicas that are separate processes and talk through MPI.
#ifndef OARLOCK_EXECUTOR_COLLECTIVE_MPI_COMMUNICATOR_H_
#define OARLOCK_EXECUTOR_COLLECTIVE_MPI_COMMUNICATOR_H_

#include "executor/collective/communicator.h"

// Joins the ranks of the MPI_Comm that `mpi_comm` points to. If `mpi_comm` is NULL, joins those of
// MPI_COMM_WORLD, and starts MPI if the host has not. Every rank must call it. `timeout` is in
// seconds.
oar_error *oar_communicator_of_mpi(const void *mpi_comm, double timeout,
                                   oar_communicator **communicator);

#endif  // OARLOCK_EXECUTOR_COLLECTIVE_MPI_COMMUNICATOR_H_
