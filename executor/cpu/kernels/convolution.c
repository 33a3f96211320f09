// Runs a convolution's tasks. For each block, a task packs what the algorithm reads into scratch
// memory, calls the algorithm, and writes out what it gives. convolution.h has the overview.
#include "executor/cpu/kernels/convolution.h"

#include <string.h>

#include "executor/cpu/kernels/convolution_algorithms.h"
#include "executor/cpu/kernels/convolution_config.h"
#include "executor/cpu/kernels/convolution_task.h"
#include "executor/cpu/kernels/long_sums.h"
#include "executor/cpu/kernels/window_job.h"

static void clear(const oar_convolution_task *t, char *start, int64_t count) {
  memset(start, 0, (size_t)(count * t->config->element_size));
}

// ---- The images in memory -----------------------------------------------------------------------

// The task's channels of a batch of images.
typedef struct {
  char *data;
  // If this is not NULL, the images are stored max-pooled: memory holds one element of each pooling
  // window, and its position. `height` and `width` are still the sizes before pooling.
  int32_t *positions;
  int64_t height, width, all_channels;
  int64_t first_channel, channels;
} image_slice;

// x can be pooled only in a transposed convolution, where it is the gradient of a pooled result.
static image_slice input_slice(const oar_convolution_task *t) {
  const oar_window *w = &t->config->window;
  return (image_slice){.data = t->x,
                       .positions = w->transposed ? t->positions : NULL,
                       .height = w->axes[0].in_size,
                       .width = w->axes[1].in_size,
                       .all_channels = w->groups * w->group_inputs,
                       .first_channel = t->first_input,
                       .channels = t->inputs};
}

static image_slice output_slice(const oar_convolution_task *t) {
  const oar_window *w = &t->config->window;
  return (image_slice){.data = w->kind == OAR_WINDOW_WEIGHT_GRADIENT ? t->y : t->result,
                       .positions = w->transposed ? NULL : t->positions,
                       .height = w->axes[0].out_size,
                       .width = w->axes[1].out_size,
                       .all_channels = w->groups * w->group_outputs,
                       .first_channel = t->first_output,
                       .channels = t->outputs};
}

// The row of pooling windows that covers row `row` of a pooled slice's image, from that row down.
// The unpooled pixels start at `pixels` in scratch memory, and have the given strides.
static oar_pooling_run pooling_run_at(const oar_convolution_task *t, const image_slice *slice,
                                      int64_t image, int64_t row, void *pixels,
                                      int64_t pixel_stride, int64_t row_stride) {
  int64_t pool_height = t->config->window.axes[0].pool_size;
  int64_t pool_width = t->config->window.axes[1].pool_size;
  int64_t windows = slice->width / pool_width;
  int64_t pooled_row = (image * slice->height + row) / pool_height;
  int64_t row_in_window = row % pool_height;
  int64_t at = pooled_row * windows * slice->all_channels + slice->first_channel;
  return (oar_pooling_run){.image = pixels,
                           .pooled = element_at(t, slice->data, at),
                           .positions = slice->positions + at,
                           .count = windows,
                           .channels = slice->channels,
                           .image_stride = pool_width * pixel_stride,
                           .pooled_stride = slice->all_channels,
                           .taps = {pool_height - row_in_window, pool_width},
                           .tap_strides = {row_stride, pixel_stride},
                           .first_position = (int32_t)(row_in_window * pool_width),
                           .window_width = (int32_t)pool_width,
                           .overwrites = true};
}

// ---- Packing ------------------------------------------------------------------------------------

// Copies an image's rows from `first` up to `end` to scratch memory, and unpools them if need be.
static void pack_rows(const oar_convolution_task *t, const image_slice *slice, int64_t image,
                      int64_t first, int64_t end, char *to, int64_t pixel_stride,
                      int64_t row_stride) {
  const oar_window_microkernels *microkernels = t->config->microkernels;
  for (int64_t row = first; row < end;) {
    int64_t rows;
    if (slice->positions) {
      oar_pooling_run run = pooling_run_at(t, slice, image, row, to, pixel_stride, row_stride);
      rows = oar_min(run.taps[0], end - row);
      run.taps[0] = rows;
      microkernels->unpool(&run);
    } else {
      bool has_border = row_stride != slice->width * pixel_stride;
      rows = has_border ? 1 : end - row;
      int64_t pixel = (image * slice->height + row) * slice->width;
      char *from = element_at(t, slice->data, pixel * slice->all_channels + slice->first_channel);
      microkernels->copy_rows(to, pixel_stride, from, slice->all_channels, rows * slice->width,
                              slice->channels);
    }
    row += rows;
    to = element_at(t, to, rows * row_stride);
  }
}

