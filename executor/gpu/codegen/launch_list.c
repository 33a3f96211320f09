// Builds a launch list. It goes through the schedule wave by wave, numbers the ops that can fail,
// and hands each kernel to the emitter for its kind. It does the same for the waves of each loop's
// body. Last, it emits the undoing of early writes, and the sums of the metric totals.
#include "executor/gpu/codegen/launch_list.h"

#include <stdlib.h>

#include "executor/gpu/codegen/emit_kernels.h"
#include "executor/gpu/codegen/expressions.h"
#include "executor/gpu/codegen/segments.h"
#include "executor/gpu/kernels/status_block.h"

// ---- Fault indices ------------------------------------------------------------------------------

static void add_fallible_op(oar_gpu_emitter *e, const oar_op *op) {
  oar_gpu_launch_list *list = e->list;
  for (size_t i = e->first_fault_index; i < list->fallible_ops.count; i++) {
    if (list->fallible_ops.items[i] == op) return;
  }
  (void)OAR_PUSH(&list->arena, list->fallible_ops, op);
}

static void add_fallible_ops_of(oar_gpu_emitter *e, const oar_kernel *kernel) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (body) {
    OAR_EACH (instruction, body->code) {
      if (instruction->opcode == OAR_DO_CHECK) add_fallible_op(e, instruction->op);
    }
    return;
  }
  // An op that can fail has a function to explain its fault. An all-reduce fails when another
  // replica has, and so does the vote that follows a loop of all-reduces.
  if (oar_kernel_communicates(kernel) || kernel->op->def->explain) {
    add_fallible_op(e, kernel->op);
  }
}

static int compare_graph_order(const void *a, const void *b) {
  size_t first = (*(const oar_op *const *)a)->index;
  size_t second = (*(const oar_op *const *)b)->index;
  if (first == second) return 0;
  return first < second ? -1 : 1;
}

static void assign_fault_indices(oar_gpu_emitter *e, const oar_wave *wave) {
  oar_gpu_launch_list *list = e->list;
  e->first_fault_index = list->fallible_ops.count;
  for (size_t i = 0; i < wave->count; i++) add_fallible_ops_of(e, &wave->kernels[i]);

  size_t added = list->fallible_ops.count - e->first_fault_index;
  if (added) {
    qsort((void *)(list->fallible_ops.items + e->first_fault_index), added, sizeof(oar_op *),
          compare_graph_order);
  }
  const size_t max_checks = ((size_t)1 << OAR_FAULT_INDEX_BITS) - 1;
  if (list->fallible_ops.count > max_checks) {
    oar_gpu_exceed_limit(e, "too many checks", (int64_t)max_checks);
  }
}

// ---- Waiting for the side stream ----------------------------------------------------------------

// Whether a kernel reads a bucket's sums, or must first know that no replica has failed. A loop
// always waits, because faults are ordered only if nothing runs beside its iterations.
static bool depends_on(const oar_kernel *kernel, const oar_buffer *bucket) {
  if (kernel->kind == OAR_KERNEL_LOOP) return true;
  if (oar_kernel_commits(kernel) || kernel->kind == OAR_KERNEL_HOST_CALL) return true;
  OAR_EACH (input, kernel->inputs) {
    if (*input && oar_lies_in(*input, bucket)) return true;
  }
  return false;
}

static bool must_wait_for_side_stream(const oar_gpu_emitter *e, const oar_wave *wave) {
  OAR_EACH (bucket, e->buckets_in_flight) {
    // Once a bucket's live range has ended, this wave may reuse its memory.
    if ((*bucket)->last_wave < e->wave) return true;
    for (size_t i = 0; i < wave->count; i++) {
      if (depends_on(&wave->kernels[i], *bucket)) return true;
    }
  }
  return false;
}

// Makes the next launch wait for the all-reduces that are in flight, if there are any.
static void wait_for_side_stream(oar_gpu_emitter *e) {
  if (e->buckets_in_flight.count) e->waits_for_side_stream = true;
  e->buckets_in_flight.count = 0;
}

// ---- Kernels ------------------------------------------------------------------------------------

// A host call has a wave to itself.
static void emit_host_call(oar_gpu_emitter *e) {
  oar_gpu_add_launch(
      e, (oar_gpu_launch){.kind = OAR_LAUNCH_HOST_CALL, .fault_index = e->first_fault_index});
}

static void begin_module(oar_gpu_emitter *e) {
  e->module = (oar_gpu_pending_module){.index = e->list->modules.count};
  (void)OAR_PUSH(&e->list->arena, e->list->modules, (oar_text){0});
}

