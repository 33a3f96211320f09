// Expresses the direct, tap-by-tap and Winograd algorithms as calls of the indirect GEMM.
#include "executor/cpu/kernels/convolution_algorithms.h"

#include "executor/cpu/kernels/long_sums.h"

// The windows in one phase of the current block, which may not be a full one.
static int64_t windows_in_block(const oar_convolution_task *t) {
  return t->images * t->rows * t->config->axes[1].block_windows;
}

static const void *bias_of(const oar_convolution_task *t) {
  return t->bias ? slot_at(t, t->config->slots.bias, 0) : NULL;
}

// Runs a GEMM whose columns are the task's panel, with compensated summation if K is long.
static void multiply(const oar_convolution_task *t, oar_indirect_gemm gemm) {
  const oar_convolution_config *config = t->config;
  gemm.stride = config->panel_width;
  gemm.columns = t->outputs;
  gemm.depthwise = config->is_depthwise;
  gemm.prefetches = t->prefetches;
  oar_long_sums sums =
      start_long_sums(t, gemm.out, gemm.rows * gemm.stride, config->slots.gemm_totals);
  int64_t remaining = gemm.k;
  for (; remaining > OAR_K_BETWEEN_CARRIES; remaining -= OAR_K_BETWEEN_CARRIES) {
    gemm.k = OAR_K_BETWEEN_CARRIES;
    config->microkernels->indirect_gemm(&gemm);
    oar_carry_sums(&sums);
    gemm.bias = NULL;
    gemm.accumulates = true;
    gemm.k_offsets += gemm.k;
    gemm.right = element_at(t, gemm.right, gemm.k * gemm.stride);
  }
  gemm.k = remaining;
  config->microkernels->indirect_gemm(&gemm);
  oar_finish_sums(&sums);
}

// ---- Direct -------------------------------------------------------------------------------------
//
// A range of windows counts within the block, and a range of taps indexes the config's `taps`.

static index_range all_windows(const oar_convolution_task *t) {
  return (index_range){.first = 0, .end = windows_in_block(t)};
}

static index_range taps_of_phase(const oar_convolution_config *config, int64_t phase) {
  return (index_range){.first = config->phase_starts[phase],
                       .end = config->phase_starts[phase + 1]};
}

// For each of the windows, sums over the taps and their input channels. If `accumulates`, the sum
// is added to the output block. Otherwise the output becomes the sum plus the bias.
static void sum_over_taps(const oar_convolution_task *t, int64_t phase, index_range windows,
                          index_range taps, bool accumulates) {
  const oar_convolution_config *config = t->config;
  int64_t first_k = taps.first * config->window.group_inputs;
  const oar_indirect_gemm gemm = {
      .out = element_at(t, output_row(t, phase, 0, 0), windows.first * config->panel_width),
      .bias = accumulates ? NULL : bias_of(t),
      .left = slot_at(t, config->slots.input, 0),
      .right = slot_at(t, config->slots.weights, first_k * config->panel_width),
      .row_offsets = config->window_offsets + windows.first,
      .rows = windows.end - windows.first,
      .k_offsets = config->tap_offsets + first_k,
      .k = (taps.end - taps.first) * config->window.group_inputs,
      .accumulates = accumulates};
  multiply(t, gemm);
}

// For each input channel of each of the taps, adds a sum over the windows to the weights' gradient.
static void sum_over_windows(const oar_convolution_task *t, index_range windows, index_range taps) {
  const oar_convolution_config *config = t->config;
  int64_t first_row = taps.first * config->window.group_inputs;
  const oar_indirect_gemm gemm = {
      .out = slot_at(t, config->slots.weights, first_row * config->panel_width),
      .left = slot_at(t, config->slots.input, 0),
      .right = slot_at(t, config->slots.output, windows.first * config->panel_width),
      .row_offsets = config->tap_offsets + first_row,
      .rows = (taps.end - taps.first) * config->window.group_inputs,
      .k_offsets = config->window_offsets + windows.first,
      .k = windows.end - windows.first,
      .accumulates = true};
  multiply(t, gemm);
}

void oar_convolve_direct(const oar_convolution_task *t) {
  for (int64_t phase = 0; phase < oar_convolution_phases(t->config); phase++) {
    sum_over_taps(t, phase, all_windows(t), taps_of_phase(t->config, phase), false);
  }
}

// A weight gradient has a single phase.
void oar_add_weight_gradient_direct(const oar_convolution_task *t) {
  sum_over_windows(t, all_windows(t), taps_of_phase(t->config, 0));
}

// ---- Tap by tap ---------------------------------------------------------------------------------