// The row of x at which the current block's packed input starts. It is negative in the padding.
static int64_t first_input_row(const oar_convolution_task *t) {
  const oar_convolution_axis *y = &t->config->axes[0];
  return t->first_row * y->in_stride + y->packed_start;
}

// Packs the current block's rows of x, with rows of zeros where they lie above or below the image.
// The border at the sides was cleared when the task began.
static void pack_input(const oar_convolution_task *t) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  const image_slice slice = input_slice(t);
  int64_t row_stride = x->packed_size * config->packed_channels;
  int64_t left_border = -x->packed_start * config->packed_channels;
  int64_t top = first_input_row(t);
  // The packed rows from `first` up to `end` lie inside the image.
  int64_t first = oar_max(0, oar_min(-top, y->packed_size));
  int64_t end = oar_max(first, oar_min(slice.height - top, y->packed_size));
  for (int64_t i = 0; i < t->images; i++) {
    char *packed = slot_at(t, config->slots.input, i * y->packed_size * row_stride);
    clear(t, packed, first * row_stride);
    clear(t, element_at(t, packed, end * row_stride), (y->packed_size - end) * row_stride);
    if (first == end) continue;
    pack_rows(t, &slice, t->first_image + i, top + first, top + end,
              element_at(t, packed, first * row_stride + left_border), config->packed_channels,
              row_stride);
  }
}

// Fills the output block for a weight gradient. Winograd's tiles may hang over the bottom of the
// image, where the block gets zeros.
static void pack_output_gradient(const oar_convolution_task *t) {
  const oar_convolution_config *config = t->config;
  const image_slice slice = output_slice(t);
  int64_t row_stride = config->axes[1].block_windows * config->panel_width;
  int64_t rows = oar_min(t->rows, slice.height - t->first_row);
  for (int64_t i = 0; i < t->images; i++) {
    pack_rows(t, &slice, t->first_image + i, t->first_row, t->first_row + rows,
              output_row(t, 0, i, 0), config->panel_width, row_stride);
    clear(t, output_row(t, 0, i, rows), (t->rows - rows) * row_stride);
  }
}

// The taps that some phase uses.
static int64_t used_taps(const oar_convolution_config *config) {
  return config->phase_starts[oar_convolution_phases(config)];
}

// Packs the task's panel of the weights, with its taps in the config's order, and of the bias.
static void pack_weights(const oar_convolution_task *t) {
  const oar_convolution_config *config = t->config;
  int64_t inputs = config->window.group_inputs;
  int64_t all_outputs = config->window.groups * config->window.group_outputs;
  int64_t taps = used_taps(config);
  for (int64_t i = 0; i < taps; i++) {
    char *to = slot_at(t, config->slots.weights, i * inputs * config->panel_width);
    char *from = element_at(t, t->y, config->taps[i] * inputs * all_outputs + t->first_output);
    config->microkernels->copy_rows(to, config->panel_width, from, all_outputs, inputs, t->outputs);
  }
  if (t->bias) {
    char *to = slot_at(t, config->slots.bias, 0);
    config->microkernels->copy_rows(to, 0, element_at(t, t->bias, t->first_output), 0, 1,
                                    t->outputs);
  }
}

// ---- Writing the output -------------------------------------------------------------------------

// Writes row `row` of the result for the block's image number `image`, by interleaving its phases.
static void write_row(const oar_convolution_task *t, const image_slice *slice, int64_t image,
                      int64_t row) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  int64_t first_pixel = ((t->first_image + image) * slice->height + row) * slice->width;
  int64_t first_phase = row % y->out_stride * x->phases;
  int64_t row_in_block = row / y->out_stride - t->first_row;
  for (int64_t column = 0; column < x->phases; column++) {
    int64_t at = (first_pixel + column) * slice->all_channels + slice->first_channel;
    char *from = output_row(t, first_phase + column, image, row_in_block);
    int64_t pixels = oar_ceil_div(slice->width - column, x->out_stride);
    config->microkernels->copy_rows(element_at(t, slice->data, at),
                                    x->out_stride * slice->all_channels, from, config->panel_width,
                                    pixels, slice->channels);
  }
}

