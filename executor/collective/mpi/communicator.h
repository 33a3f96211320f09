// Replicas in processes that talk through MPI.
#ifndef OARLOCK_EXECUTOR_COLLECTIVE_MPI_COMMUNICATOR_H_
#define OARLOCK_EXECUTOR_COLLECTIVE_MPI_COMMUNICATOR_H_

#include "executor/collective/communicator.h"

// Joins the ranks of the host's MPI_Comm. If `mpi_comm` is NULL, joins those of the world, and
// starts MPI if need be.
oar_error *oar_communicator_of_mpi(const void *mpi_comm, double timeout,
                                   oar_communicator **communicator);

#endif  // OARLOCK_EXECUTOR_COLLECTIVE_MPI_COMMUNICATOR_H_
