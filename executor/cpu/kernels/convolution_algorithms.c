// Expresses the direct, tap-by-tap and Winograd algorithms as calls of the indirect GEMM.
#include "executor/cpu/kernels/convolution_algorithms.h"

#include "executor/cpu/kernels/long_sums.h"

static const void *bias_of(const oar_convolution_task *t) {
  return t->bias ? slot_at(t, t->config->slots.bias, 0) : NULL;
}

// Runs a GEMM whose columns are the task's panel, with compensated summation if K is long.
static void multiply(const oar_convolution_task *t, oar_indirect_gemm gemm) {
  const oar_convolution_config *config = t->config;
  gemm.stride = config->panel_width;
  gemm.columns = t->outputs;
  gemm.batch = oar_max(gemm.batch, 1);
  gemm.prefetches = t->prefetches;
  int64_t count = (gemm.batch - 1) * gemm.out_step + gemm.rows * gemm.stride;
  oar_long_sums sums = start_long_sums(t, gemm.out, count, config->slots.gemm_totals);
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

static oar_index_range all_windows(const oar_convolution_task *t) {
  return (oar_index_range){.first = 0, .end = windows_in_block(t)};
}

static oar_index_range taps_of_phase(const oar_convolution_config *config, int64_t phase) {
  return (oar_index_range){.first = config->phase_starts[phase],
                           .end = config->phase_starts[phase + 1]};
}

// For each of the windows, sums over the taps and their input channels. If `accumulates`, the sum
// is added to the output block. Otherwise the output becomes the sum plus the bias.
static void sum_over_taps(const oar_convolution_task *t, int64_t phase, oar_index_range windows,
                          oar_index_range taps, bool accumulates) {
  const oar_convolution_config *config = t->config;
  int64_t first_k = taps.first * t->inputs;
  const oar_indirect_gemm gemm = {
      .out = element_at(t, output_row(t, phase, 0, 0), windows.first * config->panel_width),
      .bias = accumulates ? NULL : bias_of(t),
      .left = slot_at(t, config->slots.input, 0),
      .right = element_at(t, t->weights, first_k * config->panel_width),
      .row_offsets = config->window_offsets + windows.first,
      .rows = windows.end - windows.first,
      .k_offsets = t->offsets->tap_offsets + first_k,
      .k = (taps.end - taps.first) * t->inputs,
      .accumulates = accumulates};
  multiply(t, gemm);
}

// For each input channel of each of the taps, adds a sum over the windows to the weights' gradient.
static void sum_over_windows(const oar_convolution_task *t, oar_index_range windows,
                             oar_index_range taps) {
  const oar_convolution_config *config = t->config;
  int64_t first_row = taps.first * t->inputs;
  const oar_indirect_gemm gemm = {
      .out = element_at(t, t->weights, first_row * config->panel_width),
      .left = slot_at(t, config->slots.input, 0),
      .right = slot_at(t, config->slots.output, windows.first * config->panel_width),
      .row_offsets = t->offsets->tap_offsets + first_row,
      .rows = (taps.end - taps.first) * t->inputs,
      .k_offsets = config->window_offsets + windows.first,
      .k = windows.end - windows.first,
      .accumulates = true};
  multiply(t, gemm);
}

void oar_convolve_direct(const oar_convolution_task *t) {
  for (int64_t phase = 0; phase < oar_convolution_phases(t->config); phase++) {
    sum_over_taps(t, phase, all_windows(t), taps_of_phase(t->config, phase), t->slice > 0);
  }
}

// A weight gradient has a single phase.
void oar_add_weight_gradient_direct(const oar_convolution_task *t) {
  sum_over_windows(t, all_windows(t), taps_of_phase(t->config, 0));
}

// ---- Tap by tap ---------------------------------------------------------------------------------

// The windows on one axis of an image whose tap lies inside x, and whose pixel is in the output.
static oar_index_range windows_with_tap(const oar_convolution_config *config, int index,
                                        int64_t tap) {
  const oar_convolution_axis *axis = &config->axes[index];
  const oar_window_axis *w = &config->window.axes[index];
  const oar_tap_location location = oar_locate_tap(&config->window, index, tap);
  oar_index_range windows = oar_windows_inside(&config->window, index, location);
  windows.end = oar_min(windows.end, oar_ceil_div(w->out_size - location.phase, axis->out_stride));
  return windows;
}

// Adds the terms of the config's taps[index], with one GEMM for each row of the block.
static void add_tap(const oar_convolution_task *t, int64_t phase, int64_t index) {
  const oar_convolution_config *config = t->config;
  const oar_index_range tap = {.first = index, .end = index + 1};
  int64_t window_width = config->window.axes[1].kernel_size;
  const oar_index_range rows = windows_with_tap(config, 0, config->taps[index] / window_width);
  const oar_index_range columns = windows_with_tap(config, 1, config->taps[index] % window_width);
  if (columns.first >= columns.end) return;
  for (int64_t block_row = 0; block_row < t->images * t->rows; block_row++) {
    int64_t row = t->first_row + block_row % t->rows;
    if (row < rows.first || row >= rows.end) continue;
    int64_t start = block_row * config->axes[1].block_windows;
    const oar_index_range windows = {.first = start + columns.first, .end = start + columns.end};
    if (config->window.kind == OAR_WINDOW_WEIGHT_GRADIENT) {
      sum_over_windows(t, windows, tap);
    } else {
      sum_over_taps(t, phase, windows, tap, true);
    }
  }
}

static void add_taps(const oar_convolution_task *t, int64_t phase) {
  const oar_index_range taps = taps_of_phase(t->config, phase);
  for (int64_t index = taps.first; index < taps.end; index++) add_tap(t, phase, index);
}

void oar_convolve_tap_by_tap(const oar_convolution_task *t) {
  const oar_index_range no_taps = {0};
  for (int64_t phase = 0; phase < oar_convolution_phases(t->config); phase++) {
    // The first slice starts by writing just the bias.
    if (t->slice == 0) sum_over_taps(t, phase, all_windows(t), no_taps, false);
    add_taps(t, phase);
  }
}

void oar_add_weight_gradient_tap_by_tap(const oar_convolution_task *t) { add_taps(t, 0); }

// ---- Winograd -----------------------------------------------------------------------------------

static int64_t tiles_in_block(const oar_convolution_task *t) {
  return windows_in_block(t) / oar_tile_windows(t->config);
}

// Completes `tiles`, which has the strides of its pixels on both axes, and transforms them.
static void transform_tiles(const oar_convolution_task *t, oar_winograd_transform transform,
                            oar_winograd_tiles tiles) {
  const oar_convolution_config *config = t->config;
  tiles.method = config->winograd;
  tiles.is_2d = config->axes[0].tile_windows > 1 && config->axes[1].tile_windows > 1;
  if (config->axes[1].tile_windows == 1) tiles.column_stride = tiles.row_stride;
  config->microkernels->winograd(transform, &tiles);
}

// Where a subkernel's first tap is in the config's `taps`. Those of a phase are consecutive there.
static int64_t first_tap_of(const oar_convolution_config *config, int64_t subkernel) {
  const oar_window_axis *x = &config->window.axes[1];
  if (config->window.transposed) return config->phase_starts[subkernel];
  return subkernel / x->stride * x->kernel_size + subkernel % x->stride;
}

static char *weight_planes(const oar_convolution_task *t, int64_t subkernel) {
  const oar_convolution_config *config = t->config;
  return slot_at(t, config->slots.weight_planes,
                 subkernel * config->planes * config->weight_plane_stride);
}

static char *output_planes(const oar_convolution_task *t, int64_t phase) {
  const oar_convolution_config *config = t->config;
  return slot_at(t, config->slots.output_planes,
                 phase * config->planes * config->output_plane_stride);
}

// A subkernel has a tile for each input channel.
void oar_transform_weights(const oar_convolution_task *t, oar_winograd_transform transform) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  int64_t tap_size = t->inputs * config->panel_width;
  int64_t taps_across = config->window.axes[1].kernel_size / x->out_stride;
  for (int64_t i = 0; i < config->subkernels; i++) {
    const oar_winograd_tiles tiles = {
        .count = t->inputs,
        .channels = t->outputs,
        .pixels = element_at(t, t->weights, first_tap_of(config, i) * tap_size),
        .tile_offsets = config->tile_offsets.weights,
        .row_stride = y->in_stride * taps_across * tap_size,
        .column_stride = x->in_stride * tap_size,
        .planes = weight_planes(t, i),
        .plane_stride = config->weight_plane_stride,
        .tile_stride = config->panel_width};
    transform_tiles(t, transform, tiles);
  }
}

