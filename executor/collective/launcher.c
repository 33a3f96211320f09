// Finds the other processes of a run: from the options, or else from what a launcher has left in
// the environment. A process that a launcher calls one of several joins them or refuses.
#include <limits.h>
#include <stdlib.h>

#include "base/arena.h"
#include "executor/collective/mpi/communicator.h"

// -1 if it is not set to a count.
static int number_in(const char *variable) {
  const char *text = getenv(variable);
  char *end;
  long number = text ? strtol(text, &end, 10) : -1;
  return number >= 0 && number <= INT_MAX && end != text ? (int)number : -1;
}

// ---- A launcher's processes ---------------------------------------------------------------------

typedef struct {
  const char *variable;  // That gives the size.
  int size;
  bool starts_mpi;  // Elsewhere, MPI_Init makes a world of one or ends the process.
} launch;

// SLURM_NTASKS is also set for a job's batch script, which is one process and no step.
static bool is_in_slurm_step(void) {
  return number_in("SLURM_STEP_ID") >= 0 || number_in("SLURM_PROCID") > 0;
}

// Launchers nest, as mpirun does in a Slurm job, so the innermost comes first.
static launch find_launch(void) {
  const launch mpirun = {"OMPI_COMM_WORLD_SIZE", number_in("OMPI_COMM_WORLD_SIZE"), true};
  const launch torchrun = {"WORLD_SIZE", getenv("RANK") ? number_in("WORLD_SIZE") : -1};
  if (torchrun.size > 1 && torchrun.size != mpirun.size) return torchrun;
  if (mpirun.size > 0) return mpirun;
  const char *slurm = "SLURM_STEP_NUM_TASKS";
  if (!getenv(slurm) && is_in_slurm_step()) slurm = "SLURM_NTASKS";
  const char *others[] = {"PMI_SIZE", slurm};
  for (size_t i = 0; i < OAR_COUNT(others); i++) {
    int size = number_in(others[i]);
    if (size > 0) return (launch){others[i], size, getenv("PMIX_RANK") != NULL};
  }
  return (launch){.size = 1};
}

static oar_error *join_launch(double timeout, oar_communicator **communicator) {
  launch found = find_launch();
  if (found.size == 1) return NULL;
  if (found.starts_mpi) {
    OAR_TRY(oar_communicator_of_mpi(NULL, timeout, communicator));
    if ((*communicator)->size == found.size) return NULL;
    (*communicator)->free(*communicator);
    *communicator = NULL;
  }
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "%s says that this is one of %d processes, but it cannot reach the others: "
                    "start them with Open MPI's mpirun or srun --mpi=pmix, give the executor a "
                    "rank, world_size and nccl_id, or run on its own with --alone (world_size 1)",
                    found.variable, found.size);
}

// ---- The host's own -----------------------------------------------------------------------------

static void free_communicator(oar_communicator *communicator) { free(communicator); }

// Nothing can be exchanged until the rank has its GPU, so only a launcher can say which that is.
static int local_rank_of(int rank) {
  const char *variables[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"};
  for (size_t i = 0; i < OAR_COUNT(variables); i++) {
    if (number_in(variables[i]) >= 0) return number_in(variables[i]);
  }
  return rank;
}

static oar_error *join_by_nccl_id(const oar_executor_options *options,
                                  oar_communicator **communicator) {
  if (options->rank < 0 || options->rank >= options->world_size) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "rank %d is outside a world of size %d", options->rank,
                      options->world_size);
  }
  if (options->world_size == 1) return NULL;
  if (!options->nccl_id) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "rank and world_size need an nccl_id to meet by");
  }
  *communicator = malloc(sizeof **communicator);
  if (!*communicator) return oar_out_of_memory();
  int local_rank = local_rank_of(options->rank);
  **communicator = (oar_communicator){.rank = options->rank,
                                      .size = options->world_size,
                                      .local_rank = local_rank,
                                      .local_size = local_rank + 1,
                                      .spans_processes = true,
                                      .timeout = options->timeout,
                                      .nccl_id = options->nccl_id,
                                      .free = free_communicator};
  return NULL;
}

oar_error *oar_communicator_of_processes(const oar_executor_options *options,
                                         oar_communicator **communicator) {
  *communicator = NULL;
  bool has_rank = options->nccl_id || options->world_size || options->rank;
  if (!options->mpi_communicator) {
    return has_rank ? join_by_nccl_id(options, communicator)
                    : join_launch(options->timeout, communicator);
  }
  if (has_rank) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "give either an mpi_communicator, or a rank, world_size and nccl_id");
  }
  OAR_TRY(oar_communicator_of_mpi(options->mpi_communicator, options->timeout, communicator));
  if ((*communicator)->size > 1) return NULL;
  (*communicator)->free(*communicator);
  *communicator = NULL;
  return NULL;
}
