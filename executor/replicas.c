// An executor's replicas: their devices, their threads and their shares of a batch.
#include <inttypes.h>
#include <stdatomic.h>

#include "executor/internal.h"

typedef struct {
  oar_executor *executor;
  oar_replica_work *work;
  void *context;
  bool wait_for_each_other;
  _Atomic(oar_error *) first_error;
} shift;

static void work_as_replica(void *context, int64_t index, int replica) {
  (void)index;
  shift *s = context;
  oar_error *error = s->work(s->executor, replica, s->context), *none = NULL;
  if (!error) return;
  oar_communicator *communicator = s->executor->replicas[replica].communicator;
  if (s->wait_for_each_other && communicator && communicator->abandon)
    communicator->abandon(communicator);
  if (communicator && communicator->left_first) {
    oar_error_free(atomic_exchange(&s->first_error, error));
  } else if (!atomic_compare_exchange_strong(&s->first_error, &none, error)) {
    oar_error_free(error);
  }
}

oar_error *oar_on_each_replica(oar_executor *executor, oar_replica_work *work, void *context,
                               bool wait_for_each_other) {
  shift s = {executor, work, context, wait_for_each_other};
  if (oar_thread_pool_run_on_each(executor->threads, work_as_replica, &s)) return s.first_error;
  return oar_errorf(OAR_ERROR_ARGUMENT, "a forked process must make its own executor for replicas");
}

static oar_error *open_replica(oar_executor *executor, int index, void *context) {
  const oar_device_list *list = context;
  oar_replica *replica = &executor->replicas[index];
  const oar_device_options options = {list->ordinals[index], &executor->options,
                                      replica->communicator, executor->debugging};
  return executor->kind->open(&options, &replica->device);
}

oar_error *oar_replicas_open(oar_executor *executor) {
  oar_device_list list;
  OAR_TRY(oar_parse_devices(executor->options.devices, &list));
  executor->kind = list.kind;
  OAR_TRY(oar_communicator_of_processes(&executor->options, &executor->processes));
  executor->replicas[0].communicator = executor->processes;
  OAR_TRY(oar_complete_devices(&list, executor->processes));
  if (list.count > 1) {
    oar_communicator *members[OAR_MAX_REPLICAS];
    OAR_TRY(oar_communicator_of_threads(list.count, executor->options.timeout, members));
    for (int i = 0; i < list.count; i++) executor->replicas[i].communicator = members[i];
  }
  OAR_TRY(oar_thread_pool_create(list.count, &executor->threads));
  executor->replica_count = list.count;
  return oar_on_each_replica(executor, open_replica, &list, true);
}

static oar_error *close_replica(oar_executor *executor, int index, void *context) {
  (void)context;
  oar_device *device = executor->replicas[index].device;
  if (device) executor->kind->close(device);
  return NULL;
}

void oar_replicas_close(oar_executor *executor) {
  if (executor->threads) oar_error_free(oar_on_each_replica(executor, close_replica, NULL, false));
  oar_thread_pool_free(executor->threads);
  for (int i = 0; i < OAR_MAX_REPLICAS; i++) {
    oar_communicator *communicator = executor->replicas[i].communicator;
    if (communicator) communicator->free(communicator);
  }
}

bool oar_executor_has_lost_a_replica(const oar_executor *executor) {
  for (int i = 0; i < executor->replica_count; i++) {
    const oar_communicator *communicator = executor->replicas[i].communicator;
    if (communicator && communicator->left_first) return true;
  }
  return false;
}

int oar_executor_replica_count(const oar_executor *executor) { return executor->replica_count; }

int oar_executor_rank(const oar_executor *executor) {
  return executor->processes ? executor->processes->rank : 0;
}

int oar_executor_world_size(const oar_executor *executor) {
  return executor->processes ? executor->processes->size : executor->replica_count;
}

oar_error *oar_check_micro_batches(int64_t count) {
  enum { MOST = 1024 };
  if (count >= 1 && count <= MOST) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "the number of micro-batches, %" PRId64 ", is outside [1, %d]", count, MOST);
}

oar_share oar_share_of(const oar_executor *executor, const oar_call *call, int replica) {
  int replicas = oar_executor_world_size(executor), micro_batches = executor->options.micro_batches;
  if (call->share.fed_alone || (replicas == 1 && micro_batches == 1)) return call->share;
  return oar_even_share(oar_fed_batch(executor->complete, call),
                        oar_executor_rank(executor) + replica, replicas, micro_batches);
}