// The windows on one axis of an image whose tap lies inside x, and whose pixel is in the output.
static index_range windows_with_tap(const oar_convolution_config *config, int index, int64_t tap) {
  const oar_convolution_axis *axis = &config->axes[index];
  const oar_window_axis *w = &config->window.axes[index];
  const oar_tap_location location = oar_locate_tap(&config->window, index, tap);
  int64_t end_in_x = oar_ceil_div(oar_max(w->in_size - location.offset, 0), axis->in_stride);
  int64_t end_in_output = oar_ceil_div(w->out_size - location.phase, axis->out_stride);
  return (index_range){.first = oar_ceil_div(oar_max(-location.offset, 0), axis->in_stride),
                       .end = oar_min(end_in_x, end_in_output)};
}

// Adds the terms of the config's taps[index], with one GEMM for each row of the block.
static void add_tap(const oar_convolution_task *t, int64_t phase, int64_t index) {
  const oar_convolution_config *config = t->config;
  const index_range tap = {.first = index, .end = index + 1};
  int64_t window_width = config->window.axes[1].kernel_size;
  const index_range rows = windows_with_tap(config, 0, config->taps[index] / window_width);
  const index_range columns = windows_with_tap(config, 1, config->taps[index] % window_width);
  if (columns.first >= columns.end) return;
  for (int64_t block_row = 0; block_row < t->images * t->rows; block_row++) {
    int64_t row = t->first_row + block_row % t->rows;
    if (row < rows.first || row >= rows.end) continue;
    int64_t start = block_row * config->axes[1].block_windows;
    const index_range windows = {.first = start + columns.first, .end = start + columns.end};
    if (config->window.kind == OAR_WINDOW_WEIGHT_GRADIENT) {
      sum_over_windows(t, windows, tap);
    } else {
      sum_over_taps(t, phase, windows, tap, true);
    }
  }
}

static void add_taps(const oar_convolution_task *t, int64_t phase) {
  const index_range taps = taps_of_phase(t->config, phase);
  for (int64_t index = taps.first; index < taps.end; index++) add_tap(t, phase, index);
}

void oar_convolve_tap_by_tap(const oar_convolution_task *t) {
  const index_range no_taps = {0};
  for (int64_t phase = 0; phase < oar_convolution_phases(t->config); phase++) {
    sum_over_taps(t, phase, all_windows(t), no_taps, false);  // Writes just the bias.
    add_taps(t, phase);
  }
}

void oar_add_weight_gradient_tap_by_tap(const oar_convolution_task *t) { add_taps(t, 0); }

// ---- Winograd's F(2x2, 3x3) ---------------------------------------------------------------------

// Transformed tiles, from number `first` on. Each of a tile's 4x4 elements lies in a plane of its
// own, as one row of `channels` elements.
static oar_winograd_tiles tiles_in_planes(const oar_convolution_task *t, size_t slot,
                                          int64_t plane_stride, int64_t channels, int64_t first) {
  return (oar_winograd_tiles){.data = slot_at(t, slot, first * channels),
                              .row_stride = 4 * plane_stride,
                              .column_stride = plane_stride,
                              .tile_stride = channels};
}

// The weights have a 3x3 tile for each input channel.
void oar_transform_weights(const oar_convolution_task *t, oar_winograd_transform transform) {
  enum { LAST_TAP = 3 * 3 - 1 };
  const oar_convolution_config *config = t->config;
  int64_t inputs = config->window.group_inputs;
  int64_t tap_size = inputs * config->panel_width;
  // A transposed convolution of stride 1 is a plain one with its taps in reverse order.
  bool reverses = config->window.transposed;
  int64_t tap_stride = reverses ? -tap_size : tap_size;
  const oar_winograd_tiles weights = {
      .data = slot_at(t, config->slots.weights, reverses ? LAST_TAP * tap_size : 0),
      .row_stride = 3 * tap_stride,
      .column_stride = tap_stride,
      .tile_stride = config->panel_width};
  const oar_winograd_tiles planes = tiles_in_planes(
      t, config->slots.weight_planes, config->weight_plane_stride, config->panel_width, 0);
  if (transform == OAR_WINOGRAD_FROM_WEIGHTS) {
    config->microkernels->winograd(transform, &planes, &weights, inputs, t->outputs);
  } else {
    config->microkernels->winograd(transform, &weights, &planes, inputs, t->outputs);
  }
}

