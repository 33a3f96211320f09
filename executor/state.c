// The tensors that last from step to step, which the device holds.
#include <stdlib.h>

#include "base/suggest.h"
#include "executor/internal.h"
#include "framework/ir/generator.h"
#include "framework/ir/parameter.h"

static bool starts_at_zero(const oar_program *program, const oar_state *state) {
  const oar_initializer *initializer = oar_initializer_for(program, state);
  return !state->data && initializer->type <= OAR_INIT_CONSTANT && initializer->value == 0;
}

static oar_error *find_state(const oar_executor *executor, const char *name, size_t *index) {
  if (!name) return oar_errorf(OAR_ERROR_ARGUMENT, "a state's name is NULL");
  const oar_state *const *place = oar_hash_table_get(&executor->states_by_name, name);
  if (place) {
    *index = (size_t)(place - executor->states.items);
    return NULL;
  }
  OAR_TRY(oar_check_name_not_logged(executor->complete, name));
  oar_suggestion suggestion = {name};
  OAR_EACH (other, executor->states) oar_suggestion_consider(&suggestion, (*other)->name);
  return oar_errorf(OAR_ERROR_ARGUMENT, "no state is named \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

void *oar_state_address(const oar_executor *executor, int replica, const char *name) {
  const oar_state *const *place = oar_hash_table_get(&executor->states_by_name, name);
  return place ? executor->replicas[replica].states[place - executor->states.items] : NULL;
}

static void set_contents(oar_executor *executor, size_t index, oar_state_contents contents) {
  executor->awaited_count -= executor->contents[index] == OAR_CONTENTS_AWAITED;
  executor->awaited_count += contents == OAR_CONTENTS_AWAITED;
  executor->contents[index] = contents;
}

static oar_error *require_state(const oar_executor *executor, size_t index) {
  if (executor->contents[index] != OAR_CONTENTS_AWAITED) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "parameter \"%s\" is pretrained, and has not been given its weights; pass "
                    "state= or call load() in Python, or train with --init-from",
                    executor->states.items[index]->name);
}

oar_error *oar_executor_require_weights(const oar_executor *executor) {
  for (size_t i = 0; executor->awaited_count && i < executor->states.count; i++) {
    OAR_TRY(require_state(executor, i));
  }
  return NULL;
}

bool oar_executor_state_was_written(const oar_executor *executor, const char *name) {
  const oar_state *const *place = oar_hash_table_get(&executor->states_by_name, name);
  return place && executor->contents[place - executor->states.items] == OAR_CONTENTS_GIVEN;
}

void oar_executor_accept_initial_state(oar_executor *executor) {
  for (size_t i = 0; i < executor->states.count; i++) {
    if (executor->contents[i] == OAR_CONTENTS_AWAITED) {
      set_contents(executor, i, OAR_CONTENTS_INITIAL);
    }
  }
}

const char *oar_executor_split_record(const oar_executor *executor) { return executor->split; }

oar_error *oar_executor_set_split_record(oar_executor *executor, const char *text) {
  if (text && executor->split && strcmp(text, executor->split) == 0) return NULL;
  executor->split = oar_arena_string(&executor->persistent, text);
  return text && !executor->split ? oar_out_of_memory() : NULL;
}

static oar_error *write_to_all(oar_executor *executor, size_t index, const void *data) {
  size_t bytes = oar_byte_count(&executor->states.items[index]->type);
  for (int i = 0; bytes && i < executor->replica_count; i++) {
    const oar_replica *replica = &executor->replicas[i];
    if (replica->states[index] == data) continue;
    OAR_TRY(executor->kind->write(replica->device, replica->states[index], data, bytes));
  }
  return NULL;
}

static oar_error *create_state(oar_executor *executor, size_t index) {
  const oar_state *state = executor->states.items[index];
  size_t bytes = oar_byte_count(&state->type);
  for (int i = 0; i < executor->replica_count; i++) {
    const oar_replica *replica = &executor->replicas[i];
    OAR_TRY(executor->kind->allocate(replica->device, bytes, &replica->states[index]));
  }
  if (state->role == OAR_STATE_GENERATOR) {
    const oar_generator start = oar_seeded_generator(executor->options.seed);
    return write_to_all(executor, index, &start);
  }
  if (!bytes || starts_at_zero(executor->program, state)) return NULL;
  // State in the host's memory is initialised in place, since there may be no room for a copy.
  bool is_on_host = !executor->kind->capacity;
  void *data = is_on_host ? executor->replicas[0].states[index] : calloc(1, bytes);
  if (!data) return oar_out_of_memory();
  oar_state_initialize(executor->program, state, executor->options.seed, data);
  oar_error *error = write_to_all(executor, index, data);
  if (!is_on_host) free(data);
  return error;
}

oar_error *oar_states_create(oar_executor *executor) {
  oar_arena *arena = &executor->persistent;
  OAR_EACH (op, executor->complete->ops) {
    if ((*op)->state) OAR_PUSH(arena, executor->states, (*op)->state);
  }
  OAR_EACH (state, executor->states) {
    oar_hash_table_put(arena, &executor->states_by_name, (*state)->name, state);
  }
  for (int i = 0; i < executor->replica_count; i++) {
    executor->replicas[i].states = OAR_NEW(arena, void *, executor->states.count);
  }
  executor->writes = OAR_NEW(arena, uint32_t, executor->states.count);
  executor->contents = OAR_NEW(arena, oar_state_contents, executor->states.count);
  if (arena->failed) return oar_out_of_memory();
  OAR_TRY(oar_require_room_for_state(executor));
  for (size_t i = 0; i < executor->states.count; i++) {
    if (executor->states.items[i]->pretrained) set_contents(executor, i, OAR_CONTENTS_AWAITED);
    const char *name = executor->states.items[i]->name;
    OAR_TRY(oar_error_prefix(create_state(executor, i), "state \"%s\"", name));
  }
  return NULL;
}

void oar_states_free(oar_executor *executor) {
  for (int i = 0; i < executor->replica_count; i++) {
    const oar_replica *replica = &executor->replicas[i];
    for (size_t k = 0; replica->states && k < executor->states.count; k++) {
      if (replica->states[k]) executor->kind->release(replica->device, replica->states[k]);
    }
  }
  free(executor->staging);
}

bool oar_executor_state_at(const oar_executor *executor, size_t index, oar_feed *result) {
  if (index >= executor->states.count) return false;
  const oar_state *state = executor->states.items[index];
  *result = (oar_feed){state->name, state->type.dtype, state->type.rank, state->type.shape};
  return true;
}

oar_error *oar_executor_read_state(oar_executor *executor, oar_fetch *fetch) {
  size_t index = 0;
  OAR_TRY(find_state(executor, fetch->name, &index));
  const oar_type *type = &executor->states.items[index]->type;
  OAR_TRY(oar_fetch_describe(fetch, type));
  OAR_TRY(require_state(executor, index));
  size_t bytes = oar_byte_count(type);
  void *target = fetch->data;
  if (!target) {
    free(executor->staging);
    target = executor->staging = malloc(bytes + 1);
    if (!target) return oar_out_of_memory();
  }
  fetch->result = target;
  const oar_replica *first = executor->replicas;
  return bytes ? executor->kind->read(first->device, first->states[index], target, bytes) : NULL;
}

oar_error *oar_executor_write_state(oar_executor *executor, const oar_feed *feed) {
  size_t index = 0;
  OAR_TRY(find_state(executor, feed->name, &index));
  const oar_type *type = &executor->states.items[index]->type;
  oar_type given;
  OAR_TRY(oar_error_prefix(oar_type_of_feed(feed, &given), "state \"%s\"", feed->name));
  if (given.dtype != type->dtype || !oar_same_shape(&given, type)) {
    return oar_errorf(OAR_ERROR_DATA, "state \"%s\" is %s%s, not %s%s", feed->name,
                      oar_dtype_name(type->dtype), oar_shape_phrase(type->shape, type->rank).text,
                      oar_dtype_name(given.dtype), oar_shape_phrase(given.shape, given.rank).text);
  }
  size_t bytes = oar_byte_count(type);
  if (!feed->data && bytes) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "state \"%s\": no data", feed->name);
  }
  if (executor->states.items[index]->role != OAR_STATE_GENERATOR) {
    oar_note_write(executor, index, feed->data, bytes);
  }
  set_contents(executor, index, OAR_CONTENTS_GIVEN);
  return write_to_all(executor, index, feed->data);
}

static oar_error *find_generator(const oar_executor *executor, int replica, const char *name,
                                 void **address) {
  if (replica < 0 || replica >= executor->replica_count) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "there is no replica %d: this process has %d", replica,
                      executor->replica_count);
  }
  *address = oar_state_address(executor, replica, oar_generator_state_name(name).text);
  return *address ? NULL : oar_errorf(OAR_ERROR_ARGUMENT, "no generator is named \"%s\"", name);
}

oar_error *oar_executor_get_generator(oar_executor *executor, int replica, const char *name,
                                      oar_generator *generator) {
  void *address = NULL;
  OAR_TRY(find_generator(executor, replica, name, &address));
  oar_device *device = executor->replicas[replica].device;
  return executor->kind->read(device, address, generator, sizeof *generator);
}

oar_error *oar_executor_set_generator(oar_executor *executor, int replica, const char *name,
                                      const oar_generator *generator) {
  void *address = NULL;
  OAR_TRY(find_generator(executor, replica, name, &address));
  oar_device *device = executor->replicas[replica].device;
  return executor->kind->write(device, address, generator, sizeof *generator);
}
