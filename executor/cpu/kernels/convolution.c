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

// ---- Slices and their weights -------------------------------------------------------------------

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

// The slice's part, for the task's group number `group`, of weights that are stored as [outputs,
// inputs, taps].
static oar_weight_layouts slice_of_weights(const oar_convolution_task *t, char *weights,
                                           int64_t group) {
  const oar_window *w = &t->config->window;
  int64_t taps = oar_window_area(w), inputs = t->inputs / t->groups;
  int64_t outputs = t->outputs / t->groups, output = t->first_output + group * outputs;
  int64_t first = output * w->group_inputs + t->slice * t->config->slice_inputs;
  return (oar_weight_layouts){.stored = element_at(t, weights, first * taps),
                              .packed = element_at(t, t->weights, group * outputs),
                              .row_offsets = t->offsets->weight_rows + group * inputs * taps,
                              .channel_stride = w->group_inputs * taps,
                              .channels = outputs,
                              .rows = inputs * taps};
}

// One input's part of a transposed convolution's weights, which are [inputs, outputs, taps].
static oar_weight_layouts weights_of_input(const oar_convolution_task *t, int64_t input) {
  const oar_window *w = &t->config->window;
  int64_t taps = oar_window_area(w), outputs = t->outputs / t->groups;
  int64_t first = (t->first_input + input) * w->group_outputs + t->first_output % w->group_outputs;
  return (oar_weight_layouts){
      .stored = element_at(t, t->y, first * taps),
      .packed = element_at(t, t->weights, input / w->group_inputs * outputs),
      .row_offsets = t->offsets->weight_rows + input * taps,
      .channel_stride = taps,
      .channels = outputs,
      .rows = taps};
}

static void pack_weights(const oar_convolution_task *t) {
  bool transposed = t->config->window.transposed;
  if (t->groups > 1) clear(t, t->weights, oar_weight_slice_size(t->config));
  for (int64_t i = 0; i < (transposed ? t->inputs : t->groups); i++) {
    const oar_weight_layouts part =
        transposed ? weights_of_input(t, i) : slice_of_weights(t, t->y, i);
    t->config->microkernels->pack_weights(&part);
  }
}

// ---- Writing the output -------------------------------------------------------------------------

static oar_interpreter_task epilogue_task(const oar_convolution_task *t) {
  return oar_window_epilogue_task(t->memory, t->first_output, t->outputs, t->config->panel_width);
}

static char *pixel_at(const oar_convolution_task *t, const image_slice *slice, int64_t pixel) {
  return element_at(t, slice->data, pixel * slice->all_channels + slice->first_channel);
}

// Writes consecutive pixels of the result, or gives them to the epilogue.
static void write_pixels(const oar_convolution_task *t, const image_slice *slice, int64_t first,
                         int64_t count, const char *from) {
  const oar_convolution_config *config = t->config;
  if (config->epilogue.source) {
    oar_run_window_epilogue(&config->epilogue, epilogue_task(t), first, count, from);
  } else {
    config->microkernels->copy_rows(pixel_at(t, slice, first), slice->all_channels, from,
                                    config->panel_width, count, slice->channels);
  }
}

// Writes row `row` of the result for the block's image number `image`, by interleaving its phases.
static void write_row(const oar_convolution_task *t, const image_slice *slice, int64_t image,
                      int64_t row) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  int64_t first_pixel = ((t->first_image + image) * slice->height + row) * slice->width;
  int64_t first_phase = row % y->out_stride * x->phases;
  int64_t row_in_block = row / y->out_stride - t->first_row;
  if (x->phases == 1) {
    write_pixels(t, slice, first_pixel, slice->width,
                 output_row(t, first_phase, image, row_in_block));
    return;
  }
  bool is_staged = config->epilogue.source != NULL;
  char *to = is_staged ? slot_at(t, config->slots.row, 0) : pixel_at(t, slice, first_pixel);
  int64_t stride = is_staged ? config->panel_width : slice->all_channels;
  for (int64_t column = 0; column < x->phases; column++) {
    config->microkernels->copy_rows(
        element_at(t, to, column * stride), x->out_stride * stride,
        output_row(t, first_phase + column, image, row_in_block), config->panel_width,
        oar_ceil_div(slice->width - column, x->out_stride), slice->channels);
  }
  if (is_staged) write_pixels(t, slice, first_pixel, slice->width, to);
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