// Max-pools the row of pooling windows that starts at `row`, and writes the maxima and positions.
static void write_pooled_row(const oar_convolution_task *t, const image_slice *slice, int64_t image,
                             int64_t row) {
  const oar_convolution_config *config = t->config;
  char *pixels = output_row(t, 0, image, row - t->first_row);
  int64_t row_stride = config->axes[1].block_windows * config->panel_width;
  const oar_pooling_run run = pooling_run_at(t, slice, t->first_image + image, row, pixels,
                                             config->panel_width, row_stride);
  config->microkernels->maximum(&run);
}

static void write_output(const oar_convolution_task *t) {
  const image_slice slice = output_slice(t);
  int64_t out_stride = t->config->axes[0].out_stride;
  int64_t pool_height = t->config->window.axes[0].pool_size;
  int64_t first = t->first_row * out_stride;
  int64_t end = oar_min((t->first_row + t->rows) * out_stride, slice.height);
  for (int64_t i = 0; i < t->images; i++) {
    if (slice.positions) {
      for (int64_t row = first; row < end; row += pool_height) write_pooled_row(t, &slice, i, row);
    } else {
      for (int64_t row = first; row < end; row++) write_row(t, &slice, i, row);
    }
  }
}

// ---- Blocks -------------------------------------------------------------------------------------

static void select_block(oar_convolution_task *t, int64_t block) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0];
  t->first_image = block / config->blocks_per_image * config->block_images;
  t->images = oar_min(config->block_images, config->window.batch - t->first_image);
  t->first_row = block % config->blocks_per_image * y->block_windows;
  t->rows = oar_min(y->block_windows, y->windows - t->first_row);
}

// Pushes the memory from row `first` of the block's first image up to row `end` of its last. That
// range has all the channels, so it is left out if the task uses under half of them.
static void push_rows(const oar_convolution_task *t, image_slice slice, int64_t first,
                      int64_t end) {
  if (2 * slice.channels < slice.all_channels) return;
  const oar_window_axis *axes = t->config->window.axes;
  int64_t pool_area = slice.positions ? axes[0].pool_size * axes[1].pool_size : 1;
  int64_t row_length = slice.width * slice.all_channels / pool_area;
  int64_t last_image = t->first_image + t->images - 1;
  int64_t first_row = t->first_image * slice.height + oar_max(0, oar_min(first, slice.height));
  int64_t end_row = last_image * slice.height + oar_min(end, slice.height);
  int64_t start = first_row * row_length;
  int64_t count = (end_row - first_row) * row_length;
  if (count <= 0) return;
  oar_push_prefetch(t->prefetches, element_at(t, slice.data, start), 1,
                    count * t->config->element_size, 0);
  if (slice.positions) {
    oar_push_prefetch(t->prefetches, slice.positions + start, 1, count * (int64_t)sizeof(int32_t),
                      0);
  }
}

// Makes `block` the current one, and packs its input. While its GEMMs run, they will prefetch the
// output that it writes, and then all that the next block reads.
static void start_block(oar_convolution_task *t, int64_t block, int64_t end_block) {
  const oar_convolution_axis *y = &t->config->axes[0];
  bool reads_output = t->config->window.kind == OAR_WINDOW_WEIGHT_GRADIENT;
  t->prefetches->count = 0;
  if (block + 1 < end_block) {
    select_block(t, block + 1);
    push_rows(t, input_slice(t), first_input_row(t), first_input_row(t) + y->packed_size);
    if (reads_output) push_rows(t, output_slice(t), t->first_row, t->first_row + t->rows);
  }
  select_block(t, block);
  if (!reads_output) {
    push_rows(t, output_slice(t), t->first_row * y->out_stride,
              (t->first_row + t->rows) * y->out_stride);
  }
  pack_input(t);
}

// ---- Tasks --------------------------------------------------------------------------------------

static oar_convolution_algorithm *choose_algorithm(const oar_convolution_task *t) {
  const oar_convolution_config *config = t->config;
  if (config->uses_winograd) return oar_convolve_winograd;
  // Only the weights are multiplied by the border's zeros, so only they have to be finite.
  int64_t weight_rows = used_taps(config) * config->window.group_inputs;
  if (slot_is_finite(t, config->slots.weights, weight_rows)) return oar_convolve_direct;
  return oar_convolve_tap_by_tap;
}

static void run_convolution(oar_convolution_task *t, index_range blocks) {
  pack_weights(t);
  if (t->config->uses_winograd) oar_transform_weights(t, OAR_WINOGRAD_FROM_WEIGHTS);
  oar_convolution_algorithm *algorithm = choose_algorithm(t);
  for (int64_t block = blocks.first; block < blocks.end; block++) {
    start_block(t, block, blocks.end);
    algorithm(t);
    write_output(t);
  }
}

