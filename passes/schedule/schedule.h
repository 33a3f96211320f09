// A schedule is what the compiler hands to a device: kernels over buffers, in waves.
#ifndef OARLOCK_PASSES_SCHEDULE_SCHEDULE_H_
#define OARLOCK_PASSES_SCHEDULE_SCHEDULE_H_

#include "passes/graph/target.h"
#include "passes/schedule/kernel.h"

// All of a schedule lives in its graph's arena.
typedef struct {
  oar_graph *graph;
  oar_target target;
  oar_buffer_list buffers;  // In the order of their first use, with those of loops' bodies.
  oar_wave_list waves;
  size_t wave_count;        // Counts the waves of loops' bodies too.
  oar_buffer_list results;  // A temporary for each result of the graph.

  // The scatters that write state although the step may still fail, in the order in which they run.
  // After a fault or any other error, a device undoes those that it has run, last first. Their
  // indices and old rows stay live after the last wave.
  OAR_LIST(const oar_kernel *) early_writes;

  // oar_plan_memory() sets these two.
  size_t arena_bytes;  // The size of the arena that the temporaries need.
  size_t live_bytes;   // The most bytes of temporaries that are live at once.
} oar_schedule;

// Fuses the ops of a graph that has been through the passes into kernels, and puts those in order.
oar_error *oar_schedule_graph(oar_graph *graph, const oar_target *target, oar_schedule *schedule);

// Counts a loop as one kernel, and each kernel of its body once.
size_t oar_count_kernels(const oar_wave_list *waves);

// The last of the outermost kernels that communicates, which is an all-reduce or a loop, or NULL if
// there is none. Every kernel that commits is in a later wave.
const oar_kernel *oar_last_all_reduce(const oar_schedule *schedule);

#endif  // OARLOCK_PASSES_SCHEDULE_SCHEDULE_H_
