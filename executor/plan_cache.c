// An executor keeps the plans that it used last.
#include <stdlib.h>

#include "executor/internal.h"

static void discard(oar_executor *executor, const oar_ready_plan *ready) {
  for (int i = 0; ready->replicas && i < executor->replica_count; i++) {
    const oar_replica_plan *own = &ready->replicas[i];
    if (own->executable) executor->kind->discard(executor->replicas[i].device, own->executable);
    oar_plan_free(own->plan);
  }
  free(ready->replicas);
}

// A device is fed only its own samples, if they lie together.
static void narrow_feeds(const oar_graph *complete, oar_replica_plan *own) {
  const oar_call *call = &own->plan->call;
  for (size_t i = 0; i < call->feed_count; i++) {
    const oar_feed *feed = &call->feeds[i];
    own->feeds[i] = *feed;
    int axis = call->share.replicas ? oar_batch_axis(complete, feed->name) : -1;
    if (axis < 0 || (axis > 0 && !call->share.fed_alone)) continue;
    int64_t *shape =
        oar_arena_copy(&own->plan->persistent, feed->shape, (size_t)feed->rank, sizeof *shape);
    if (!shape) return;
    shape[axis] = call->share.count;
    own->feeds[i].shape = shape;
    if (call->share.fed_alone) continue;
    int64_t skipped = call->share.first * oar_product(shape + 1, feed->rank - 1);
    own->feed_offsets[i] = (size_t)skipped * oar_dtype_size(feed->dtype);
  }
}

static oar_error *compile(oar_executor *executor, oar_call call, int replica,
                          oar_replica_plan *own) {
  const oar_target target = executor->kind->target(executor->options.optimize);
  call.finds_nans = executor->options.debug_nans;
  call.share = oar_share_of(executor, &call, replica);
  OAR_TRY(oar_plan_create(executor->complete, &call, &target, executor->debugging, &own->plan));
  OAR_EACH (buffer, own->plan->schedule.buffers) {
    if ((*buffer)->role != OAR_BUFFER_STATE) continue;
    (*buffer)->state = oar_state_address(executor, replica, (*buffer)->value->op->name);
  }
  oar_arena *arena = &own->plan->persistent;
  own->feeds = OAR_NEW(arena, oar_feed, call.feed_count);
  own->feed_offsets = OAR_NEW(arena, size_t, call.feed_count);
  own->run = (oar_execution){own->feeds, OAR_NEW(arena, const void *, call.fetch_count)};
  own->unused_totals.sums = OAR_NEW(arena, double, call.fetch_count);
  if (executor->options.profile) {
    own->run.seconds = OAR_NEW(arena, double, own->plan->schedule.waves.count);
  }
  if (!arena->failed) narrow_feeds(executor->complete, own);
  return arena->failed ? oar_out_of_memory() : NULL;
}

static oar_error *prepare(oar_executor *executor, int replica, void *context) {
  oar_replica_plan *own = &((oar_ready_plan *)context)->replicas[replica];
  oar_replica *self = &executor->replicas[replica];
  OAR_TRY(executor->kind->prepare(self->device, own->plan, &own->executable));
  if (own->plan->arena_bytes > self->arena_bytes) self->arena_bytes = own->plan->arena_bytes;
  return NULL;
}

// Users' rules run as plans are compiled, so that stays on the caller's thread.
static oar_error *make_ready(oar_executor *executor, const oar_call *call, oar_ready_plan *ready) {
  ready->replicas = calloc((size_t)executor->replica_count, sizeof *ready->replicas);
  if (!ready->replicas) return oar_out_of_memory();
  for (int i = 0; i < executor->replica_count; i++) {
    OAR_TRY(compile(executor, *call, i, &ready->replicas[i]));
  }
  OAR_TRY(oar_require_room_for_plan(executor, ready));
  ready->digest = oar_call_digest(call);
  return oar_on_each_replica(executor, prepare, ready, false);
}

static oar_error *add_plan(oar_executor *executor, const oar_call *call) {
  oar_ready_plan ready = {0};
  oar_error *error = make_ready(executor, call, &ready);
  if (error) {
    discard(executor, &ready);
    return error;
  }
  if (executor->plan_count == OAR_CACHED_PLANS) {
    discard(executor, &executor->plans[--executor->plan_count]);
  }
  executor->plans[executor->plan_count++] = ready;
  return NULL;
}

oar_error *oar_plans_find(oar_executor *executor, const oar_call *call) {
  oar_ready_plan *plans = executor->plans;
  size_t index = 0;
  while (index < executor->plan_count && !oar_plan_serves(plans[index].replicas->plan, call))
    index++;
  if (index == executor->plan_count) {
    OAR_TRY(add_plan(executor, call));
    index = executor->plan_count - 1;
  }
  oar_ready_plan found = plans[index];
  memmove(plans + 1, plans, index * sizeof *plans);
  plans[0] = found;
  return NULL;
}

void oar_plans_free(oar_executor *executor) {
  while (executor->plan_count) discard(executor, &executor->plans[--executor->plan_count]);
}