// Whether the pixels of an image's part of the output block are consecutive in the result too.
static bool has_consecutive_pixels(const oar_convolution_config *config) {
  return oar_convolution_phases(config) == 1 &&
         config->axes[1].block_windows == config->window.axes[1].out_size;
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
    } else if (has_consecutive_pixels(t->config) && first < end) {
      int64_t pixel = ((t->first_image + i) * slice.height + first) * slice.width;
      write_pixels(t, &slice, pixel, (end - first) * slice.width, output_row(t, 0, i, 0));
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

// A prefetch is only a hint, so a full stack drops the run.
static void push_run(oar_prefetch_runs *stack, uintptr_t start, int64_t steps, int64_t pace) {
  if (stack->count == OAR_COUNT(stack->runs)) return;
  stack->runs[stack->count++] =
      (struct oar_prefetch_run){.next = start, .steps = steps, .pace = pace};
}

// Pushes `bytes` of each of some pixels, which are `stride` bytes apart.
static void push_pixels(oar_prefetch_runs *stack, uintptr_t start, int64_t pixels, int64_t bytes,
                        int64_t stride) {
  // A line at each step could ask for more than memory can give, and stall the GEMM.
  enum { CONTIGUOUS_PACE = OAR_CACHE_LINE * 3 / 4 };
  if (2 * bytes > stride) {
    push_run(stack, start, pixels * stride / CONTIGUOUS_PACE, CONTIGUOUS_PACE);
    return;
  }
  for (int64_t at = 0; at < bytes; at += OAR_CACHE_LINE)
    push_run(stack, start + (uintptr_t)at, pixels, stride);
}

// Pushes the slice from row `first` of the block's first image up to row `end` of its last.
static void push_rows(const oar_convolution_task *t, image_slice slice, int64_t first,
                      int64_t end) {
  const oar_window_axis *axes = t->config->window.axes;
  int64_t pool_area = slice.positions ? axes[0].pool_size * axes[1].pool_size : 1;
  int64_t last_image = t->first_image + t->images - 1;
  int64_t first_row = t->first_image * slice.height + oar_max(0, oar_min(first, slice.height));
  int64_t end_row = last_image * slice.height + oar_min(end, slice.height);
  int64_t start = first_row * slice.width / pool_area * slice.all_channels + slice.first_channel;
  int64_t pixels = (end_row - first_row) * slice.width / pool_area;
  if (pixels <= 0) return;
  int64_t size = t->config->element_size;
  push_pixels(t->prefetches, (uintptr_t)element_at(t, slice.data, start), pixels,
              slice.channels * size, slice.all_channels * size);
  if (!slice.positions) return;
  size = sizeof *slice.positions;
  push_pixels(t->prefetches, (uintptr_t)(slice.positions + start), pixels, slice.channels * size,
              slice.all_channels * size);
}

static void push_input(const oar_convolution_task *t) {
  int64_t first = first_input_row(t);
  push_rows(t, input_slice(t), first, first + t->config->axes[0].packed_size);
}

// Pushes what the epilogue loads and stores for the block.
static void push_epilogue(const oar_convolution_task *t) {
  const oar_window_axis *axes = t->config->window.axes;
  int64_t stride = t->config->axes[0].out_stride, height = axes[0].out_size;
  int64_t rows =
      (t->images - 1) * height + oar_min(t->rows * stride, height - t->first_row * stride);
  oar_interpreter_task task = epilogue_task(t);
  task.block.row = (t->first_image * height + t->first_row * stride) * axes[1].out_size;
  task.block.extent.rows = rows * axes[1].out_size;
  oar_prefetch_stack ranges = {0};
  if (rows > 0) oar_interpreter_push_prefetches(&t->config->epilogue, &task, &ranges);
  for (const oar_prefetch_range *range = ranges.ranges; range < ranges.ranges + ranges.count;
       range++) {
    push_pixels(t->prefetches, range->start, range->rows, range->bytes,
                range->rows > 1 ? range->stride : range->bytes);
  }
}

static void push_output(const oar_convolution_task *t) {
  if (t->config->epilogue.source) {
    push_epilogue(t);
    return;
  }
  int64_t stride = t->config->axes[0].out_stride;
  push_rows(t, output_slice(t), t->first_row * stride, (t->first_row + t->rows) * stride);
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
  if (!is_last_slice || block + 1 < end_block) push_input(&next);
  if (is_last_slice) push_output(t);
}

// Sums a block over the slices. `algorithm` adds to the `count` elements in `slot`.
static void sum_over_slices(oar_convolution_task *t, oar_index_range blocks,
                            oar_convolution_algorithm *algorithm, size_t slot, int64_t count) {
  oar_long_sums sums = start_long_sums(t, slot_at(t, slot, 0), count, t->config->slots.step_totals);
  for (int64_t slice = 0; slice < t->config->slices; slice++) {
    if (slice > 0 && slice % t->config->steps_between_carries == 0) oar_carry_sums(&sums);
    select_slice(t, slice);
    push_prefetches(t, blocks.first, blocks.end);
    pack_input(t);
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
    pack_weights(t);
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
    write_output(t);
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
      push_output(t);
      push_input(t);
    }
    select_block(t, block);
    pack_input(t);
    pack_output_gradient(t);
    algorithm(t);
  }
  oar_finish_sums(&sums);
}

// Writes the task's panel and slice of partial sum number `chunk`.
static void run_weight_gradient(oar_convolution_task *t, oar_index_range blocks, int64_t chunk) {
  const oar_convolution_config *config = t->config;
  const oar_window *w = &config->window;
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

  int64_t weight_count = w->groups * w->group_outputs * w->group_inputs * oar_window_area(w);
  for (int64_t group = 0; group < t->groups; group++) {
    const oar_weight_layouts gradient =
        slice_of_weights(t, element_at(t, t->result, chunk * weight_count), group);
    config->microkernels->unpack_weights(&gradient);
  }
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
