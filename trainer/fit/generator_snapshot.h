// A copy of all of an executor's random generators. Inference may draw random numbers, so a pass
// over data that must leave no trace takes a snapshot before it and restores the snapshot after.
#ifndef OARLOCK_TRAINER_FIT_GENERATOR_SNAPSHOT_H_
#define OARLOCK_TRAINER_FIT_GENERATOR_SNAPSHOT_H_

#include "base/arena.h"

typedef struct {
  const char *name;
  int replica;
  oar_generator state;
} oar_saved_generator;

// Starts as {0}.
typedef struct {
  OAR_LIST(oar_saved_generator) generators;
} oar_generator_snapshot;

// Copies the generators of this process's replicas into `arena`. Taking a snapshot again reuses the
// same memory.
oar_error *oar_generator_snapshot_take(oar_generator_snapshot *snapshot, oar_arena *arena,
                                       oar_executor *executor);

oar_error *oar_generator_snapshot_restore(const oar_generator_snapshot *snapshot,
                                          oar_executor *executor);

#endif  // OARLOCK_TRAINER_FIT_GENERATOR_SNAPSHOT_H_
