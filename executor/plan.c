// Makes a plan: runs the passes, schedules the graph, and lays out the temporaries' arena.
#include "executor/plan.h"

#include <stdlib.h>
#include <string.h>

#include "framework/ir/op_def.h"
#include "passes/graph/compact.h"
#include "passes/pipeline.h"
#include "passes/schedule/memory_plan.h"
#include "passes/schedule/verify.h"

static oar_error *copy_call(oar_arena *arena, const oar_call *call, oar_call *copy) {
  oar_feed *feeds = OAR_NEW(arena, oar_feed, call->feed_count);
  oar_fetch *fetches = OAR_NEW(arena, oar_fetch, call->fetch_count);
  const char **updates = OAR_NEW(arena, const char *, call->update_count);
  if (!feeds || !fetches || !updates) return oar_out_of_memory();
  for (size_t i = 0; i < call->feed_count; i++) {
    const oar_feed *feed = &call->feeds[i];
    feeds[i] = (oar_feed){
        .name = oar_arena_string(arena, feed->name),
        .dtype = feed->dtype,
        .rank = feed->rank,
        .shape = oar_arena_copy(arena, feed->shape, (size_t)feed->rank, sizeof *feed->shape),
    };
  }
  for (size_t i = 0; i < call->fetch_count; i++) {
    fetches[i].name = oar_arena_string(arena, call->fetches[i].name);
  }
  for (size_t i = 0; i < call->update_count; i++) {
    updates[i] = oar_arena_string(arena, call->updates[i]);
  }
  *copy = *call;
  copy->feeds = feeds;
  copy->fetches = fetches;
  copy->updates = updates;
  return arena->failed ? oar_out_of_memory() : NULL;
}

// Gives each feed buffer the index of its feed in the call. The passes have checked that it has
// one.
static void bind_feeds(oar_plan *plan) {
  OAR_EACH (item, plan->schedule.buffers) {
    oar_buffer *buffer = *item;
    if (buffer->role != OAR_BUFFER_FEED) continue;
    const char *name = buffer->value->op->name;
    while (strcmp(plan->call.feeds[buffer->feed].name, name) != 0) buffer->feed++;
  }
}

// Runs the passes in an arena of their own, and keeps only the graph that they end with.
static oar_error *compile_graph(oar_plan *plan, const oar_graph *complete, const oar_call *call,
                                const oar_target *target, bool verify, oar_graph **graph) {
  oar_arena compiling = {0};
  oar_graph *compiled;
  oar_error *error = oar_compile(complete, call, target, verify, &compiling, &compiled);
  if (!error) error = oar_compact_graph(compiled, complete, &plan->persistent, graph);
  oar_graph_free(compiled);
  oar_arena_free(&compiling);
  return error;
}

static oar_error *make_plan(oar_plan *plan, const oar_graph *complete, const oar_call *call,
                            const oar_target *target, bool verify) {
  oar_graph *graph = NULL;
  OAR_TRY(compile_graph(plan, complete, call, target, verify, &graph));
  OAR_TRY(oar_schedule_graph(graph, target, &plan->schedule));
  OAR_TRY(copy_call(&plan->persistent, call, &plan->call));
  bind_feeds(plan);
  OAR_TRY(oar_plan_memory(&plan->schedule));
  return verify ? oar_verify_schedule(&plan->schedule) : NULL;
}

oar_error *oar_plan_create(const oar_graph *complete, const oar_call *call,
                           const oar_target *target, bool verify, oar_plan **result) {
  oar_plan *plan = calloc(1, sizeof *plan);
  if (!plan) return oar_out_of_memory();
  oar_error *error = make_plan(plan, complete, call, target, verify);
  if (error) oar_plan_free(plan);
  *result = error ? NULL : plan;
  return error;
}

void oar_plan_free(oar_plan *plan) {
  if (!plan) return;
  oar_graph_free(plan->schedule.graph);
  oar_arena_free(&plan->persistent);
  free(plan);
}

size_t oar_plan_bytes(const oar_plan *plan) {
  const oar_graph *graph = plan->schedule.graph;
  return sizeof *plan + plan->persistent.bytes + sizeof *graph + graph->arena.bytes;
}

static bool same_feed(const oar_feed *known, const oar_feed *feed) {
  if (known->dtype != feed->dtype || known->rank != feed->rank) return false;
  for (int axis = 0; axis < known->rank; axis++) {
    if (!feed->shape || known->shape[axis] != feed->shape[axis]) return false;
  }
  return strcmp(known->name, feed->name) == 0;
}

// A shard follows from the feeds' global shapes, except when each process feeds only its own.
static bool same_shard(const oar_batch_shard *known, const oar_batch_shard *shard) {
  if (!shard->feeds_are_sharded) return true;
  return known->first == shard->first && known->count == shard->count;
}

bool oar_plan_matches(const oar_plan *plan, const oar_call *call) {
  const oar_call *known = &plan->call;
  if (known->training != call->training || known->all_updates != call->all_updates) return false;
  if (known->feed_count != call->feed_count) return false;
  if (known->fetch_count != call->fetch_count) return false;
  if (known->update_count != call->update_count) return false;
  if (!same_shard(&known->shard, &call->shard)) return false;
  for (size_t i = 0; i < call->feed_count; i++) {
    if (!same_feed(&known->feeds[i], &call->feeds[i])) return false;
  }
  for (size_t i = 0; i < call->fetch_count; i++) {
    if (strcmp(known->fetches[i].name, call->fetches[i].name) != 0) return false;
  }
  for (size_t i = 0; i < call->update_count; i++) {
    if (strcmp(known->updates[i], call->updates[i]) != 0) return false;
  }
  return true;
}
