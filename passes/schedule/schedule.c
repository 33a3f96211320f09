// Runs the stages of the scheduler:
//
//   bufferize.h     gives values buffers and views, and ops nodes in a dataflow graph
//   predicates.h    finds the nodes that only one side of a branch needs
//   fusion.h        merges the nodes into groups
//   ordering.h      puts the groups in waves
//   emit_kernel.h   turns each group into a kernel
//
// As the kernels are made, this file lists the buffers that they use and records their live ranges.
// Memory planning (memory_plan.h) then works on the finished schedule.
#include "passes/schedule/schedule.h"

#include "passes/schedule/bufferize.h"
#include "passes/schedule/emit_kernel.h"
#include "passes/schedule/fusion.h"
#include "passes/schedule/ordering.h"
#include "passes/schedule/predicates.h"

// Extends a buffer's live range, and its storage's, to the wave that is about to be appended. A
// buffer joins the schedule's list on its first use.
static void mark_live(oar_schedule *schedule, oar_buffer *buffer) {
  if (!buffer) return;
  mark_live(schedule, buffer->storage);
  size_t wave = schedule->waves.count;
  buffer->last_wave = wave;

  oar_dataflow_buffer *tracked = oar_dataflow_buffer_of(buffer);
  if (tracked->is_listed) return;
  tracked->is_listed = true;
  buffer->first_wave = wave;
  buffer->id = schedule->buffers.count;
  OAR_PUSH(&schedule->graph->arena, schedule->buffers, buffer);
}

static void mark_buffers_live(oar_schedule *schedule, const oar_kernel *kernel) {
  OAR_EACH (input, kernel->inputs) mark_live(schedule, *input);
  OAR_EACH (output, kernel->outputs) mark_live(schedule, *output);
  for (const oar_predicate *condition = kernel->predicate; condition; condition = condition->next) {
    mark_live(schedule, condition->buffer);
  }
}

static oar_error *append_wave(oar_schedule *schedule, oar_dataflow *flow,
                              const oar_group_list *groups) {
  oar_arena *arena = &schedule->graph->arena;
  oar_wave wave = {.kernels = OAR_NEW(arena, oar_kernel, groups->count),
                   .count = groups->count,
                   .index = schedule->wave_count++};
  if (!wave.kernels) return oar_out_of_memory();
  for (size_t i = 0; i < wave.count; i++) {
    OAR_TRY(oar_emit_kernel(flow, groups->items[i], &schedule->target, &wave.kernels[i]));
    mark_buffers_live(schedule, &wave.kernels[i]);
  }
  OAR_PUSH(arena, schedule->waves, wave);
  return NULL;
}

static oar_error *run_stages(oar_schedule *schedule, oar_dataflow *flow) {
  const oar_target *target = &schedule->target;
  oar_bufferize(schedule->graph, target, flow);
  if (target->skips_kernels && !flow->scratch->failed) oar_find_predicates(flow);
  if (target->optimize && !flow->scratch->failed) oar_fuse(flow, target);
  if (flow->scratch->failed) return oar_out_of_memory();

  oar_group_waves waves;
  OAR_TRY(oar_order_groups(flow, target, &waves));
  OAR_EACH (groups, waves) OAR_TRY(append_wave(schedule, flow, groups));

  // The caller reads the results after the last wave, so they stay live until then.
  oar_arena *arena = &schedule->graph->arena;
  OAR_EACH (result, flow->results) {
    mark_live(schedule, &(*result)->buffer);
    OAR_PUSH(arena, schedule->results, &(*result)->buffer);
  }
  return arena->failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_schedule_graph(oar_graph *graph, const oar_target *target, oar_schedule *schedule) {
  *schedule = (oar_schedule){.graph = graph, .target = *target};
  oar_arena scratch = {0};
  oar_dataflow flow = {.scratch = &scratch, .schedule_arena = &graph->arena};
  oar_error *error = run_stages(schedule, &flow);
  oar_arena_free(&scratch);
  return error;
}

const oar_kernel *oar_last_all_reduce(const oar_schedule *schedule) {
  for (size_t i = schedule->waves.count; i-- > 0;) {
    // Such a kernel has its wave to itself, so it can only be a wave's first kernel.
    const oar_kernel *first = &schedule->waves.items[i].kernels[0];
    if (oar_kernel_communicates(first)) return first;
  }
  return NULL;
}
