// Chooses how a process joins the others: by the host's MPI communicator, by the host's NCCL id, or
// by the environment variables that a launcher has set. If a launcher says that this process is one
// of several, it either joins them or fails. It never trains alone unnoticed.
#include "executor/launcher.h"

#include <limits.h>
#include <stdlib.h>

#include "base/arena.h"
#include "executor/collective/mpi/communicator.h"

// The value of an environment variable, or -1 if it is not set to a non-negative int.
static int number_in(const char *variable) {
  const char *text = getenv(variable);
  if (!text) return -1;
  char *end;
  long number = strtol(text, &end, 10);
  bool is_valid = end != text && number >= 0 && number <= INT_MAX;
  return is_valid ? (int)number : -1;
}

static void drop(oar_communicator **communicator) {
  (*communicator)->free(*communicator);
  *communicator = NULL;
}

// ---- Processes that a launcher started ----------------------------------------------------------

typedef struct {
  const char *variable;  // The environment variable that gives the number of processes.
  int size;              // The variable's value, or -1.
  // Whether MPI can connect these processes. Under other launchers, MPI_Init would make a world of
  // one process, or end the process.
  bool supports_mpi;
} launcher_info;

static launcher_info read_launcher(const char *variable, bool supports_mpi) {
  return (launcher_info){
      .variable = variable, .size = number_in(variable), .supports_mpi = supports_mpi};
}

// SLURM_NTASKS is also set for a job's batch script, which is one process. So it counts only within
// a job step, which is what srun starts.
static const char *slurm_size_variable(void) {
  bool is_in_job_step = number_in("SLURM_STEP_ID") >= 0 || number_in("SLURM_PROCID") > 0;
  if (is_in_job_step && !getenv("SLURM_STEP_NUM_TASKS")) return "SLURM_NTASKS";
  return "SLURM_STEP_NUM_TASKS";
}

// Launchers nest, as mpirun does within a Slurm job, so they are tried from the innermost outward.
static launcher_info find_launcher(void) {
  const launcher_info mpirun = read_launcher("OMPI_COMM_WORLD_SIZE", true);
  const launcher_info torchrun = read_launcher("WORLD_SIZE", false);
  // A script under mpirun may set torchrun's variables to mirror mpirun's.
  if (getenv("RANK") && torchrun.size > 1 && torchrun.size != mpirun.size) return torchrun;
  if (mpirun.size > 0) return mpirun;

  bool has_pmix = getenv("PMIX_RANK") != NULL;
  const launcher_info pmi = read_launcher("PMI_SIZE", has_pmix);
  if (pmi.size > 0) return pmi;
  const launcher_info slurm = read_launcher(slurm_size_variable(), has_pmix);
  if (slurm.size > 0) return slurm;
  return (launcher_info){.size = 1};
}

static oar_error *join_launch(double timeout, oar_communicator **communicator) {
  const launcher_info found = find_launcher();
  if (found.size == 1) return NULL;
  if (found.supports_mpi) {
    OAR_TRY(oar_communicator_of_mpi(NULL, timeout, communicator));
    if ((*communicator)->size == found.size) return NULL;
    drop(communicator);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "%s says that this is one of %d processes, but it cannot reach the others: "
                    "start them with Open MPI's mpirun or srun --mpi=pmix, give the executor a "
                    "rank, world_size and nccl_id, or run on its own with --alone (world_size 1)",
                    found.variable, found.size);
}

// ---- Processes that the host describes ----------------------------------------------------------

static void free_communicator(oar_communicator *communicator) { free(communicator); }

// The local rank chooses the GPU, and NCCL can exchange nothing until the GPU is chosen. So only a
// launcher can supply it. Without one, all ranks are taken to be on this machine.
static int local_rank_of(int rank) {
  const char *variables[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"};
  for (size_t i = 0; i < OAR_COUNT(variables); i++) {
    int local_rank = number_in(variables[i]);
    if (local_rank >= 0) return local_rank;
  }
  return rank;
}

// This communicator has no collectives of its own. The device makes an NCCL communicator from it.
static oar_error *join_by_nccl_id(const oar_executor_options *options,
                                  oar_communicator **communicator) {
  if (options->rank < 0 || options->rank >= options->world_size) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "rank %d is outside a world of size %d", options->rank,
                      options->world_size);
  }
  if (options->world_size == 1) return NULL;
  if (!options->nccl_id) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "rank and world_size need an nccl_id, by which the ranks find each other");
  }
  *communicator = malloc(sizeof **communicator);
  if (!*communicator) return oar_out_of_memory();
  int local_rank = local_rank_of(options->rank);
  **communicator = (oar_communicator){
      .rank = options->rank,
      .size = options->world_size,
      .local_rank = local_rank,
      .local_size = local_rank + 1,  // A lower bound on the processes on this machine.
      .spans_processes = true,
      .timeout = options->timeout,
      .nccl_id = options->nccl_id,
      .free = free_communicator};
  return NULL;
}

static oar_error *join_by_mpi_comm(const oar_executor_options *options,
                                   oar_communicator **communicator) {
  OAR_TRY(oar_communicator_of_mpi(options->mpi_communicator, options->timeout, communicator));
  if ((*communicator)->size == 1) drop(communicator);
  return NULL;
}

oar_error *oar_communicator_of_processes(const oar_executor_options *options,
                                         oar_communicator **communicator) {
  *communicator = NULL;
  bool has_rank = options->nccl_id || options->world_size || options->rank;
  if (options->mpi_communicator && has_rank) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "give either an mpi_communicator, or a rank, world_size and nccl_id");
  }
  if (options->mpi_communicator) return join_by_mpi_comm(options, communicator);
  if (has_rank) return join_by_nccl_id(options, communicator);
  return join_launch(options->timeout, communicator);
}
