// The three ways to multiply a band: directly, a tap at a time, and by Winograd's F(2x2, 3x3).
#include "executor/cpu/kernels/convolution_task.h"

static int64_t places_in_band(const task *t) {
  return t->images * t->rows * t->c->axes[1].band_places;
}

// ---- Products -----------------------------------------------------------------------------------

static void multiply(const task *t, oar_indirect_gemm p) {
  p.step = t->c->width;
  p.columns = t->outputs;
  p.diagonal = t->c->diagonal;
  p.ahead = t->ahead;
  oar_long_sums sums = long_sums(t, p.out, p.row_count * p.step, t->c->homes.product_totals);
  int64_t rest = p.depth;
  for (; rest > OAR_K_BETWEEN_CARRIES; rest -= p.depth) {
    p.depth = OAR_K_BETWEEN_CARRIES;
    t->c->loops->multiply(&p);
    oar_carry_sums(&sums);
    p.bias = NULL;
    p.accumulates = true;
    p.depths += p.depth;
    p.right = element(t, p.right, p.depth * p.step);
  }
  p.depth = rest;
  t->c->loops->multiply(&p);
  oar_finish_sums(&sums);
}

static const void *bias_of(const task *t) { return t->bias ? home(t, t->c->homes.bias, 0) : NULL; }

// ---- Directly -----------------------------------------------------------------------------------

static range taps_of_phase(const oar_convolution_config *c, int64_t phase) {
  return (range){c->phase_starts[phase], c->phase_starts[phase + 1]};
}

// For each place, a sum over the taps and their channels. It starts from the bias, or else is added
// to the tile.
static void dot(const task *t, int64_t phase, range places, range taps, bool starts) {
  const oar_convolution_config *c = t->c;
  int64_t first = taps.first * c->window.group_inputs;
  multiply(t,
           (oar_indirect_gemm){.out = element(t, tile_row(t, phase, 0, 0), places.first * c->width),
                               .bias = starts ? bias_of(t) : NULL,
                               .left = home(t, c->homes.copy, 0),
                               .right = home(t, c->homes.weights, first * c->width),
                               .rows = c->place_offsets + places.first,
                               .row_count = places.end - places.first,
                               .depths = c->tap_offsets + first,
                               .depth = (taps.end - taps.first) * c->window.group_inputs,
                               .accumulates = !starts});
}

// Adds a sum over the places to each of the taps' channels.
static void outer(const task *t, range places, range taps) {
  const oar_convolution_config *c = t->c;
  int64_t first = taps.first * c->window.group_inputs;
  multiply(t, (oar_indirect_gemm){.out = home(t, c->homes.weights, first * c->width),
                                  .left = home(t, c->homes.copy, 0),
                                  .right = home(t, c->homes.tile, places.first * c->width),
                                  .rows = c->tap_offsets + first,
                                  .row_count = (taps.end - taps.first) * c->window.group_inputs,
                                  .depths = c->place_offsets + places.first,
                                  .depth = places.end - places.first,
                                  .accumulates = true});
}

void oar_convolve_direct(const task *t) {
  for (int64_t phase = 0; phase < phase_count(t->c); phase++) {
    dot(t, phase, (range){0, places_in_band(t)}, taps_of_phase(t->c, phase), true);
  }
}

void oar_add_weight_gradient_direct(const task *t) {
  outer(t, (range){0, places_in_band(t)}, taps_of_phase(t->c, 0));
}

// ---- A tap at a time ----------------------------------------------------------------------------

// The places on an axis that are pixels of the other image, and whose tap lies within x.
static range places_with_tap(const oar_convolution_config *c, int axis, int64_t tap) {
  const oar_convolution_axis *band = &c->axes[axis];
  const oar_window_axis *window = &c->window.axes[axis];
  const oar_tap_location site = oar_locate_tap(&c->window, axis, tap);
  int64_t end = oar_ceil_div(oar_max(window->in_size - site.offset, 0), band->down);
  return (range){oar_ceil_div(oar_max(-site.offset, 0), band->down),
                 oar_min(end, oar_ceil_div(window->out_size - site.phase, band->up))};
}

// Adds the terms of one tap, row by row of the band.
static void add_tap(const task *t, int64_t phase, int64_t index) {
  const oar_convolution_config *c = t->c;
  const range tap = {index, index + 1};
  const range rows = places_with_tap(c, 0, c->taps[index] / c->window.axes[1].kernel_size);
  const range columns = places_with_tap(c, 1, c->taps[index] % c->window.axes[1].kernel_size);
  for (int64_t line = 0; line < t->images * t->rows && columns.first < columns.end; line++) {
    int64_t row = t->row + line % t->rows, start = line * c->axes[1].band_places;
    if (row < rows.first || row >= rows.end) continue;
    const range places = {start + columns.first, start + columns.end};
    if (c->window.kind == OAR_WINDOW_WEIGHT_GRADIENT) {
      outer(t, places, tap);
    } else {
      dot(t, phase, places, tap, false);
    }
  }
}

static void add_taps(const task *t, int64_t phase) {
  const range taps = taps_of_phase(t->c, phase);
  for (int64_t index = taps.first; index < taps.end; index++) add_tap(t, phase, index);
}

