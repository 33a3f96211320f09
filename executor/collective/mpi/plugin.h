// What liboarlock_mpi.so offers: messages between ranks, in calls of which none blocks. It alone
// links against MPI, so the library runs where there is none.
#ifndef OARLOCK_EXECUTOR_COLLECTIVE_MPI_PLUGIN_H_
#define OARLOCK_EXECUTOR_COLLECTIVE_MPI_PLUGIN_H_

#include "oarlock.h"

// A communicator of our own, so that our messages never meet the host's. Ranks talk in rounds: each
// sends one message to every other and receives one from it.
typedef struct oar_mpi_link oar_mpi_link;

typedef enum {
  OAR_MPI_DONE,
  OAR_MPI_PENDING,  // Call again.
  OAR_MPI_PEER_HAS_LEFT,
  OAR_MPI_FAILED,  // failure() says why.
} oar_mpi_status;

typedef struct {
  const char *version;           // OAR_VERSION.
  const char *(*failure)(void);  // This thread's last.

  // Starts MPI, unless it runs already. It then ends as the process exits, which waits `timeout`
  // seconds at most for the other ranks.
  oar_mpi_status (*start)(double timeout);
  // Begins to copy the MPI_Comm at `communicator`, or the world if that is NULL.
  oar_mpi_status (*open)(const void *communicator, oar_mpi_link **link, int *rank, int *size);
  oar_mpi_status (*finish_opening)(oar_mpi_link *link);
  // Memory for messages, asked for once. A round that fails cannot be called off, so it lasts until
  // MPI is done with the link. NULL if there is none.
  void *(*allocate)(oar_mpi_link *link, size_t bytes);

  // Begins a round with one peer, in that memory.
  oar_mpi_status (*exchange)(oar_mpi_link *link, int peer, const void *out, int out_bytes, void *in,
                             int in_bytes);
  // Unless the round is done, sets `peer` to the one that holds it up.
  oar_mpi_status (*finish_round)(oar_mpi_link *link, int *peer);

  // Tells the peers that this rank joins no more rounds, and gives the link up.
  void (*leave)(oar_mpi_link *link);
  // Says that a rank has missed a deadline, so that the process need not wait for it again to exit.
  void (*mark_timed_out)(void);
} oar_mpi_plugin;

extern const oar_mpi_plugin oar_mpi;

#endif  // OARLOCK_EXECUTOR_COLLECTIVE_MPI_PLUGIN_H_
