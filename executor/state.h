// An executor's state: the tensors that last from step to step, which are parameters, optimizers'
// moments and counts, and random generators. Each replica's device holds a copy of every one.
#ifndef OARLOCK_EXECUTOR_STATE_H_
#define OARLOCK_EXECUTOR_STATE_H_

#include "base/hash_table.h"
#include "executor/replicas.h"

// Where the value of a state came from, before any steps updated it.
typedef enum {
  OAR_SOURCE_INITIALIZER,
  OAR_SOURCE_AWAITED,  // The state is a pretrained parameter that the host has yet to write.
  OAR_SOURCE_HOST,     // The host has written or loaded it.
} oar_state_source;

// Initialise it as {0}. A state is known by its index in `states`.
typedef struct {
  const oar_replicas *replicas;
  const oar_program *program;  // This and the seed decide the initial values.
  uint64_t seed;
  OAR_LIST(const oar_state *) states;
  oar_hash_table by_name;              // Maps each name to its item in `states`.
  void **addresses[OAR_MAX_REPLICAS];  // For each replica, the device address of each state.
  oar_state_source *sources;           // One for each state.
  size_t awaited_count;                // The number of states whose source is OAR_SOURCE_AWAITED.
  double bytes;                        // The size of one replica's states.
} oar_state_store;

// Allocates each state of `complete` on each replica, and initialises those that are not
// pretrained. The arena, the replicas, the program and the graph must outlive the store. Call
// oar_state_store_free() even if this fails.
oar_error *oar_state_store_create(oar_state_store *store, oar_arena *arena,
                                  const oar_replicas *replicas, const oar_program *program,
                                  const oar_graph *complete, uint64_t seed);
void oar_state_store_free(oar_state_store *store);

// Finds the index of the state with this name, and returns false if there is none.
bool oar_state_store_find(const oar_state_store *store, const char *name, size_t *index);
// The address of the named state on a replica's device, or NULL if there is no such state.
void *oar_state_store_address(const oar_state_store *store, int replica, const char *name);

// Copies a state from the first replica into host memory.
oar_error *oar_state_store_read(const oar_state_store *store, size_t index, void *target);
// Copies a state from host memory to every replica, and makes the host its source.
oar_error *oar_state_store_write(oar_state_store *store, size_t index, const void *data);

// Fails if this state is a pretrained parameter that still awaits its weights.
oar_error *oar_state_store_require(const oar_state_store *store, size_t index);
// Fails if any state is such a parameter. It takes constant time when none is.
oar_error *oar_state_store_require_all(const oar_state_store *store);
// Gives every such parameter the value of its initializer.
oar_error *oar_state_store_stop_waiting(oar_state_store *store);

#endif  // OARLOCK_EXECUTOR_STATE_H_
