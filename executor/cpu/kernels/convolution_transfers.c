// Images are copied a row at a time, and weights through the config's tables of offsets.
#include "executor/cpu/kernels/convolution_transfers.h"

// ---- The images in memory -----------------------------------------------------------------------

// The task's channels of a batch of images.
typedef struct {
  char *data;
  // If this is not NULL, the images are stored max-pooled: memory holds one element of each pooling
  // window, and its position. `height` and `width` are still the sizes before pooling.
  int32_t *positions;
  int64_t height, width, all_channels;
  int64_t first_channel, channels;
} image_view;

// x can be pooled only in a transposed convolution, where it is the gradient of a pooled result.
static image_view input_view(const oar_convolution_task *t) {
  const oar_window *w = &t->config->window;
  return (image_view){.data = t->x,
                      .positions = w->transposed ? t->positions : NULL,
                      .height = w->axes[0].in_size,
                      .width = w->axes[1].in_size,
                      .all_channels = w->groups * w->group_inputs,
                      .first_channel = t->first_input,
                      .channels = t->inputs};
}

static image_view output_view(const oar_convolution_task *t) {
  const oar_window *w = &t->config->window;
  return (image_view){.data = w->kind == OAR_WINDOW_WEIGHT_GRADIENT ? t->y : t->result,
                      .positions = w->transposed ? NULL : t->positions,
                      .height = w->axes[0].out_size,
                      .width = w->axes[1].out_size,
                      .all_channels = w->groups * w->group_outputs,
                      .first_channel = t->first_output,
                      .channels = t->outputs};
}

// The row of pooling windows that covers row `row` of a pooled view's image, from that row down.
// The unpooled pixels start at `pixels` in scratch memory, and have the given strides.
static oar_pooling_run pooling_run_at(const oar_convolution_task *t, const image_view *view,
                                      int64_t image, int64_t row, void *pixels,
                                      int64_t pixel_stride, int64_t row_stride) {
  int64_t pool_height = t->config->window.axes[0].pool_size;
  int64_t pool_width = t->config->window.axes[1].pool_size;
  int64_t windows = view->width / pool_width;
  int64_t pooled_row = (image * view->height + row) / pool_height;
  int64_t row_in_window = row % pool_height;
  int64_t at = pooled_row * windows * view->all_channels + view->first_channel;
  return (oar_pooling_run){.image = pixels,
                           .pooled = element_at(t, view->data, at),
                           .positions = view->positions + at,
                           .count = windows,
                           .channels = view->channels,
                           .image_stride = pool_width * pixel_stride,
                           .pooled_stride = view->all_channels,
                           .taps = {pool_height - row_in_window, pool_width},
                           .tap_strides = {row_stride, pixel_stride},
                           .first_position = (int32_t)(row_in_window * pool_width),
                           .window_width = (int32_t)pool_width,
                           .overwrites = true};
}

// ---- Packing ------------------------------------------------------------------------------------

