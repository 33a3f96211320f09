// Runs the stages of the scheduler:
//
//   old_readers.h   moves the readers of a tensor ahead of a scatter into it
//   bufferize.h     gives values buffers and views, and ops nodes in a dataflow graph
//   fusion.h        merges the nodes into groups, and chooses what those save for each other
//   ordering.h      puts the groups in waves
//   emit_kernel.h   turns each group into a kernel
//   liveness.h      lists the buffers, and finds their live ranges
//   input_reuse.h   lets bodies store over the inputs that die in them
//
// When a loop's kernel is made, its body goes through all but the first and the last two of these,
// and then through carries.h. Memory planning (memory_plan.h) works on the finished schedule.
#include "passes/schedule/schedule.h"

#include "ops/primitive/loop.h"
#include "passes/schedule/bufferize.h"
#include "passes/schedule/carries.h"
#include "passes/schedule/emit_kernel.h"
#include "passes/schedule/fusion.h"
#include "passes/schedule/input_reuse.h"
#include "passes/schedule/liveness.h"
#include "passes/schedule/old_readers.h"
#include "passes/schedule/ordering.h"

static oar_error *schedule_waves(oar_dataflow *flow, const oar_target *target,
                                 oar_wave_list *waves);

// Lends the buffers that a loop reads to its body, to which they are like feeds: they have no
// producer, and no consumers yet. Their previous contents are kept in `saved`.
static void lend_operands(const oar_node *node, oar_dataflow_buffer *saved) {
  for (size_t i = OAR_LOOP_OPERANDS; i < node->operand_count; i++) {
    oar_dataflow_buffer *lent = oar_dataflow_buffer_of(node->operands[i].buffer);
    saved[i] = *lent;
    *lent = (oar_dataflow_buffer){.buffer = lent->buffer, .is_borrowed = true};
  }
}

// Goes backwards, because one buffer may be several operands.
static void return_operands(const oar_node *node, const oar_dataflow_buffer *saved) {
  for (size_t i = node->operand_count; i-- > OAR_LOOP_OPERANDS;) {
    *oar_dataflow_buffer_of(node->operands[i].buffer) = saved[i];
  }
}

static oar_error *schedule_loop_body(const oar_dataflow *outer, const oar_node *node,
                                     const oar_target *target, oar_loop_kernel *loop) {
  oar_dataflow body = {
      .scratch = outer->scratch, .schedule_arena = outer->schedule_arena, .is_loop_body = true};
  oar_dataflow_buffer *saved = OAR_NEW(body.scratch, oar_dataflow_buffer, node->operand_count);
  if (!saved) return oar_out_of_memory();
  lend_operands(node, saved);
  oar_bufferize_body(node, target, &body, loop);
  OAR_TRY(schedule_waves(&body, target, &loop->waves));
  oar_place_carries(&body, target, loop);
  return_operands(node, saved);
  return body.scratch->failed ? oar_out_of_memory() : NULL;
}

static oar_error *emit_wave(oar_dataflow *flow, const oar_group_list *groups,
                            const oar_target *target, oar_wave *wave) {
  *wave = (oar_wave){.kernels = OAR_NEW(flow->schedule_arena, oar_kernel, groups->count),
                     .count = groups->count};
  if (!wave->kernels) return oar_out_of_memory();
  for (size_t i = 0; i < wave->count; i++) {
    const oar_fusion_group *group = groups->items[i];
    oar_kernel *kernel = &wave->kernels[i];
    OAR_TRY(oar_emit_kernel(flow, group, target, kernel));
    if (kernel->kind != OAR_KERNEL_LOOP) continue;
    OAR_TRY(schedule_loop_body(flow, group->nodes.items[0], target, &kernel->loop));
  }
  return NULL;
}

// Fuses, orders and emits the nodes of a graph that has just been bufferized.
static oar_error *schedule_waves(oar_dataflow *flow, const oar_target *target,
                                 oar_wave_list *waves) {
  if (target->optimize && !flow->scratch->failed) oar_fuse(flow, target);
  if (flow->scratch->failed) return oar_out_of_memory();

  oar_group_waves ordered;
  OAR_TRY(oar_order_groups(flow, target, &ordered));
  OAR_EACH (groups, ordered) {
    oar_wave wave;
    OAR_TRY(emit_wave(flow, groups, target, &wave));
    OAR_PUSH(flow->schedule_arena, *waves, wave);
  }
  return flow->schedule_arena->failed ? oar_out_of_memory() : NULL;
}

static oar_error *run_stages(oar_schedule *schedule, oar_dataflow *flow) {
  const oar_target *target = &schedule->target;
  if (target->optimize) oar_hoist_old_readers(schedule->graph, flow->scratch);
  oar_bufferize(schedule->graph, target, flow);
  OAR_TRY(schedule_waves(flow, target, &schedule->waves));

  oar_arena *arena = flow->schedule_arena;
  OAR_EACH (result, flow->results) OAR_PUSH(arena, schedule->results, &(*result)->buffer);
  oar_find_live_ranges(schedule);
  if (target->optimize && target->fusion.reuses_inputs && !arena->failed)
    oar_reuse_inputs(schedule);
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

size_t oar_count_kernels(const oar_wave_list *waves) {
  size_t count = 0;
  OAR_EACH (wave, *waves) {
    count += wave->count;
    const oar_kernel *first = wave->kernels;
    if (first->kind == OAR_KERNEL_LOOP) count += oar_count_kernels(&first->loop.waves);
  }
  return count;
}

const oar_kernel *oar_last_all_reduce(const oar_schedule *schedule) {
  for (size_t i = schedule->waves.count; i-- > 0;) {
    // Such a kernel has its wave to itself, so it can only be a wave's first kernel.
    const oar_kernel *first = &schedule->waves.items[i].kernels[0];
    if (oar_kernel_communicates(first)) return first;
  }
  return NULL;
}