void oar_convolve_tap_by_tap(const task *t) {
  for (int64_t phase = 0; phase < phase_count(t->c); phase++) {
    dot(t, phase, (range){0, places_in_band(t)}, (range){0}, true);
    add_taps(t, phase);
  }
}

void oar_add_weight_gradient_tap_by_tap(const task *t) { add_taps(t, 0); }

// ---- By Winograd's method -----------------------------------------------------------------------

static oar_winograd_tiles planes_at(const task *t, size_t offset, int64_t plane, int64_t step,
                                    int64_t first) {
  return (oar_winograd_tiles){home(t, offset, first * step), 4 * plane, plane, step};
}

// A transposed dot is a plain one with the taps in reverse.
void oar_transform_weights(const task *t, oar_winograd_transform kind) {
  const oar_convolution_config *c = t->c;
  int64_t tap = c->window.group_inputs * c->width, step = c->window.transposed ? -tap : tap;
  const oar_winograd_tiles taps = {home(t, c->homes.weights, step < 0 ? 8 * tap : 0), 3 * step,
                                   step, c->width};
  const oar_winograd_tiles planes =
      planes_at(t, c->homes.weight_planes, c->weight_plane, c->width, 0);
  bool forward = kind == OAR_WINOGRAD_FROM_WEIGHTS;
  c->loops->transform(kind, forward ? &planes : &taps, forward ? &taps : &planes,
                      c->window.group_inputs, t->outputs);
}

static void transform_x(const task *t) {
  const oar_convolution_config *c = t->c;
  const oar_convolution_axis *y = &c->axes[0], *x = &c->axes[1];
  const oar_window_axis *across = &c->window.axes[1];
  int64_t left = (c->window.transposed ? across->padding - 2 : -across->padding) - x->origin;
  int64_t down = x->span * c->copied, count = x->band_places / 2;
  for (int64_t line = 0; line < t->images * t->rows / 2; line++) {
    int64_t row = 2 * line / t->rows * y->span + 2 * line % t->rows;
    const oar_winograd_tiles pixels = {home(t, c->homes.copy, row * down + left * c->copied), down,
                                       c->copied, 2 * c->copied};
    const oar_winograd_tiles planes =
        planes_at(t, c->homes.input_planes, c->input_plane, c->copied, line * count);
    c->loops->transform(OAR_WINOGRAD_FROM_INPUT, &planes, &pixels, count, t->inputs);
  }
}

static void transform_tile(const task *t, oar_winograd_transform kind) {
  const oar_convolution_config *c = t->c;
  int64_t count = c->axes[1].band_places / 2;
  bool forward = kind == OAR_WINOGRAD_FROM_OUTPUT_GRADIENT;
  for (int64_t line = 0; line < t->images * t->rows / 2; line++) {
    const oar_winograd_tiles pixels = {tile_row(t, 0, 0, 2 * line), 2 * count * c->width, c->width,
                                       2 * c->width};
    const oar_winograd_tiles planes =
        planes_at(t, c->homes.output_planes, c->output_plane, c->width, line * count);
    c->loops->transform(kind, forward ? &planes : &pixels, forward ? &pixels : &planes, count,
                        t->outputs);
  }
}

static void multiply_planes(const task *t) {
  enum { SHARED_PLANE = 5 };  // It is added to all four outputs, and so can carry the bias.
  const oar_convolution_config *c = t->c;
  int64_t squares = places_in_band(t) / 4;
  for (int64_t plane = 0; plane < OAR_WINOGRAD_PLANES; plane++) {
    char *inputs = home(t, c->homes.input_planes, plane * c->input_plane);
    char *weights = home(t, c->homes.weight_planes, plane * c->weight_plane);
    char *outputs = home(t, c->homes.output_planes, plane * c->output_plane);
    if (c->window.kind == OAR_WINDOW_WEIGHT_GRADIENT) {
      multiply(t, (oar_indirect_gemm){.out = weights,
                                      .left = inputs,
                                      .right = outputs,
                                      .rows = c->channel_offsets,
                                      .row_count = t->inputs,
                                      .depths = c->square_offsets,
                                      .depth = squares,
                                      .accumulates = true});
    } else {
      multiply(t, (oar_indirect_gemm){.out = outputs,
                                      .bias = plane == SHARED_PLANE ? bias_of(t) : NULL,
                                      .left = inputs,
                                      .right = weights,
                                      .rows = c->square_offsets,
                                      .row_count = squares,
                                      .depths = c->channel_offsets,
                                      .depth = t->inputs});
    }
  }
}

void oar_convolve_winograd(const task *t) {
  transform_x(t);
  multiply_planes(t);
  transform_tile(t, OAR_WINOGRAD_TO_OUTPUT);
  if (!are_finite(t, t->c->homes.tile, places_in_band(t))) oar_convolve_tap_by_tap(t);
}

void oar_add_weight_gradient_winograd(const task *t) {
  transform_x(t);
  transform_tile(t, OAR_WINOGRAD_FROM_OUTPUT_GRADIENT);
  multiply_planes(t);
}