// Transforms the packed input to the input planes. A tile starts at its first window's first tap.
static void transform_input(const oar_convolution_task *t, int64_t subkernel) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  int64_t channels = config->packed_channels;
  int64_t first_tap = t->offsets->tap_offsets[first_tap_of(config, subkernel) * t->inputs];
  const oar_winograd_tiles tiles = {
      .count = tiles_in_block(t),
      .channels = t->inputs,
      .pixels = slot_at(t, config->slots.input, first_tap),
      .tile_offsets = config->tile_offsets.input,
      .row_stride = y->in_stride * y->tile_spacing * x->packed_size * channels,
      .column_stride = x->in_stride * x->tile_spacing * channels,
      .planes = slot_at(t, config->slots.input_planes, 0),
      .plane_stride = config->input_plane_stride,
      .tile_stride = channels};
  transform_tiles(t, OAR_WINOGRAD_FROM_INPUT, tiles);
}

void oar_transform_output(const oar_convolution_task *t, oar_winograd_transform transform) {
  const oar_convolution_config *config = t->config;
  const oar_convolution_axis *y = &config->axes[0], *x = &config->axes[1];
  int64_t channels = config->panel_width;
  for (int64_t phase = 0; phase < oar_convolution_phases(config); phase++) {
    const oar_winograd_tiles tiles = {.count = tiles_in_block(t),
                                      .channels = t->outputs,
                                      .pixels = output_row(t, phase, 0, 0),
                                      .tile_offsets = config->tile_offsets.output,
                                      .row_stride = y->tile_spacing * x->block_windows * channels,
                                      .column_stride = x->tile_spacing * channels,
                                      .bias = bias_of(t),
                                      .planes = output_planes(t, phase),
                                      .plane_stride = config->output_plane_stride,
                                      .tile_stride = channels};
    transform_tiles(t, transform, tiles);
  }
}

