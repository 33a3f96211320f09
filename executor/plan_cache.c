// Compiles calls for every replica, and keeps the results in a move-to-front list.
#include "executor/plan_cache.h"

#include <stdlib.h>
#include <string.h>

#include "executor/digest.h"
#include "executor/memory_check.h"
#include "executor/shards.h"

// ---- Compiling a call ---------------------------------------------------------------------------

static void bind_state(const oar_plan_cache *cache, int replica, oar_plan *plan) {
  OAR_EACH (item, plan->schedule.buffers) {
    oar_buffer *buffer = *item;
    if (buffer->role != OAR_BUFFER_STATE) continue;
    buffer->state = oar_state_store_address(cache->store, replica, buffer->value->op->name);
  }
}

// Allocates all that running the plan needs on the host, so that a step need not.
static oar_error *allocate_for_steps(const oar_plan_cache *cache, oar_replica_plan *own) {
  oar_plan *plan = own->plan;
  oar_arena *arena = &plan->persistent;
  own->feeds = OAR_NEW(arena, oar_feed, plan->call.feed_count);
  own->feed_offsets = OAR_NEW(arena, size_t, plan->call.feed_count);
  own->execution.feeds = own->feeds;
  own->execution.results = OAR_NEW(arena, const void *, plan->call.fetch_count);
  own->unused_totals.sums = OAR_NEW(arena, double, plan->call.fetch_count);
  if (cache->options->profile) {
    own->execution.seconds = OAR_NEW(arena, double, plan->schedule.waves.count);
  }
  return arena->failed ? oar_out_of_memory() : NULL;
}

static oar_error *plan_for_replica(const oar_plan_cache *cache, oar_call call, int replica,
                                   oar_replica_plan *own) {
  const oar_executor_options *options = cache->options;
  const oar_target target = cache->replicas->kind->target(options->optimize);
  call.finds_nans = options->debug_nans;
  call.shard =
      oar_replica_shard(cache->replicas, replica, options->micro_batches, cache->complete, &call);
  OAR_TRY(oar_plan_create(cache->complete, &call, &target, cache->verify, &own->plan));
  bind_state(cache, replica, own->plan);
  OAR_TRY(allocate_for_steps(cache, own));
  for (size_t i = 0; i < call.feed_count; i++) {
    OAR_TRY(oar_shard_feed(cache->complete, own->plan, i, &own->feeds[i], &own->feed_offsets[i]));
  }
  return NULL;
}

typedef struct {
  oar_plan_cache *cache;
  oar_compiled_call *compiled;
} prepare_request;

static oar_error *prepare_executable(void *context, int replica) {
  const prepare_request *request = context;
  oar_plan_cache *cache = request->cache;
  oar_replica_plan *own = &request->compiled->replicas[replica];
  oar_device *device = cache->replicas->items[replica].device;
  OAR_TRY(cache->replicas->kind->prepare(device, own->plan, &own->executable));
  if (own->plan->schedule.arena_bytes > cache->arena_bytes[replica]) {
    cache->arena_bytes[replica] = own->plan->schedule.arena_bytes;
  }
  return NULL;
}

static oar_error *compile_call(oar_plan_cache *cache, const oar_call *call,
                               oar_compiled_call *compiled) {
  compiled->digest = oar_call_digest(call);
  compiled->replicas = calloc((size_t)cache->replicas->count, sizeof *compiled->replicas);
  if (!compiled->replicas) return oar_out_of_memory();

  // Planning calls the rules of users' ops, so it stays on the user's thread.
  const oar_plan *plans[OAR_MAX_REPLICAS];
  for (int i = 0; i < cache->replicas->count; i++) {
    OAR_TRY(plan_for_replica(cache, *call, i, &compiled->replicas[i]));
    plans[i] = compiled->replicas[i].plan;
  }
  OAR_TRY(
      oar_require_room_for_plans(cache->replicas, cache->store->bytes, plans, cache->arena_bytes));
  prepare_request request = {.cache = cache, .compiled = compiled};
  return oar_replicas_run(cache->replicas, prepare_executable, &request);
}

// The call may be only partly compiled.
static void free_compiled_call(const oar_replicas *replicas, const oar_compiled_call *compiled) {
  if (!compiled->replicas) return;
  for (int i = 0; i < replicas->count; i++) {
    const oar_replica_plan *own = &compiled->replicas[i];
    if (own->executable) replicas->kind->discard(replicas->items[i].device, own->executable);
    oar_plan_free(own->plan);
  }
  free(compiled->replicas);
}

// ---- The cache ----------------------------------------------------------------------------------

static void evict_last(oar_plan_cache *cache) {
  cache->count--;
  free_compiled_call(cache->replicas, &cache->entries[cache->count]);
}

static oar_error *append_entry(oar_plan_cache *cache, const oar_call *call) {
  oar_compiled_call compiled = {0};
  oar_error *error = compile_call(cache, call, &compiled);
  if (error) {
    free_compiled_call(cache->replicas, &compiled);
    return error;
  }
  if (cache->count == OAR_CACHED_PLANS) evict_last(cache);
  cache->entries[cache->count++] = compiled;
  return NULL;
}

static void move_to_front(oar_plan_cache *cache, size_t index) {
  oar_compiled_call entry = cache->entries[index];
  memmove(cache->entries + 1, cache->entries, index * sizeof *cache->entries);
  cache->entries[0] = entry;
}

oar_error *oar_plan_cache_select(oar_plan_cache *cache, const oar_call *call) {
  for (size_t i = 0; i < cache->count; i++) {
    if (oar_plan_matches(cache->entries[i].replicas[0].plan, call)) {
      move_to_front(cache, i);
      return NULL;
    }
  }
  OAR_TRY(append_entry(cache, call));
  move_to_front(cache, cache->count - 1);
  return NULL;
}

void oar_plan_cache_free(oar_plan_cache *cache) {
  while (cache->count) evict_last(cache);
}
