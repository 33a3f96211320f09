// Reads and writes back the generators of every replica.
#include "trainer/fit/generator_snapshot.h"

#include "executor/executor.h"
#include "framework/ir/generator.h"

oar_error *oar_generator_snapshot_take(oar_generator_snapshot *snapshot, oar_arena *arena,
                                       oar_executor *executor) {
  snapshot->generators.count = 0;
  oar_feed state;
  for (size_t i = 0; oar_executor_state_at(executor, i, &state); i++) {
    const char *name = oar_generator_name(state.name);
    if (!name) continue;
    for (int replica = 0; replica < oar_executor_replica_count(executor); replica++) {
      oar_saved_generator saved = {.name = name, .replica = replica};
      OAR_TRY(oar_executor_get_generator(executor, replica, name, &saved.state));
      if (!OAR_PUSH(arena, snapshot->generators, saved)) return oar_out_of_memory();
    }
  }
  return NULL;
}

oar_error *oar_generator_snapshot_restore(const oar_generator_snapshot *snapshot,
                                          oar_executor *executor) {
  OAR_EACH (saved, snapshot->generators) {
    OAR_TRY(oar_executor_set_generator(executor, saved->replica, saved->name, &saved->state));
  }
  return NULL;
}
