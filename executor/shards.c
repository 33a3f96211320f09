// Converts between the global batch and a replica's shard of it.
#include "executor/shards.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_MICRO_BATCHES = 1000000 };

oar_error *oar_check_micro_batches(int64_t count) {
  if (count >= 1 && count <= MAX_MICRO_BATCHES) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "the number of micro-batches, %" PRId64 ", is outside [1, %d]", count,
                    MAX_MICRO_BATCHES);
}

oar_batch_shard oar_replica_shard(const oar_replicas *replicas, int replica, int micro_batches,
                                  const oar_graph *complete, const oar_call *call) {
  int world_size = oar_replicas_world_size(replicas);
  bool is_whole_batch = world_size == 1 && micro_batches == 1;
  if (call->shard.feeds_are_sharded || is_whole_batch) return call->shard;
  int rank = oar_replicas_rank(replicas) + replica;
  return oar_even_batch_shard(oar_fed_batch(complete, call), rank, world_size, micro_batches);
}

oar_error *oar_shard_feed(const oar_graph *complete, oar_plan *plan, size_t index, oar_feed *feed,
                          size_t *offset) {
  const oar_batch_shard *shard = &plan->call.shard;
  *feed = plan->call.feeds[index];
  *offset = 0;
  int axis = shard->replicas ? oar_batch_axis(complete, feed->name) : -1;
  if (axis < 0) return NULL;
  // Along an inner axis a shard is not contiguous, so the device gets it all and slices it.
  if (axis > 0 && !shard->feeds_are_sharded) return NULL;

  int64_t *shape =
      oar_arena_copy(&plan->persistent, feed->shape, (size_t)feed->rank, sizeof *shape);
  if (!shape) return oar_out_of_memory();
  shape[axis] = shard->count;
  feed->shape = shape;
  if (!shard->feeds_are_sharded) {
    int64_t sample_elements = oar_product(shape + 1, feed->rank - 1);
    *offset = (size_t)(shard->first * sample_elements) * oar_dtype_size(feed->dtype);
  }
  return NULL;
}

void oar_global_feeds_create(oar_global_feeds *room, oar_arena *arena, size_t input_count) {
  room->feeds = OAR_NEW(arena, oar_feed, input_count);
  room->shapes = oar_arena_allocate(arena, input_count, sizeof *room->shapes);
  room->capacity = input_count;
}

oar_error *oar_use_global_shapes(oar_global_feeds *room, const oar_graph *complete,
                                 oar_call *call) {
  // Surplus or malformed feeds are left as they are, for the compiler to refuse by name.
  if (call->feed_count > room->capacity) return NULL;
  const oar_batch_shard *shard = &call->shard;
  for (size_t i = 0; i < call->feed_count; i++) {
    oar_feed *feed = &room->feeds[i];
    *feed = call->feeds[i];
    int axis = oar_batch_axis(complete, feed->name);
    if (axis < 0 || axis >= feed->rank || feed->rank > OAR_MAX_RANK || !feed->shape) continue;
    if (feed->shape[axis] != shard->count) {
      return oar_errorf(OAR_ERROR_DATA,
                        "input \"%s\" was fed %" PRId64
                        " samples, but an earlier input was fed %" PRId64,
                        feed->name, feed->shape[axis], shard->count);
    }
    int64_t *shape = room->shapes[i];
    memcpy(shape, feed->shape, (size_t)feed->rank * sizeof *shape);
    shape[axis] = shard->batch;
    feed->shape = shape;
  }
  call->feeds = room->feeds;
  return NULL;
}