// Each plane has a GEMM, which sums over the input channels.
void oar_convolve_winograd(const oar_convolution_task *t) {
  const oar_convolution_config *config = t->config;
  if (config->slices > 1) oar_transform_weights(t, OAR_WINOGRAD_FROM_WEIGHTS);
  for (int64_t i = 0; i < config->subkernels; i++) {
    int64_t phase = config->window.transposed ? i : 0;
    transform_input(t, i);
    multiply(t, (oar_indirect_gemm){.out = output_planes(t, phase),
                                    .left = slot_at(t, config->slots.input_planes, 0),
                                    .right = weight_planes(t, i),
                                    .row_offsets = config->tile_offsets.rows,
                                    .rows = tiles_in_block(t),
                                    .k_offsets = config->tile_offsets.columns,
                                    .k = t->inputs,
                                    .accumulates = t->slice > 0 || i > phase,
                                    .batch = config->planes,
                                    .out_step = config->output_plane_stride,
                                    .left_step = config->input_plane_stride,
                                    .right_step = config->weight_plane_stride});
  }
}

// Each plane has a GEMM, which sums over the tiles.
void oar_add_weight_gradient_winograd(const oar_convolution_task *t) {
  const oar_convolution_config *config = t->config;
  oar_transform_output(t, OAR_WINOGRAD_FROM_OUTPUT_GRADIENT);
  for (int64_t i = 0; i < config->subkernels; i++) {
    transform_input(t, i);
    multiply(t, (oar_indirect_gemm){.out = weight_planes(t, i),
                                    .left = slot_at(t, config->slots.input_planes, 0),
                                    .right = output_planes(t, 0),
                                    .row_offsets = config->tile_offsets.columns,
                                    .rows = t->inputs,
                                    .k_offsets = config->tile_offsets.rows,
                                    .k = tiles_in_block(t),
                                    .accumulates = true,
                                    .batch = config->planes,
                                    .out_step = config->weight_plane_stride,
                                    .left_step = config->input_plane_stride,
                                    .right_step = config->output_plane_stride});
  }
}