static void emit_wave(oar_gpu_emitter *e, const oar_wave *wave);

static void emit_loop(oar_gpu_emitter *e, const oar_kernel *kernel) {
  oar_gpu_launch_list *list = e->list;
  const oar_gpu_pending_module outer_module = e->module;
  const size_t own_launch = list->launches.count;
  const size_t own_wave = e->wave, own_fault_index = e->first_fault_index;
  oar_gpu_add_launch(e, (oar_gpu_launch){.kind = OAR_LAUNCH_LOOP, .fault_index = own_fault_index});

  begin_module(e);
  OAR_EACH (wave, kernel->loop.waves) emit_wave(e, wave);
  oar_gpu_finish_kernels(e);
  if (list->arena.failed) return;
  list->launches.items[own_launch].body_launches = list->launches.count - own_launch - 1;

  // An iteration ends by waiting for the side stream.
  e->buckets_in_flight.count = 0;
  e->waits_for_side_stream = false;
  e->module = outer_module;
  e->kernel = kernel;
  e->wave = own_wave;
  e->first_fault_index = own_fault_index;
  if (kernel == oar_last_all_reduce(&list->plan->schedule)) oar_gpu_emit_vote(e);
}

static void emit_kernel(oar_gpu_emitter *e, const oar_kernel *kernel) {
  e->kernel = kernel;
  switch (kernel->kind) {
    case OAR_KERNEL_FUSED: oar_gpu_emit_fused_body(e, &kernel->fused, OAR_GPU_FIRST_PHASE); break;
    case OAR_KERNEL_MATMUL: oar_gpu_emit_matmul(e, &kernel->matmul); break;
    case OAR_KERNEL_CONVOLUTION: oar_gpu_emit_convolution(e, &kernel->window); break;
    case OAR_KERNEL_CONVOLUTION_WEIGHT_GRADIENT:
      oar_gpu_emit_weight_gradient(e, &kernel->window);
      break;
    case OAR_KERNEL_POOLING: oar_gpu_emit_pooling(e, &kernel->window); break;
    case OAR_KERNEL_ATTENTION: oar_gpu_emit_attention(e, &kernel->attention); break;
    case OAR_KERNEL_ATTENTION_GRADIENT:
      oar_gpu_emit_attention_gradient(e, &kernel->attention);
      break;
    case OAR_KERNEL_GATHER: oar_gpu_emit_gather(e, &kernel->indexing); break;
    case OAR_KERNEL_SCATTER_ADD:
    case OAR_KERNEL_SCATTER: oar_gpu_emit_scatter(e, &kernel->indexing); break;
    case OAR_KERNEL_LAST_OCCURRENCE: oar_gpu_emit_last_occurrence(e, kernel); break;
    case OAR_KERNEL_CUMULATIVE: oar_gpu_emit_cumulative(e, &kernel->cumulative); break;
    case OAR_KERNEL_ALL_REDUCE: oar_gpu_emit_all_reduce(e, &kernel->all_reduce); break;
    case OAR_KERNEL_LOOP: emit_loop(e, kernel); break;
    case OAR_KERNEL_CONCAT: oar_gpu_emit_concat(e, kernel); break;
    case OAR_KERNEL_UNSLICE: oar_gpu_emit_unslice(e, kernel); break;
    case OAR_KERNEL_HOST_CALL: emit_host_call(e); break;
    case OAR_KERNEL_SPMM:
    case OAR_KERNEL_SDDMM: oar_gpu_refuse_kernel(e, "a sparse matmul"); break;
    case OAR_KERNEL_REFERENCE: oar_gpu_refuse_kernel(e, "a reference kernel"); break;
  }
  e->kernel = NULL;
}

static void emit_wave(oar_gpu_emitter *e, const oar_wave *wave) {
  const oar_plan *plan = e->list->plan;
  oar_gpu_finish_kernels(e);
  e->wave = wave->index;
  // Scratch buffers last for one wave, so every wave puts its own just after the plan's arena.
  e->next_scratch_offset =
      (size_t)oar_round_up((int64_t)plan->schedule.arena_bytes, OAR_BUFFER_ALIGNMENT);
  assign_fault_indices(e, wave);
  if (must_wait_for_side_stream(e, wave)) wait_for_side_stream(e);
  for (size_t i = 0; i < wave->count; i++) emit_kernel(e, &wave->kernels[i]);
}

// ---- Early writes -------------------------------------------------------------------------------

