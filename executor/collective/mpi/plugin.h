// The interface of liboarlock_mpi.so, the plug-in that sends messages between ranks. Only the
// plug-in calls MPI, so the library itself runs where MPI is not installed. None of these calls
// blocks: the caller polls, and so can give up at its own deadline.
#ifndef OARLOCK_EXECUTOR_COLLECTIVE_MPI_PLUGIN_H_
#define OARLOCK_EXECUTOR_COLLECTIVE_MPI_PLUGIN_H_

#include "oarlock.h"

// A private duplicate of an MPI communicator, so that Oarlock's messages never meet the host's.
// Ranks talk over a link in rounds. In a round, each sends one message to every other rank and
// receives one from it. One thread at a time may use a link.
typedef struct oar_mpi_link oar_mpi_link;

typedef enum {
  OAR_MPI_DONE,
  OAR_MPI_PENDING,  // The operation is under way. Call the function again.
  OAR_MPI_PEER_HAS_LEFT,
  OAR_MPI_FAILED,  // failure() says why.
} oar_mpi_status;

typedef struct {
  const char *version;  // The OAR_VERSION that the plug-in was built with.
  // Describes the calling thread's latest failure.
  const char *(*failure)(void);

  // Starts MPI, unless it is running. If the plug-in starts MPI, it also finalizes MPI when the
  // process exits, and then waits at most `timeout` seconds for the other ranks.
  oar_mpi_status (*start)(double timeout);
  // Begins to make a link from the MPI_Comm at `mpi_comm`, or from MPI_COMM_WORLD if that is NULL.
  oar_mpi_status (*open)(const void *mpi_comm, oar_mpi_link **link, int *rank, int *size);
  // Polls until every rank has opened the link.
  oar_mpi_status (*finish_opening)(oar_mpi_link *link);
  // Allocates the memory for a link's messages, or returns NULL. Call it once. The link owns the
  // memory, because the transfers of a failed round cannot be cancelled and may go on using it.
  void *(*allocate)(oar_mpi_link *link, size_t bytes);

  // Starts this round's send to one peer and receive from it. Both buffers are in that memory.
  oar_mpi_status (*exchange)(oar_mpi_link *link, int peer, const void *out, int out_bytes, void *in,
                             int in_bytes);
  // Polls the round. Unless the round is done, sets `peer` to a rank that is holding it up.
  oar_mpi_status (*finish_round)(oar_mpi_link *link, int *peer);

  // Tells the peers that this rank will join no more rounds. The link may not be used afterwards.
  void (*leave)(oar_mpi_link *link);
  // Records that some rank has missed a deadline, so that the process does not wait for that rank
  // a second time when it exits.
  void (*mark_timed_out)(void);
} oar_mpi_plugin;

// The plug-in's one exported symbol.
extern const oar_mpi_plugin oar_mpi;

#endif  // OARLOCK_EXECUTOR_COLLECTIVE_MPI_PLUGIN_H_
