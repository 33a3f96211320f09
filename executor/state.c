// The tensors that last from step to step, which the device holds.
#include <stdlib.h>

#include "base/suggest.h"
#include "executor/internal.h"
#include "framework/generator.h"
#include "framework/parameter.h"

static bool starts_at_zero(const oar_program *program, const oar_state *state) {
  const oar_initializer *initializer = oar_initializer_for(program, state);
  return !state->data && initializer->type <= OAR_INIT_CONSTANT && initializer->value == 0;
}

static oar_error *initialize(oar_executor *executor, const oar_held_state *held) {
  const oar_state *state = held->state;
  size_t bytes = oar_byte_count(&state->type);
  if (state->role == OAR_STATE_GENERATOR) {
    const oar_generator start = oar_generator_start(executor->options.seed);
    return executor->kind->write(executor->device, held->address, &start, bytes);
  }
  if (!bytes || starts_at_zero(executor->program, state)) return NULL;
  void *data = calloc(1, bytes);
  if (!data) return oar_out_of_memory();
  oar_state_initialize(executor->program, state, executor->options.seed, data);
  oar_error *error = executor->kind->write(executor->device, held->address, data, bytes);
  free(data);
  return error;
}

oar_error *oar_states_create(oar_executor *executor) {
  oar_arena *arena = &executor->lasting;
  OAR_EACH (op, executor->complete->ops) {
    if ((*op)->state) OAR_PUSH(arena, executor->states, (oar_held_state){(*op)->state});
  }
  OAR_EACH (held, executor->states) {
    const oar_state *state = held->state;
    oar_table_put(arena, &executor->states_by_name, state->name, held);
    oar_error *error =
        executor->kind->allocate(executor->device, oar_byte_count(&state->type), &held->address);
    if (!error) error = initialize(executor, held);
    if (error) return oar_error_within(error, "state \"%s\"", state->name);
  }
  return arena->failed ? oar_out_of_memory() : NULL;
}

void oar_states_free(oar_executor *executor) {
  OAR_EACH (held, executor->states) {
    if (held->address) executor->kind->release(executor->device, held->address);
  }
  free(executor->staging);
}

static oar_error *find_state(const oar_executor *executor, const char *name,
                             const oar_held_state **held) {
  if (!name) return oar_errorf(OAR_ERROR_ARGUMENT, "a state's name is NULL");
  *held = oar_table_get(&executor->states_by_name, name);
  if (*held) return NULL;
  oar_suggestion suggestion = {name};
  OAR_EACH (other, executor->states) oar_suggestion_consider(&suggestion, other->state->name);
  return oar_errorf(OAR_ERROR_ARGUMENT, "no state is named \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

bool oar_executor_state_at(const oar_executor *executor, size_t index, oar_feed *result) {
  if (index >= executor->states.count) return false;
  const oar_state *state = executor->states.items[index].state;
  *result = (oar_feed){state->name, state->type.dtype, state->type.rank, state->type.shape};
  return true;
}

oar_error *oar_executor_read_state(oar_executor *executor, oar_fetch *fetch) {
  const oar_held_state *held;
  OAR_TRY(find_state(executor, fetch->name, &held));
  OAR_TRY(oar_fetch_describe(fetch, &held->state->type));
  size_t bytes = oar_byte_count(&held->state->type);
  void *target = fetch->data;
  if (!target) {
    free(executor->staging);
    target = executor->staging = malloc(bytes + 1);
    if (!target) return oar_out_of_memory();
  }
  fetch->result = target;
  return bytes ? executor->kind->read(executor->device, held->address, target, bytes) : NULL;
}

oar_error *oar_executor_write_state(oar_executor *executor, const oar_feed *feed) {
  const oar_held_state *held;
  OAR_TRY(find_state(executor, feed->name, &held));
  const oar_type *type = &held->state->type;
  oar_type given;
  OAR_TRY(oar_error_within(oar_type_of_feed(feed, &given), "state \"%s\"", feed->name));
  if (given.dtype != type->dtype || !oar_same_shape(&given, type)) {
    return oar_errorf(OAR_ERROR_DATA, "state \"%s\" is %s%s, not %s%s", feed->name,
                      oar_dtype_name(type->dtype), oar_shape_phrase(type->shape, type->rank).text,
                      oar_dtype_name(given.dtype), oar_shape_phrase(given.shape, given.rank).text);
  }
  size_t bytes = oar_byte_count(type);
  if (!bytes) return NULL;
  if (!feed->data) return oar_errorf(OAR_ERROR_ARGUMENT, "state \"%s\": no data", feed->name);
  return executor->kind->write(executor->device, held->address, feed->data, bytes);
}

static oar_error *find_generator(const oar_executor *executor, int replica, const char *name,
                                 const oar_held_state **held) {
  if (replica) return oar_errorf(OAR_ERROR_ARGUMENT, "there is no replica %d, only 0", replica);
  *held = oar_table_get(&executor->states_by_name, oar_generator_state_name(name).text);
  return *held ? NULL : oar_errorf(OAR_ERROR_ARGUMENT, "no generator is named \"%s\"", name);
}

oar_error *oar_executor_get_generator(oar_executor *executor, int replica, const char *name,
                                      oar_generator *generator) {
  const oar_held_state *held;
  OAR_TRY(find_generator(executor, replica, name, &held));
  return executor->kind->read(executor->device, held->address, generator, sizeof *generator);
}

oar_error *oar_executor_set_generator(oar_executor *executor, int replica, const char *name,
                                      const oar_generator *generator) {
  const oar_held_state *held;
  OAR_TRY(find_generator(executor, replica, name, &held));
  return executor->kind->write(executor->device, held->address, generator, sizeof *generator);
}