// Sums a weight gradient over the blocks. `algorithm` adds to the `count` elements in `slot`.
static void sum_over_blocks(oar_convolution_task *t, index_range blocks,
                            oar_convolution_algorithm *algorithm, size_t slot, int64_t count) {
  oar_long_sums sums =
      start_long_sums(t, slot_at(t, slot, 0), count, t->config->slots.weight_totals);
  clear(t, sums.sums, count);
  for (int64_t block = blocks.first; block < blocks.end; block++) {
    int64_t done = block - blocks.first;
    if (done > 0 && done % t->config->blocks_between_carries == 0) oar_carry_sums(&sums);
    start_block(t, block, blocks.end);
    pack_output_gradient(t);
    algorithm(t);
  }
  oar_finish_sums(&sums);
}

// Writes the task's panel of partial sum number `chunk`.
static void run_weight_gradient(oar_convolution_task *t, index_range blocks, int64_t chunk) {
  const oar_convolution_config *config = t->config;
  const oar_window *w = &config->window;
  if (config->uses_winograd) {
    // Tiles may hang over the right of the image, where the output block must stay zeros.
    clear(t, slot_at(t, config->slots.output, 0), oar_block_windows(config) * config->panel_width);
    sum_over_blocks(t, blocks, oar_add_weight_gradient_winograd, config->slots.weight_planes,
                    oar_weight_planes_size(config));
    oar_transform_weights(t, OAR_WINOGRAD_TO_WEIGHT_GRADIENT);
  } else {
    sum_over_blocks(t, blocks, oar_add_weight_gradient_direct, config->slots.weights,
                    oar_weight_panel_size(config));
  }

  int64_t rows = oar_window_area(w) * w->group_inputs;
  if (!slot_is_finite(t, config->slots.weights, rows)) {
    sum_over_blocks(t, blocks, oar_add_weight_gradient_tap_by_tap, config->slots.weights,
                    oar_weight_panel_size(config));
  }

  int64_t all_outputs = w->groups * w->group_outputs;
  char *to = element_at(t, t->result, chunk * rows * all_outputs + t->first_output);
  config->microkernels->copy_rows(to, all_outputs, slot_at(t, config->slots.weights, 0),
                                  config->panel_width, rows, t->outputs);
}

static void select_panel(oar_convolution_task *t, int64_t panel) {
  const oar_convolution_config *config = t->config;
  const oar_window *w = &config->window;
  int64_t group = panel / config->group_panels;
  int64_t first = panel % config->group_panels * config->panel_width;
  if (config->is_depthwise) {
    t->first_output = first;
    t->outputs = oar_min(config->panel_width, w->groups - first);
    t->first_input = t->first_output;
    t->inputs = t->outputs;
  } else {
    t->first_output = group * w->group_outputs + first;
    t->outputs = oar_min(config->panel_width, w->group_outputs - first);
    t->first_input = group * w->group_inputs;
    t->inputs = w->group_inputs;
  }
}

// Consecutive tasks take the panels of one chunk, so a thread tends to find its part of x cached.
static void run_task(const oar_cpu_job *job, int64_t index, const oar_task_memory *memory) {
  const oar_convolution_config *config = job->details;
  const oar_window_kernel *kernel = &job->kernel->window;
  oar_prefetch_stack prefetches = {0};
  oar_convolution_task t = {.job = job,
                            .config = config,
                            .scratch = memory->scratch,
                            .prefetches = &prefetches,
                            .x = oar_task_address_or_null(memory, kernel->x),
                            .y = oar_task_address_or_null(memory, kernel->y),
                            .bias = oar_task_address_or_null(memory, kernel->bias),
                            .result = oar_task_address(memory, kernel->result),
                            .positions = oar_window_positions(job, memory)};
  select_panel(&t, index % config->panels);
  int64_t chunk = index / config->panels;
  const index_range blocks = {.first = config->blocks * chunk / config->chunks,
                              .end = config->blocks * (chunk + 1) / config->chunks};

  // No block writes the packed input's border at the sides, so it is cleared only once.
  memset(t.scratch + config->slots.input, 0, config->slots.output - config->slots.input);
  if (config->window.kind == OAR_WINDOW_WEIGHT_GRADIENT) {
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
  job->task_count = config->panels * config->chunks;
  job->cycles = config->cycles;
  job->scratch_bytes = config->scratch_bytes;
  return NULL;
}
