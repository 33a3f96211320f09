// Opens and closes a process's replicas, and runs a task on all of them at once.
#include "executor/replicas.h"

#include <stdatomic.h>

#include "executor/collective/threads.h"
#include "executor/launcher.h"

// ---- Running a task on each replica -------------------------------------------------------------

typedef struct {
  oar_replicas *replicas;
  oar_replica_task *task;
  void *context;
  bool is_collective;
  _Atomic(oar_error *) error;  // The error to return.
} parallel_call;

static void run_on_replica(void *context, int64_t index, int replica) {
  (void)index;
  parallel_call *call = context;
  oar_error *error = call->task(call->context, replica);
  if (!error) return;

  oar_communicator *communicator = call->replicas->items[replica].communicator;
  if (call->is_collective && communicator && communicator->abandon) {
    communicator->abandon(communicator);
  }
  // The first replica to leave caused the others' errors, so its own replaces any of theirs.
  if (communicator && communicator->left_first) {
    oar_error_free(atomic_exchange(&call->error, error));
    return;
  }
  oar_error *none = NULL;
  if (!atomic_compare_exchange_strong(&call->error, &none, error)) oar_error_free(error);
}

static oar_error *run_in_parallel(parallel_call *call) {
  if (oar_thread_pool_run_on_each(call->replicas->threads, run_on_replica, call)) {
    return call->error;
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "a forked process must make its own executor for replicas");
}

oar_error *oar_replicas_run(oar_replicas *replicas, oar_replica_task *task, void *context) {
  parallel_call call = {.replicas = replicas, .task = task, .context = context};
  return run_in_parallel(&call);
}

oar_error *oar_replicas_run_collective(oar_replicas *replicas, oar_replica_task *task,
                                       void *context) {
  parallel_call call = {
      .replicas = replicas, .task = task, .context = context, .is_collective = true};
  return run_in_parallel(&call);
}

// ---- Opening and closing ------------------------------------------------------------------------

typedef struct {
  oar_replicas *replicas;
  oar_device_list devices;
  const oar_executor_options *options;
  bool poison;
} open_request;

static oar_error *open_device(void *context, int index) {
  const open_request *request = context;
  oar_replica *replica = &request->replicas->items[index];
  const oar_device_options options = {.ordinal = request->devices.ordinals[index],
                                      .options = request->options,
                                      .communicator = replica->communicator,
                                      .poison = request->poison};
  return request->replicas->kind->open(&options, &replica->device);
}

static oar_error *connect_threads(oar_replicas *replicas, int count, double timeout) {
  oar_communicator *communicators[OAR_MAX_REPLICAS];
  OAR_TRY(oar_communicator_of_threads(count, timeout, communicators));
  for (int i = 0; i < count; i++) replicas->items[i].communicator = communicators[i];
  return NULL;
}

oar_error *oar_replicas_open(oar_replicas *replicas, const oar_executor_options *options,
                             bool poison) {
  open_request request = {.replicas = replicas, .options = options, .poison = poison};
  OAR_TRY(oar_parse_devices(options->devices, &request.devices));
  replicas->kind = request.devices.kind;

  OAR_TRY(oar_communicator_of_processes(options, &replicas->processes));
  replicas->items[0].communicator = replicas->processes;
  OAR_TRY(oar_complete_devices(&request.devices, replicas->processes));
  int count = request.devices.count;
  if (count > 1) OAR_TRY(connect_threads(replicas, count, options->timeout));

  OAR_TRY(oar_thread_pool_create(count, &replicas->threads));
  replicas->count = count;
  return oar_replicas_run_collective(replicas, open_device, &request);
}

static oar_error *close_device(void *context, int index) {
  const oar_replicas *replicas = context;
  oar_device *device = replicas->items[index].device;
  if (device) replicas->kind->close(device);
  return NULL;
}

void oar_replicas_close(oar_replicas *replicas) {
  if (replicas->threads) oar_error_free(oar_replicas_run(replicas, close_device, replicas));
  oar_thread_pool_free(replicas->threads);
  // Opening may have failed after it made the communicators but before it set the count.
  for (int i = 0; i < OAR_MAX_REPLICAS; i++) {
    oar_communicator *communicator = replicas->items[i].communicator;
    if (communicator) communicator->free(communicator);
  }
}

// ---- Queries ------------------------------------------------------------------------------------

int oar_replicas_rank(const oar_replicas *replicas) {
  return replicas->processes ? replicas->processes->rank : 0;
}

int oar_replicas_world_size(const oar_replicas *replicas) {
  return replicas->processes ? replicas->processes->size : replicas->count;
}

bool oar_replicas_lost_one(const oar_replicas *replicas) {
  for (int i = 0; i < replicas->count; i++) {
    const oar_communicator *communicator = replicas->items[i].communicator;
    if (communicator && communicator->left_first) return true;
  }
  return false;
}