// Whether the pending kernel has a pointer to the memory of `buffer`.
static bool is_pending(const oar_gpu_emitter *e, const oar_buffer *buffer) {
  OAR_EACH (argument, e->pending[OAR_GPU_FIRST_PHASE].launch.arguments) {
    if (oar_canonical_buffer(*argument) == oar_canonical_buffer(buffer)) return true;
  }
  return false;
}

// The writes of one state are undone in turn, last first. Those of different states share launches.
static void emit_undo_launches(oar_gpu_emitter *e) {
  oar_gpu_launch_list *list = e->list;
  const oar_schedule *schedule = &list->plan->schedule;
  if (!schedule->early_writes.count) return;
  oar_gpu_finish_kernels(e);
  wait_for_side_stream(e);
  list->first_undo_launch = list->launches.count;
  for (size_t i = schedule->early_writes.count; i-- > 0;) {
    e->kernel = schedule->early_writes.items[i];
    if (is_pending(e, e->kernel->indexing.result)) oar_gpu_finish_kernels(e);
    oar_gpu_emit_undo(e, &e->kernel->indexing);
  }
  oar_gpu_finish_kernels(e);
  e->kernel = NULL;
  list->undo_launches = list->launches.count - list->first_undo_launch;
}

// ---- Metric totals ------------------------------------------------------------------------------

// Whether the results are all scalars, and few enough for one kernel to add them up.
static bool can_total_results(const oar_schedule *schedule) {
  OAR_EACH (result, schedule->results) {
    if (oar_element_count(&(*result)->value->type) != 1) return false;
  }
  return schedule->results.count && schedule->results.count <= OAR_GPU_MAX_KERNEL_BUFFERS;
}

// The totals can share the last wave's launch, unless that can still fail or computes a result.
static bool totals_need_own_launch(const oar_gpu_emitter *e) {
  bool wave_can_fail = e->first_fault_index < e->list->fallible_ops.count;
  if (wave_can_fail || e->buckets_in_flight.count) return true;
  OAR_EACH (result, e->list->plan->schedule.results) {
    if ((*result)->first_wave == e->wave) return true;
  }
  return false;
}

// Emits one thread that counts the step and adds its results to the totals, if it has succeeded.
static void emit_metric_totals(oar_gpu_emitter *e) {
  const oar_buffer_list results = e->list->plan->schedule.results;
  if (totals_need_own_launch(e)) oar_gpu_finish_kernels(e);
  wait_for_side_stream(e);

  const oar_gpu_subkernel subkernel = {.max_buffers = results.count, .vector_width = 1};
  oar_gpu_begin_flat_subkernel(e, subkernel, 0, 1);
  oar_gpu_emit_line(e, "if (threadIdx.x || !count_step(status)) return;");
  for (size_t i = 0; i < results.count; i++) {
    oar_dtype dtype = oar_buffer_dtype(results.items[i]);
    const char *value =
        oar_gpu_format(e, "%s[0]", oar_gpu_input_pointer(e, results.items[i], dtype));
    oar_gpu_emit_line(e, "add_to_total(status, %zu, %s);", i,
                      oar_gpu_cast_expression(e, value, dtype, OAR_FLOAT64));
  }
  oar_gpu_end_subkernel(e);
}

// ---- The list -----------------------------------------------------------------------------------

oar_error *oar_gpu_launch_list_create(const oar_plan *plan, const oar_gpu_vendor *vendor,
                                      oar_gpu_launch_list *list) {
  *list = (oar_gpu_launch_list){.plan = plan,
                                .arena_bytes = plan->schedule.arena_bytes,
                                .has_metric_totals = can_total_results(&plan->schedule)};
  OAR_EACH (buffer, plan->schedule.buffers) (void)OAR_PUSH(&list->arena, list->buffers, *buffer);

  oar_gpu_emitter e = {.list = list, .vendor = vendor};
  begin_module(&e);
  OAR_EACH (wave, plan->schedule.waves) emit_wave(&e, wave);
  emit_undo_launches(&e);
  if (list->has_metric_totals) emit_metric_totals(&e);
  oar_gpu_finish_kernels(&e);
  if (!list->arena.failed) oar_gpu_find_segments(list);

  bool is_out_of_memory = e.arena.failed || list->arena.failed;
  OAR_EACH (source, list->modules) is_out_of_memory |= source->failed;
  oar_arena_free(&e.arena);
  if (e.error) return e.error;
  return is_out_of_memory ? oar_out_of_memory() : NULL;
}

void oar_gpu_launch_list_free(oar_gpu_launch_list *list) {
  OAR_EACH (source, list->modules) oar_text_free(source);
  oar_arena_free(&list->arena);
}
