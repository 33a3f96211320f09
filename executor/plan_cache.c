// Compiles calls for every replica, and keeps the results in a hash table.
//
// Eviction is LRU with bimodal insertion (Qureshi et al., "Adaptive insertion policies for high
// performance caching"). Under plain LRU, a cycle of calls that is just too large evicts each plan
// before its next use, and so misses every time. Here most plans that enter a full cache are the
// next to leave it, unless they are used again first. Most of the cycle therefore stays.
#include "executor/plan_cache.h"

#include <stdlib.h>

#include "executor/digest.h"
#include "executor/memory_check.h"
#include "executor/shards.h"

enum {
  DEFAULT_BOUND_MIB = 256,
  MAX_BOUND_MIB = 1 << 20,
  // An epoch has this many calls: a full and a short batch, in training and in evaluation. They
  // stay even if they exceed the bound.
  MIN_KEPT_CALLS = 4,
  // One in this many of the plans that enter a full cache counts as recently used. That lets a new
  // set of calls replace the old one.
  ADMISSION_PERIOD = 8,
  MIN_BUCKETS = 16,
};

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
    own->execution.seconds = OAR_NEW(arena, double, plan->schedule.wave_count);
    own->execution.iterations = OAR_NEW(arena, int64_t, plan->schedule.wave_count);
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
  OAR_TRY(oar_replicas_run(cache->replicas, prepare_executable, &request));

  for (int i = 0; i < cache->replicas->count; i++) {
    const oar_replica_plan *own = &compiled->replicas[i];
    size_t bytes =
        oar_plan_bytes(own->plan) + cache->replicas->kind->executable_bytes(own->executable);
    if (bytes > compiled->bytes) compiled->bytes = bytes;
  }
  return NULL;
}

// The call may be only partly compiled.
static void free_compiled_call(const oar_replicas *replicas, oar_compiled_call *compiled) {
  for (int i = 0; compiled->replicas && i < replicas->count; i++) {
    const oar_replica_plan *own = &compiled->replicas[i];
    if (own->executable) replicas->kind->discard(replicas->items[i].device, own->executable);
    oar_plan_free(own->plan);
  }
  free(compiled->replicas);
  free(compiled);
}

// ---- The hash table -----------------------------------------------------------------------------

static oar_plan_bucket *bucket_of(const oar_plan_cache *cache, uint32_t digest) {
  return &cache->buckets[digest & (cache->bucket_count - 1)];
}

static bool is_for_call(const oar_compiled_call *compiled, const oar_call *call) {
  return oar_plan_matches(compiled->replicas[0].plan, call);
}

static oar_compiled_call *find(const oar_plan_cache *cache, const oar_call *call, uint32_t digest) {
  if (!cache->count) return NULL;
  oar_compiled_call *entry;
  LIST_FOREACH(entry, bucket_of(cache, digest), in_bucket) {
    if (entry->digest == digest && is_for_call(entry, call)) return entry;
  }
  return NULL;
}

// Doubles the table if it has no more buckets than entries.
static oar_error *reserve_bucket(oar_plan_cache *cache) {
  if (cache->count < cache->bucket_count) return NULL;
  size_t larger = cache->count ? 2 * cache->bucket_count : MIN_BUCKETS;
  oar_plan_bucket *buckets = calloc(larger, sizeof *buckets);
  if (!buckets) return oar_out_of_memory();
  if (!cache->count) TAILQ_INIT(&cache->eviction_order);
  free(cache->buckets);
  cache->buckets = buckets;
  cache->bucket_count = larger;
  oar_compiled_call *entry;
  TAILQ_FOREACH(entry, &cache->eviction_order, in_order) {
    LIST_INSERT_HEAD(bucket_of(cache, entry->digest), entry, in_bucket);
  }
  return NULL;
}

// ---- Insertion and eviction ---------------------------------------------------------------------

static void evict(oar_plan_cache *cache) {
  oar_compiled_call *victim = TAILQ_FIRST(&cache->eviction_order);
  TAILQ_REMOVE(&cache->eviction_order, victim, in_order);
  LIST_REMOVE(victim, in_bucket);
  cache->count--;
  cache->bytes -= victim->bytes;
  free_compiled_call(cache->replicas, victim);
}

static bool has_room_for(const oar_plan_cache *cache, const oar_compiled_call *compiled) {
  return cache->count < MIN_KEPT_CALLS || cache->bytes + compiled->bytes <= cache->max_bytes;
}

static void insert(oar_plan_cache *cache, oar_compiled_call *compiled) {
  bool is_admitted =
      has_room_for(cache, compiled) || ++cache->misses_when_full % ADMISSION_PERIOD == 0;
  while (!has_room_for(cache, compiled)) evict(cache);
  if (is_admitted) {
    TAILQ_INSERT_TAIL(&cache->eviction_order, compiled, in_order);
  } else {
    TAILQ_INSERT_HEAD(&cache->eviction_order, compiled, in_order);
  }
  LIST_INSERT_HEAD(bucket_of(cache, compiled->digest), compiled, in_bucket);
  cache->count++;
  cache->bytes += compiled->bytes;
}

static oar_error *add_call(oar_plan_cache *cache, const oar_call *call, uint32_t digest) {
  OAR_TRY(reserve_bucket(cache));
  oar_compiled_call *compiled = malloc(sizeof *compiled);
  if (!compiled) return oar_out_of_memory();
  *compiled = (oar_compiled_call){.digest = digest};
  oar_error *error = compile_call(cache, call, compiled);
  if (error) {
    free_compiled_call(cache->replicas, compiled);
    return error;
  }
  insert(cache, compiled);
  cache->current = compiled;
  return NULL;
}

oar_error *oar_plan_cache_select(oar_plan_cache *cache, const oar_call *call) {
  // A run of equal calls counts as one use. Otherwise a cycle that makes each call twice would
  // admit every plan, as plain LRU does.
  if (cache->current && is_for_call(cache->current, call)) return NULL;
  uint32_t digest = oar_call_digest(call);
  oar_compiled_call *found = find(cache, call, digest);
  if (!found) return add_call(cache, call, digest);
  TAILQ_REMOVE(&cache->eviction_order, found, in_order);
  TAILQ_INSERT_TAIL(&cache->eviction_order, found, in_order);
  cache->current = found;
  return NULL;
}

oar_error *oar_plan_cache_read_bound(size_t *max_bytes) {
  const char *text = getenv("OARLOCK_PLAN_CACHE_MIB");
  long mib = DEFAULT_BOUND_MIB;
  if (text && *text) {
    char *end;
    mib = strtol(text, &end, 10);
    if (*end || mib < 0 || mib > MAX_BOUND_MIB) {
      return oar_errorf(OAR_ERROR_ARGUMENT,
                        "OARLOCK_PLAN_CACHE_MIB is \"%s\", which is not a whole number in [0, %d]",
                        text, MAX_BOUND_MIB);
    }
  }
  *max_bytes = (size_t)mib << 20;
  return NULL;
}

void oar_plan_cache_free(oar_plan_cache *cache) {
  while (cache->count) evict(cache);
  free(cache->buckets);
}