// Transforms the packed input to the input planes. Its 4x4 tiles overlap, and start 2 pixels apart.
static void transform_input(const oar_convolution_task *t) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  int64_t channels = config->packed_channels;
  int64_t row_stride = x->packed_size * channels;
  // The first window's leftmost tap is its first, or its last if the convolution is transposed.
  int64_t padding = config->window.axes[1].padding;
  int64_t first_column = (config->window.transposed ? padding - 2 : -padding) - x->packed_start;
  int64_t tiles_across = x->block_windows / 2;
  for (int64_t tile_row = 0; tile_row < t->images * t->rows / 2; tile_row++) {
    int64_t image = 2 * tile_row / t->rows;
    int64_t packed_row = image * y->packed_size + 2 * tile_row % t->rows;
    const oar_winograd_tiles pixels = {
        .data = slot_at(t, config->slots.input, packed_row * row_stride + first_column * channels),
        .row_stride = row_stride,
        .column_stride = channels,
        .tile_stride = 2 * channels};
    const oar_winograd_tiles planes =
        tiles_in_planes(t, config->slots.input_planes, config->input_plane_stride, channels,
                        tile_row * tiles_across);
    config->microkernels->winograd(OAR_WINOGRAD_FROM_INPUT, &planes, &pixels, tiles_across,
                                   t->inputs);
  }
}

// With OAR_WINOGRAD_FROM_OUTPUT_GRADIENT, transforms the output block's 2x2 tiles to the output
// planes. With OAR_WINOGRAD_TO_OUTPUT, goes the other way.
static void transform_output(const oar_convolution_task *t, oar_winograd_transform transform) {
  const oar_convolution_config *config = t->config;
  int64_t channels = config->panel_width;
  int64_t tiles_across = config->axes[1].block_windows / 2;
  for (int64_t tile_row = 0; tile_row < t->images * t->rows / 2; tile_row++) {
    const oar_winograd_tiles pixels = {.data = output_row(t, 0, 0, 2 * tile_row),
                                       .row_stride = 2 * tiles_across * channels,
                                       .column_stride = channels,
                                       .tile_stride = 2 * channels};
    const oar_winograd_tiles planes =
        tiles_in_planes(t, config->slots.output_planes, config->output_plane_stride, channels,
                        tile_row * tiles_across);
    if (transform == OAR_WINOGRAD_FROM_OUTPUT_GRADIENT) {
      config->microkernels->winograd(transform, &planes, &pixels, tiles_across, t->outputs);
    } else {
      config->microkernels->winograd(transform, &pixels, &planes, tiles_across, t->outputs);
    }
  }
}

// Does one GEMM for each plane. A convolution sums over the input channels, and a weight gradient
// over the tiles.
static void multiply_planes(const oar_convolution_task *t) {
  // The output transform adds element (1, 1) of a tile to all four pixels, so the bias goes there.
  enum { BIAS_PLANE = 1 * 4 + 1 };
  const oar_convolution_config *config = t->config;
  int64_t tiles = windows_in_block(t) / OAR_WINOGRAD_TILE_WINDOWS;
  for (int64_t plane = 0; plane < OAR_WINOGRAD_PLANES; plane++) {
    char *inputs = slot_at(t, config->slots.input_planes, plane * config->input_plane_stride);
    char *weights = slot_at(t, config->slots.weight_planes, plane * config->weight_plane_stride);
    char *outputs = slot_at(t, config->slots.output_planes, plane * config->output_plane_stride);
    if (config->window.kind == OAR_WINDOW_WEIGHT_GRADIENT) {
      multiply(t, (oar_indirect_gemm){.out = weights,
                                      .left = inputs,
                                      .right = outputs,
                                      .row_offsets = config->channel_offsets,
                                      .rows = t->inputs,
                                      .k_offsets = config->tile_offsets,
                                      .k = tiles,
                                      .accumulates = true});
    } else {
      multiply(t, (oar_indirect_gemm){.out = outputs,
                                      .bias = plane == BIAS_PLANE ? bias_of(t) : NULL,
                                      .left = inputs,
                                      .right = weights,
                                      .row_offsets = config->tile_offsets,
                                      .rows = tiles,
                                      .k_offsets = config->channel_offsets,
                                      .k = t->inputs});
    }
  }
}

void oar_convolve_winograd(const oar_convolution_task *t) {
  transform_input(t);
  multiply_planes(t);
  transform_output(t, OAR_WINOGRAD_TO_OUTPUT);
  if (!slot_is_finite(t, t->config->slots.output, windows_in_block(t))) oar_convolve_tap_by_tap(t);
}

void oar_add_weight_gradient_winograd(const oar_convolution_task *t) {
  transform_input(t);
  transform_output(t, OAR_WINOGRAD_FROM_OUTPUT_GRADIENT);
  multiply_planes(t);
}
