// Decides which launches of a step are recorded as graphs.
//
// A graph replays fixed launches with fixed addresses, so it holds a loop by holding each of its
// iterations. Three things therefore stay out of graphs, and cut the step into segments:
//
// - a host call;
// - a loop whose count the data decide, which the host drives;
// - a loop with so many iterations that its graph would take too much time and memory to build.
//   The host issues that one without waiting for it.
//
// Replicas must record the same all-reduces. So the decision rests on the loops' lengths, and not
// on the number of launches, which can depend on the size of a replica's shard.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_SEGMENTS_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_SEGMENTS_H_

#include "executor/gpu/codegen/launch_list.h"

// Sets `segments` and `host_waits`, once the list has all its launches.
void oar_gpu_find_segments(oar_gpu_launch_list *list);

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_SEGMENTS_H_
