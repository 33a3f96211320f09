// Allocates, initialises and copies the state on the replicas' devices.
#include "executor/state.h"

#include <stdlib.h>

#include "executor/memory_check.h"
#include "framework/ir/generator.h"
#include "framework/ir/initializer.h"

static size_t bytes_of(const oar_state_store *store, size_t index) {
  return oar_byte_count(&store->states.items[index]->type);
}

bool oar_state_store_find(const oar_state_store *store, const char *name, size_t *index) {
  const oar_state *const *item = oar_hash_table_get(&store->by_name, name);
  if (!item) return false;
  *index = (size_t)(item - store->states.items);
  return true;
}

void *oar_state_store_address(const oar_state_store *store, int replica, const char *name) {
  size_t index = 0;
  return oar_state_store_find(store, name, &index) ? store->addresses[replica][index] : NULL;
}

// ---- Pretrained parameters ----------------------------------------------------------------------

static void set_source(oar_state_store *store, size_t index, oar_state_source source) {
  if (store->sources[index] == OAR_SOURCE_AWAITED) store->awaited_count--;
  if (source == OAR_SOURCE_AWAITED) store->awaited_count++;
  store->sources[index] = source;
}

oar_error *oar_state_store_require(const oar_state_store *store, size_t index) {
  if (store->sources[index] != OAR_SOURCE_AWAITED) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "parameter \"%s\" is pretrained, and has not been given its weights; pass "
                    "state= or call load() in Python, or train with --init-from",
                    store->states.items[index]->name);
}

oar_error *oar_state_store_require_all(const oar_state_store *store) {
  if (!store->awaited_count) return NULL;
  for (size_t i = 0; i < store->states.count; i++) OAR_TRY(oar_state_store_require(store, i));
  return NULL;
}

// ---- Copying ------------------------------------------------------------------------------------

static oar_error *write_to_replicas(const oar_state_store *store, size_t index, const void *data) {
  const oar_replicas *replicas = store->replicas;
  size_t bytes = bytes_of(store, index);
  if (!bytes) return NULL;
  for (int i = 0; i < replicas->count; i++) {
    void *address = store->addresses[i][index];
    if (address == data) continue;  // This replica's copy was initialised in place.
    OAR_TRY(replicas->kind->write(replicas->items[i].device, address, data, bytes));
  }
  return NULL;
}

oar_error *oar_state_store_write(oar_state_store *store, size_t index, const void *data) {
  set_source(store, index, OAR_SOURCE_HOST);
  return write_to_replicas(store, index, data);
}

oar_error *oar_state_store_read(const oar_state_store *store, size_t index, void *target) {
  const oar_replicas *replicas = store->replicas;
  size_t bytes = bytes_of(store, index);
  if (!bytes) return NULL;
  return replicas->kind->read(replicas->items[0].device, store->addresses[0][index], target, bytes);
}

// ---- Creating and freeing -----------------------------------------------------------------------

static bool starts_at_zero(const oar_program *program, const oar_state *state) {
  const oar_initializer *initializer = oar_initializer_for(program, state);
  bool is_constant =
      initializer->type == OAR_INIT_DEFAULT || initializer->type == OAR_INIT_CONSTANT;
  return !state->data && is_constant && initializer->value == 0;
}

static oar_error *initialize(const oar_state_store *store, size_t index) {
  const oar_state *state = store->states.items[index];
  if (state->role == OAR_STATE_GENERATOR) {
    const oar_generator start = oar_seeded_generator(store->seed);
    return write_to_replicas(store, index, &start);
  }
  size_t bytes = bytes_of(store, index);
  if (!bytes || starts_at_zero(store->program, state)) return NULL;  // A device allocates zeros.

  // State in host memory is initialised in place, since there may be no room for a second copy.
  bool in_place = store->replicas->kind->uses_host_memory;
  void *data = in_place ? store->addresses[0][index] : calloc(1, bytes);
  if (!data) return oar_out_of_memory();
  oar_state_initialize(store->program, state, store->seed, data);
  oar_error *error = write_to_replicas(store, index, data);
  if (!in_place) free(data);
  return error;
}

oar_error *oar_state_store_stop_waiting(oar_state_store *store) {
  for (size_t i = 0; i < store->states.count; i++) {
    if (store->sources[i] != OAR_SOURCE_AWAITED) continue;
    OAR_TRY(initialize(store, i));
    set_source(store, i, OAR_SOURCE_INITIALIZER);
  }
  return NULL;
}

static oar_error *create_state(oar_state_store *store, size_t index) {
  const oar_replicas *replicas = store->replicas;
  for (int i = 0; i < replicas->count; i++) {
    OAR_TRY(replicas->kind->allocate(replicas->items[i].device, bytes_of(store, index),
                                     &store->addresses[i][index]));
  }
  if (!store->states.items[index]->pretrained) return initialize(store, index);
  set_source(store, index, OAR_SOURCE_AWAITED);
  return NULL;
}

static oar_error *list_states(oar_state_store *store, oar_arena *arena, const oar_graph *complete) {
  OAR_EACH (op, complete->ops) {
    if ((*op)->state) OAR_PUSH(arena, store->states, (*op)->state);
  }
  // The table points into the list, so it is filled once the list has stopped growing.
  OAR_EACH (state, store->states) {
    oar_hash_table_put(arena, &store->by_name, (*state)->name, state);
    store->bytes += (double)oar_byte_count(&(*state)->type);
  }
  for (int i = 0; i < store->replicas->count; i++) {
    store->addresses[i] = OAR_NEW(arena, void *, store->states.count);
  }
  store->sources = OAR_NEW(arena, oar_state_source, store->states.count);
  return arena->failed ? oar_out_of_memory() : NULL;
}

static const oar_state *largest_state(const oar_state_store *store) {
  size_t largest = 0;
  for (size_t i = 1; i < store->states.count; i++) {
    if (bytes_of(store, i) > bytes_of(store, largest)) largest = i;
  }
  return store->states.items[largest];
}

oar_error *oar_state_store_create(oar_state_store *store, oar_arena *arena,
                                  const oar_replicas *replicas, const oar_program *program,
                                  const oar_graph *complete, uint64_t seed) {
  store->replicas = replicas;
  store->program = program;
  store->seed = seed;
  OAR_TRY(list_states(store, arena, complete));
  if (!store->states.count) return NULL;
  OAR_TRY(oar_require_room_for_state(replicas, store->bytes, largest_state(store)));
  for (size_t i = 0; i < store->states.count; i++) {
    oar_error *error = create_state(store, i);
    if (error) return oar_error_prefix(error, "state \"%s\"", store->states.items[i]->name);
  }
  return NULL;
}

void oar_state_store_free(oar_state_store *store) {
  const oar_replicas *replicas = store->replicas;
  if (!replicas) return;
  for (int replica = 0; replica < replicas->count; replica++) {
    void **addresses = store->addresses[replica];
    for (size_t i = 0; addresses && i < store->states.count; i++) {
      if (addresses[i]) replicas->kind->release(replicas->items[replica].device, addresses[i]);
    }
  }
}
