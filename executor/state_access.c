// The calls through which the host lists, reads and writes an executor's state. They check names,
// types and buffers, and leave the copying to the state store.
#include <stdlib.h>

#include "base/suggest.h"
#include "executor/executor.h"
#include "executor/fetch.h"
#include "executor/parts.h"
#include "framework/ir/generator.h"
#include "framework/ir/name_log.h"

static oar_error *find_state(const oar_executor *executor, const char *name, size_t *index) {
  if (!name) return oar_errorf(OAR_ERROR_ARGUMENT, "a state's name is NULL");
  if (oar_state_store_find(&executor->store, name, index)) return NULL;
  OAR_TRY(oar_check_name_not_logged(executor->complete, name));
  oar_suggestion suggestion = {.name = name};
  OAR_EACH (state, executor->store.states) oar_suggestion_consider(&suggestion, (*state)->name);
  return oar_errorf(OAR_ERROR_ARGUMENT, "no state is named \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

bool oar_executor_state_at(const oar_executor *executor, size_t index, oar_feed *result) {
  if (index >= executor->store.states.count) return false;
  const oar_state *state = executor->store.states.items[index];
  *result = (oar_feed){.name = state->name,
                       .dtype = state->type.dtype,
                       .rank = state->type.rank,
                       .shape = state->type.shape};
  return true;
}

oar_error *oar_executor_read_state(oar_executor *executor, oar_fetch *fetch) {
  size_t index = 0;
  OAR_TRY(find_state(executor, fetch->name, &index));
  const oar_type *type = &executor->store.states.items[index]->type;
  OAR_TRY(oar_fetch_describe(fetch, type));
  OAR_TRY(oar_state_store_require(&executor->store, index));

  void *target = fetch->data;
  if (!target) {
    free(executor->state_copy);
    executor->state_copy = malloc(oar_byte_count(type) + 1);  // malloc(0) may return NULL.
    if (!executor->state_copy) return oar_out_of_memory();
    target = executor->state_copy;
  }
  fetch->result = target;
  return oar_state_store_read(&executor->store, index, target);
}

static oar_error *check_feed(const oar_feed *feed, const oar_type *type) {
  oar_type given;
  OAR_TRY(oar_error_prefix(oar_type_of_feed(feed, &given), "state \"%s\"", feed->name));
  if (given.dtype != type->dtype || !oar_same_shape(&given, type)) {
    return oar_errorf(OAR_ERROR_DATA, "state \"%s\" is %s%s, not %s%s", feed->name,
                      oar_dtype_name(type->dtype), oar_shape_phrase(type->shape, type->rank).text,
                      oar_dtype_name(given.dtype), oar_shape_phrase(given.shape, given.rank).text);
  }
  if (feed->data || !oar_byte_count(type)) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "state \"%s\": no data", feed->name);
}

oar_error *oar_executor_write_state(oar_executor *executor, const oar_feed *feed) {
  size_t index = 0;
  OAR_TRY(find_state(executor, feed->name, &index));
  const oar_state *state = executor->store.states.items[index];
  OAR_TRY(check_feed(feed, &state->type));
  // Generators are the only state that may differ between ranks.
  if (state->role != OAR_STATE_GENERATOR) {
    oar_consistency_note_write(&executor->consistency, index, feed->data,
                               oar_byte_count(&state->type));
  }
  return oar_state_store_write(&executor->store, index, feed->data);
}

// ---- Pretrained parameters ----------------------------------------------------------------------

bool oar_executor_state_was_written(const oar_executor *executor, const char *name) {
  size_t index = 0;
  if (!oar_state_store_find(&executor->store, name, &index)) return false;
  return executor->store.sources[index] == OAR_SOURCE_HOST;
}

oar_error *oar_executor_require_weights(const oar_executor *executor) {
  return oar_state_store_require_all(&executor->store);
}

oar_error *oar_executor_accept_initial_state(oar_executor *executor) {
  return oar_state_store_stop_waiting(&executor->store);
}

// ---- Generators, of which each replica has its own ----------------------------------------------

static oar_error *find_generator(const oar_executor *executor, int replica, const char *name,
                                 void **address) {
  if (replica < 0 || replica >= executor->replicas.count) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "there is no replica %d: this process has %d", replica,
                      executor->replicas.count);
  }
  *address =
      oar_state_store_address(&executor->store, replica, oar_generator_state_name(name).text);
  return *address ? NULL : oar_errorf(OAR_ERROR_ARGUMENT, "no generator is named \"%s\"", name);
}

oar_error *oar_executor_get_generator(oar_executor *executor, int replica, const char *name,
                                      oar_generator *generator) {
  void *address = NULL;
  OAR_TRY(find_generator(executor, replica, name, &address));
  oar_device *device = executor->replicas.items[replica].device;
  return executor->replicas.kind->read(device, address, generator, sizeof *generator);
}

oar_error *oar_executor_set_generator(oar_executor *executor, int replica, const char *name,
                                      const oar_generator *generator) {
  void *address = NULL;
  OAR_TRY(find_generator(executor, replica, name, &address));
  oar_device *device = executor->replicas.items[replica].device;
  return executor->replicas.kind->write(device, address, generator, sizeof *generator);
}
