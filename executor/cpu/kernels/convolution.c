// Runs a convolution's tasks. For each block, a task packs what the algorithm reads into scratch
// memory, calls the algorithm, and writes out what it gives. convolution.h has the overview.
#include "executor/cpu/kernels/convolution.h"

#include <string.h>

#include "executor/cpu/kernels/convolution_algorithms.h"
#include "executor/cpu/kernels/convolution_config.h"
#include "executor/cpu/kernels/convolution_task.h"
#include "executor/cpu/kernels/convolution_transfers.h"
#include "executor/cpu/kernels/long_sums.h"
#include "executor/cpu/kernels/window_job.h"

// ---- Slices and blocks --------------------------------------------------------------------------

static void select_slice(oar_convolution_task *t, int64_t slice) {
  const oar_convolution_config *config = t->config;
  int64_t inputs = config->window.group_inputs, first = slice * config->slice_inputs;
  bool holds_all_slices = config->window.kind == OAR_WINDOW_CONVOLUTION;
  t->slice = slice;
  t->first_input = t->first_group * inputs + first;
  t->inputs = oar_min(config->slice_inputs, t->groups * inputs - first);
  t->offsets = t->inputs == config->slice_inputs ? &config->full_slice : &config->short_slice;
  t->weights = slot_at(t, config->slots.weights,
                       holds_all_slices ? slice * oar_weight_slice_size(config) : 0);
}

static bool weights_are_finite(const oar_convolution_task *t) {
  return rows_are_finite(t, t->weights, oar_window_area(&t->config->window) * t->inputs);
}

static void select_block(oar_convolution_task *t, int64_t block) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0];
  t->first_image = block / config->blocks_per_image * config->block_images;
  t->images = oar_min(config->block_images, config->window.batch - t->first_image);
  t->first_row = block % config->blocks_per_image * y->block_windows;
  t->rows = oar_min(y->block_windows, y->windows - t->first_row);
}

// ---- Convolutions -------------------------------------------------------------------------------

// The GEMMs of one slice prefetch the input of the next. Those of the last prefetch the output that
// the block writes, and then the next block's input.
static void push_prefetches(const oar_convolution_task *t, int64_t block, int64_t end_block) {
  oar_convolution_task next = *t;
  bool is_last_slice = t->slice + 1 == t->config->slices;
  t->prefetches->count = 0;
  select_slice(&next, is_last_slice ? 0 : t->slice + 1);
  if (is_last_slice) select_block(&next, block + 1);
  if (!is_last_slice || block + 1 < end_block) oar_prefetch_input(&next);
  if (is_last_slice) oar_prefetch_output(t);
}

// Sums a block over the slices. `algorithm` adds to the `count` elements in `slot`.
static void sum_over_slices(oar_convolution_task *t, oar_index_range blocks,
                            oar_convolution_algorithm *algorithm, size_t slot, int64_t count) {
  oar_long_sums sums = start_long_sums(t, slot_at(t, slot, 0), count, t->config->slots.step_totals);
  for (int64_t slice = 0; slice < t->config->slices; slice++) {
    if (slice > 0 && slice % t->config->steps_between_carries == 0) oar_carry_sums(&sums);
    select_slice(t, slice);
    push_prefetches(t, blocks.first, blocks.end);
    oar_pack_input(t);
    algorithm(t);
  }
  oar_finish_sums(&sums);
}

static bool output_is_finite(const oar_convolution_task *t) {
  for (int64_t phase = 0; phase < oar_convolution_phases(t->config); phase++) {
    if (!rows_are_finite(t, output_row(t, phase, 0, 0), windows_in_block(t))) return false;
  }
  return true;
}

// Fills the output block for the first of the blocks that remain.
static void convolve_block(oar_convolution_task *t, oar_index_range blocks,
                           bool has_finite_weights) {
  const oar_convolution_config *config = t->config;
  if (config->uses_winograd) {
    sum_over_slices(t, blocks, oar_convolve_winograd, config->slots.output_planes,
                    oar_output_planes_size(config));
    oar_transform_output(t, OAR_WINOGRAD_TO_OUTPUT);
    if (output_is_finite(t)) return;
  }
  // In the direct algorithm only the weights meet the border's zeros, so only they must be finite.
  bool is_direct = !config->uses_winograd && has_finite_weights;
  sum_over_slices(t, blocks, is_direct ? oar_convolve_direct : oar_convolve_tap_by_tap,
                  config->slots.output, oar_output_block_size(config));
}

// Returns false, and stops early, if an infinity may have met the zeros between a panel's groups.
static bool convolve_blocks(oar_convolution_task *t, oar_index_range blocks) {
  const oar_convolution_config *config = t->config;
  bool has_finite_weights = true;
  for (int64_t slice = 0; slice < config->slices; slice++) {
    select_slice(t, slice);
    oar_pack_weights(t);
    if (!config->uses_winograd && !weights_are_finite(t)) has_finite_weights = false;
  }
  if (config->uses_winograd && config->slices == 1) {
    oar_transform_weights(t, OAR_WINOGRAD_FROM_WEIGHTS);
  }
  if (t->bias) {
    config->microkernels->copy_rows(slot_at(t, config->slots.bias, 0), 0,
                                    element_at(t, t->bias, t->first_output), 0, 1, t->outputs);
  }
  for (; blocks.first < blocks.end; blocks.first++) {
    select_block(t, blocks.first);
    convolve_block(t, blocks, has_finite_weights);
    if (t->groups > 1 && !output_is_finite(t)) return false;
    oar_write_output(t);
  }
  return true;
}

