// Replicas in several processes.
#include <stdlib.h>

#include "executor/team.h"

static void free_team(oar_team *team) { free(team); }

oar_error *oar_team_of_processes(const oar_executor_options *options, oar_team **result) {
  *result = NULL;
  if (!options->nccl_id && !options->world_size && !options->rank) return NULL;
  if (options->rank < 0 || options->rank >= options->world_size) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "rank %d is outside a world of size %d", options->rank,
                      options->world_size);
  }
  if (options->world_size == 1) return NULL;
  if (!options->nccl_id) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "rank and world_size need an nccl_id to meet by");
  }
  oar_team *team = malloc(sizeof *team);
  if (!team) return oar_out_of_memory();
  *team = (oar_team){options->rank,    options->world_size, 0, 1, true, options->timeout,
                     options->nccl_id, .free = free_team};
  *result = team;
  return NULL;
}
