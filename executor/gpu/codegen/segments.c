// Cuts a launch list into segments, each as long as it can be.
#include "executor/gpu/codegen/segments.h"

// The most times that one graph repeats a launch.
enum { MAX_RECORDED_ITERATIONS = 1024 };

static bool makes_host_wait(const oar_gpu_launch *launch) {
  if (launch->kind != OAR_LAUNCH_LOOP) return launch->kind == OAR_LAUNCH_HOST_CALL;
  return oar_gpu_loop_of(launch)->count || oar_gpu_loop_of(launch)->stops_early;
}

// Whether a graph can hold a launch, which it may repeat up to `repeats` times.
static bool can_record(const oar_gpu_launch *launch, int64_t repeats) {
  if (makes_host_wait(launch)) return false;
  if (launch->kind != OAR_LAUNCH_LOOP) return true;
  int64_t length = oar_gpu_loop_of(launch)->length;
  if (length > repeats) return false;
  OAR_EACH_LAUNCH (inner, oar_gpu_body_of(launch)) {
    if (!can_record(inner, repeats / length)) return false;
  }
  return true;
}

// A loop counts as one node besides its iterations, for the copies at its end.
static int64_t graph_nodes(const oar_gpu_launch *launch) {
  int64_t nodes = 1;
  OAR_EACH_LAUNCH (inner, oar_gpu_body_of(launch)) {
    nodes += oar_gpu_loop_of(launch)->length * graph_nodes(inner);
  }
  return nodes;
}

void oar_gpu_find_segments(oar_gpu_launch_list *list) {
  OAR_EACH (launch, list->launches) list->host_waits |= makes_host_wait(launch);

  oar_gpu_segment *last = NULL;
  OAR_EACH_LAUNCH (launch, oar_gpu_all_launches(list)) {
    bool is_recorded = can_record(launch, MAX_RECORDED_ITERATIONS);
    if (!last || is_recorded != (last->graph_nodes > 0)) {
      const oar_gpu_segment empty = {.launches = {.begin = launch}};
      if (!OAR_PUSH(&list->arena, list->segments, empty)) return;
      last = &list->segments.items[list->segments.count - 1];
    }
    last->launches.end = oar_gpu_next_launch(launch);
    if (is_recorded) last->graph_nodes += graph_nodes(launch);
  }
}