static void run_convolution(oar_convolution_task *t, oar_index_range blocks) {
  if (convolve_blocks(t, blocks)) return;
  for (int64_t i = 0; i < t->groups; i++) {
    oar_convolution_task alone = *t;
    alone.groups = 1;
    alone.first_group += i;
    alone.outputs /= t->groups;
    alone.first_output += i * alone.outputs;
    convolve_blocks(&alone, blocks);
  }
}

// ---- Weight gradients ---------------------------------------------------------------------------

// Sums a weight gradient over the blocks. `algorithm` adds to the `count` elements in `slot`.
static void sum_over_blocks(oar_convolution_task *t, oar_index_range blocks,
                            oar_convolution_algorithm *algorithm, size_t slot, int64_t count) {
  oar_long_sums sums = start_long_sums(t, slot_at(t, slot, 0), count, t->config->slots.step_totals);
  clear(t, sums.sums, count);
  for (int64_t block = blocks.first; block < blocks.end; block++) {
    int64_t done = block - blocks.first;
    if (done > 0 && done % t->config->steps_between_carries == 0) oar_carry_sums(&sums);
    t->prefetches->count = 0;
    if (block + 1 < blocks.end) {
      select_block(t, block + 1);
      oar_prefetch_output(t);
      oar_prefetch_input(t);
    }
    select_block(t, block);
    oar_pack_input(t);
    oar_pack_output_gradient(t);
    algorithm(t);
  }
  oar_finish_sums(&sums);
}

// Writes the task's panel and slice of partial sum number `chunk`.
static void run_weight_gradient(oar_convolution_task *t, oar_index_range blocks, int64_t chunk) {
  const oar_convolution_config *config = t->config;
  if (config->uses_winograd) {
    // Tiles may hang over the right of the image, where the output block must stay zeros.
    clear(t, slot_at(t, config->slots.output, 0), oar_output_block_size(config));
    sum_over_blocks(t, blocks, oar_add_weight_gradient_winograd, config->slots.weight_planes,
                    oar_weight_planes_size(config));
    oar_transform_weights(t, OAR_WINOGRAD_TO_WEIGHT_GRADIENT);
  } else {
    sum_over_blocks(t, blocks, oar_add_weight_gradient_direct, config->slots.weights,
                    oar_weight_slice_size(config));
  }
  if (!weights_are_finite(t)) {
    sum_over_blocks(t, blocks, oar_add_weight_gradient_tap_by_tap, config->slots.weights,
                    oar_weight_slice_size(config));
  }
  oar_write_weight_gradient(t, chunk);
}

// ---- Tasks --------------------------------------------------------------------------------------

static void select_panel(oar_convolution_task *t, int64_t panel) {
  const oar_convolution_config *config = t->config;
  int64_t first = panel % config->group_panels * config->panel_width;
  t->groups = config->panel_groups;
  t->first_group = panel / config->group_panels * t->groups;
  t->first_output = t->first_group * config->window.group_outputs + first;
  t->outputs = oar_min(config->panel_width, t->groups * config->window.group_outputs - first);
}

static int64_t tasks_per_chunk(const oar_convolution_config *config) {
  return config->panels * (config->window.kind == OAR_WINDOW_WEIGHT_GRADIENT ? config->slices : 1);
}

// Consecutive tasks take the panels of one chunk, so a thread tends to find its part of x cached.
static void run_task(const oar_cpu_job *job, int64_t index, const oar_task_memory *memory) {
  const oar_convolution_config *config = job->details;
  const oar_window_kernel *kernel = &job->kernel->window;
  oar_prefetch_runs prefetches = {0};
  oar_convolution_task t = {.job = job,
                            .config = config,
                            .memory = memory,
                            .scratch = memory->scratch,
                            .prefetches = &prefetches,
                            .x = oar_task_address_or_null(memory, kernel->x),
                            .y = oar_task_address_or_null(memory, kernel->y),
                            .bias = oar_task_address_or_null(memory, kernel->bias),
                            .result = oar_task_address_or_null(memory, kernel->result),
                            .positions = oar_window_positions(job, memory)};
  select_panel(&t, index % config->panels);
  int64_t chunk = index / tasks_per_chunk(config);
  const oar_index_range blocks = {.first = config->blocks * chunk / config->chunks,
                                  .end = config->blocks * (chunk + 1) / config->chunks};

  // No block writes the packed input's border at the sides, so it is cleared only once.
  memset(t.scratch + config->slots.input, 0, config->slots.output - config->slots.input);
  if (config->window.kind == OAR_WINDOW_WEIGHT_GRADIENT) {
    select_slice(&t, index / config->panels % config->slices);
    run_weight_gradient(&t, blocks, chunk);
  } else {
    run_convolution(&t, blocks);
  }
}

oar_error *oar_cpu_prepare_convolution(oar_arena *arena, oar_cpu_job *job) {
  oar_convolution_config *config = OAR_NEW(arena, oar_convolution_config, 1);
  if (!config) return oar_out_of_memory();
  OAR_TRY(oar_configure_convolution(arena, job, config));
  job->run = run_task;
  job->details = config;
  job->task_count = tasks_per_chunk(config) * config->chunks;
  job->cycles = config->cycles;
  job->scratch_bytes = config->scratch_bytes;
  return NULL;
}