// Copies an image's rows from `first` up to `end` to scratch memory, and unpools them if need be.
static void pack_rows(const oar_convolution_task *t, const image_view *view, int64_t image,
                      int64_t first, int64_t end, char *to, int64_t pixel_stride,
                      int64_t row_stride) {
  const oar_window_microkernels *microkernels = t->config->microkernels;
  for (int64_t row = first; row < end;) {
    int64_t rows;
    if (view->positions) {
      oar_pooling_run run = pooling_run_at(t, view, image, row, to, pixel_stride, row_stride);
      rows = oar_min(run.taps[0], end - row);
      run.taps[0] = rows;
      microkernels->unpool(&run);
    } else {
      bool has_border = row_stride != view->width * pixel_stride;
      rows = has_border ? 1 : end - row;
      int64_t pixel = (image * view->height + row) * view->width;
      char *from = element_at(t, view->data, pixel * view->all_channels + view->first_channel);
      microkernels->copy_rows(to, pixel_stride, from, view->all_channels, rows * view->width,
                              view->channels);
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

void oar_pack_input(const oar_convolution_task *t) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  const image_view view = input_view(t);
  int64_t row_stride = x->packed_size * config->packed_channels;
  int64_t left_border = -x->packed_start * config->packed_channels;
  int64_t top = first_input_row(t);
  // The packed rows from `first` up to `end` lie inside the image.
  int64_t first = oar_max(0, oar_min(-top, y->packed_size));
  int64_t end = oar_max(first, oar_min(view.height - top, y->packed_size));
  for (int64_t i = 0; i < t->images; i++) {
    char *packed = slot_at(t, config->slots.input, i * y->packed_size * row_stride);
    clear(t, packed, first * row_stride);
    clear(t, element_at(t, packed, end * row_stride), (y->packed_size - end) * row_stride);
    if (first == end) continue;
    pack_rows(t, &view, t->first_image + i, top + first, top + end,
              element_at(t, packed, first * row_stride + left_border), config->packed_channels,
              row_stride);
  }
}

void oar_pack_output_gradient(const oar_convolution_task *t) {
  const oar_convolution_config *config = t->config;
  const image_view view = output_view(t);
  int64_t row_stride = config->axes[1].block_windows * config->panel_width;
  int64_t rows = oar_min(t->rows, view.height - t->first_row);
  for (int64_t i = 0; i < t->images; i++) {
    pack_rows(t, &view, t->first_image + i, t->first_row, t->first_row + rows,
              output_row(t, 0, i, 0), config->panel_width, row_stride);
    clear(t, output_row(t, 0, i, rows), (t->rows - rows) * row_stride);
  }
}

// ---- Weights ------------------------------------------------------------------------------------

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

void oar_pack_weights(const oar_convolution_task *t) {
  bool transposed = t->config->window.transposed;
  if (t->groups > 1) clear(t, t->weights, oar_weight_slice_size(t->config));
  for (int64_t i = 0; i < (transposed ? t->inputs : t->groups); i++) {
    const oar_weight_layouts part =
        transposed ? weights_of_input(t, i) : slice_of_weights(t, t->y, i);
    t->config->microkernels->pack_weights(&part);
  }
}

void oar_write_weight_gradient(const oar_convolution_task *t, int64_t chunk) {
  const oar_window *w = &t->config->window;
  int64_t weight_count = w->groups * w->group_outputs * w->group_inputs * oar_window_area(w);
  for (int64_t group = 0; group < t->groups; group++) {
    const oar_weight_layouts gradient =
        slice_of_weights(t, element_at(t, t->result, chunk * weight_count), group);
    t->config->microkernels->unpack_weights(&gradient);
  }
}

// ---- Writing the output -------------------------------------------------------------------------

static oar_interpreter_task epilogue_task(const oar_convolution_task *t) {
  return oar_window_epilogue_task(t->memory, t->first_output, t->outputs, t->config->panel_width);
}

static char *pixel_at(const oar_convolution_task *t, const image_view *view, int64_t pixel) {
  return element_at(t, view->data, pixel * view->all_channels + view->first_channel);
}

// Writes consecutive pixels of the result, or gives them to the epilogue.
static void write_pixels(const oar_convolution_task *t, const image_view *view, int64_t first,
                         int64_t count, const char *from) {
  const oar_convolution_config *config = t->config;
  if (config->epilogue.source) {
    oar_run_window_epilogue(&config->epilogue, epilogue_task(t), first, count, from);
  } else {
    config->microkernels->copy_rows(pixel_at(t, view, first), view->all_channels, from,
                                    config->panel_width, count, view->channels);
  }
}

// Writes row `row` of the result for the block's image number `image`, by interleaving its phases.
static void write_row(const oar_convolution_task *t, const image_view *view, int64_t image,
                      int64_t row) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  int64_t first_pixel = ((t->first_image + image) * view->height + row) * view->width;
  int64_t first_phase = row % y->out_stride * x->phases;
  int64_t row_in_block = row / y->out_stride - t->first_row;
  if (x->phases == 1) {
    write_pixels(t, view, first_pixel, view->width,
                 output_row(t, first_phase, image, row_in_block));
    return;
  }
  bool is_staged = config->epilogue.source != NULL;
  char *to = is_staged ? slot_at(t, config->slots.row, 0) : pixel_at(t, view, first_pixel);
  int64_t stride = is_staged ? config->panel_width : view->all_channels;
  for (int64_t column = 0; column < x->phases; column++) {
    config->microkernels->copy_rows(
        element_at(t, to, column * stride), x->out_stride * stride,
        output_row(t, first_phase + column, image, row_in_block), config->panel_width,
        oar_ceil_div(view->width - column, x->out_stride), view->channels);
  }
  if (is_staged) write_pixels(t, view, first_pixel, view->width, to);
}

// Max-pools the row of pooling windows that starts at `row`, and writes the maxima and positions.
static void write_pooled_row(const oar_convolution_task *t, const image_view *view, int64_t image,
                             int64_t row) {
  const oar_convolution_config *config = t->config;
  char *pixels = output_row(t, 0, image, row - t->first_row);
  int64_t row_stride = config->axes[1].block_windows * config->panel_width;
  const oar_pooling_run run =
      pooling_run_at(t, view, t->first_image + image, row, pixels, config->panel_width, row_stride);
  config->microkernels->maximum(&run);
}

// Whether the pixels of an image's part of the output block are consecutive in the result too.
static bool has_consecutive_pixels(const oar_convolution_config *config) {
  return oar_convolution_phases(config) == 1 &&
         config->axes[1].block_windows == config->window.axes[1].out_size;
}

void oar_write_output(const oar_convolution_task *t) {
  const image_view view = output_view(t);
  int64_t out_stride = t->config->axes[0].out_stride;
  int64_t pool_height = t->config->window.axes[0].pool_size;
  int64_t first = t->first_row * out_stride;
  int64_t end = oar_min((t->first_row + t->rows) * out_stride, view.height);
  for (int64_t i = 0; i < t->images; i++) {
    if (view.positions) {
      for (int64_t row = first; row < end; row += pool_height) write_pooled_row(t, &view, i, row);
    } else if (has_consecutive_pixels(t->config) && first < end) {
      int64_t pixel = ((t->first_image + i) * view.height + first) * view.width;
      write_pixels(t, &view, pixel, (end - first) * view.width, output_row(t, 0, i, 0));
    } else {
      for (int64_t row = first; row < end; row++) write_row(t, &view, i, row);
    }
  }
}

// ---- Prefetching --------------------------------------------------------------------------------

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

// Pushes the view from row `first` of the block's first image up to row `end` of its last.
static void push_rows(const oar_convolution_task *t, image_view view, int64_t first, int64_t end) {
  const oar_window_axis *axes = t->config->window.axes;
  int64_t pool_area = view.positions ? axes[0].pool_size * axes[1].pool_size : 1;
  int64_t last_image = t->first_image + t->images - 1;
  int64_t first_row = t->first_image * view.height + oar_max(0, oar_min(first, view.height));
  int64_t end_row = last_image * view.height + oar_min(end, view.height);
  int64_t start = first_row * view.width / pool_area * view.all_channels + view.first_channel;
  int64_t pixels = (end_row - first_row) * view.width / pool_area;
  if (pixels <= 0) return;
  int64_t size = t->config->element_size;
  push_pixels(t->prefetches, (uintptr_t)element_at(t, view.data, start), pixels,
              view.channels * size, view.all_channels * size);
  if (!view.positions) return;
  size = sizeof *view.positions;
  push_pixels(t->prefetches, (uintptr_t)(view.positions + start), pixels, view.channels * size,
              view.all_channels * size);
}

void oar_prefetch_input(const oar_convolution_task *t) {
  int64_t first = first_input_row(t);
  push_rows(t, input_view(t), first, first + t->config->axes[0].packed_size);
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

void oar_prefetch_output(const oar_convolution_task *t) {
  if (t->config->epilogue.source) {
    push_epilogue(t);
    return;
  }
  int64_t stride = t->config->axes[0].out_stride;
  push_rows(t, output_view(t), t->first_row * stride, (t->first_row + t->rows) * stride);
}
