// One walk over the waves in preorder. Whatever outlasts an iteration is an input, an output or a
// spare buffer of its loop, and is live from the loop's first wave to its last. A temporary of a
// body is written afresh in each iteration, so its range is that of straight-line code.
#include "passes/schedule/liveness.h"

#include "passes/schedule/dataflow.h"

static void list_buffer(oar_schedule *schedule, oar_buffer *buffer, size_t wave) {
  oar_arena *arena = &schedule->graph->arena;
  oar_dataflow_buffer_of(buffer)->is_listed = true;
  buffer->first_wave = wave;
  buffer->id = schedule->buffers.count;
  OAR_PUSH(arena, schedule->buffers, buffer);

  const oar_buffer *moved = buffer;
  while (moved->alias == OAR_ALIAS_FIXED) moved = moved->storage;
  if (moved->loop) OAR_PUSH(arena, moved->loop->moving, buffer);
}

// Extends the live range of a buffer and of its storage. A buffer is listed on its first use.
static void mark_live(oar_schedule *schedule, oar_buffer *buffer, size_t wave) {
  if (!buffer) return;
  bool is_listed = oar_dataflow_buffer_of(buffer)->is_listed;
  if (is_listed && buffer->last_wave == wave) return;
  mark_live(schedule, buffer->storage, wave);
  mark_live(schedule, buffer->odd_storage, wave);
  buffer->last_wave = wave;
  if (!is_listed) list_buffer(schedule, buffer, wave);
}

static void mark_all_live(oar_schedule *schedule, const oar_buffer_list *buffers, size_t wave) {
  OAR_EACH (buffer, *buffers) mark_live(schedule, *buffer, wave);
}

static void mark_kernel_live(oar_schedule *schedule, const oar_kernel *kernel, size_t wave) {
  mark_all_live(schedule, &kernel->inputs, wave);
  mark_all_live(schedule, &kernel->outputs, wave);
  if (kernel->kind != OAR_KERNEL_LOOP) return;
  mark_all_live(schedule, &kernel->loop.scanned, wave);
  mark_all_live(schedule, &kernel->loop.stacked, wave);
  OAR_EACH (carry, kernel->loop.carries) {
    mark_live(schedule, carry->current, wave);
    mark_live(schedule, carry->next, wave);
  }
}

static void walk_waves(oar_schedule *schedule, oar_wave_list *waves) {
  OAR_EACH (wave, *waves) {
    wave->index = schedule->wave_count++;
    for (size_t i = 0; i < wave->count; i++) {
      oar_kernel *kernel = &wave->kernels[i];
      mark_kernel_live(schedule, kernel, wave->index);
      if (oar_kernel_scatters(kernel) && kernel->indexing.old_rows) {
        OAR_PUSH(&schedule->graph->arena, schedule->early_writes, kernel);
      }
      if (kernel->kind != OAR_KERNEL_LOOP) continue;
      walk_waves(schedule, &kernel->loop.waves);
      kernel->loop.last_wave = schedule->wave_count - 1;
      mark_kernel_live(schedule, kernel, kernel->loop.last_wave);
    }
  }
}

void oar_find_live_ranges(oar_schedule *schedule) {
  walk_waves(schedule, &schedule->waves);
  // The caller reads the results after the last wave, so they stay live until then.
  mark_all_live(schedule, &schedule->results, schedule->wave_count);
  OAR_EACH (write, schedule->early_writes) {
    mark_live(schedule, (*write)->indexing.indices, schedule->wave_count);
    mark_live(schedule, (*write)->indexing.old_rows, schedule->wave_count);
  }
}
