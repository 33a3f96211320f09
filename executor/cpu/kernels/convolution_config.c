#include "executor/cpu/kernels/convolution_config.h"
#include "executor/cpu/kernels/long_sums.h"
#include "passes/print/kernel_listing.h"

enum {
  WIDEST_PANEL = 64,
  BAND_PLACES = 256,  // A band and all that is made of it fit the second-level cache.
  FEWEST_WINOGRAD_CHANNELS = 16,
};

#define MOST_COPIED_ELEMENTS 0x1p36

// It takes 16 multiplications for 2x2 pixels and not 36, which pays for its transforms if there are
// enough channels and few half-empty squares.
static bool suits_winograd(const oar_window *w) {
  double waste = 1;
  for (const oar_window_axis *axis = w->axes; axis < w->axes + 2; axis++) {
    if (axis->kernel_size != 3 || axis->stride != 1 || axis->dilation != 1) return false;
    waste *= (double)oar_round_up(axis->out_size, 2) / (double)axis->out_size;
  }
  return oar_min(w->group_inputs, w->group_outputs) >= FEWEST_WINOGRAD_CHANNELS && waste < 1.5;
}

static void choose_panels(oar_convolution_config *c) {
  const oar_window *w = &c->window;
  c->diagonal = w->groups > 1 && w->group_inputs == 1 && w->group_outputs == 1;
  c->winograd = suits_winograd(w);
  int64_t channels = c->diagonal ? w->groups : w->group_outputs;
  c->width = oar_round_up(oar_ceil_div(channels, oar_ceil_div(channels, WIDEST_PANEL)),
                          OAR_CHANNEL_PADDING);
  c->panels = oar_ceil_div(channels, c->width);
  c->copied = c->diagonal   ? c->width
              : c->winograd ? oar_round_up(w->group_inputs, OAR_CHANNEL_PADDING)
                            : w->group_inputs;
}

oar_tap_location oar_locate_tap(const oar_window *w, int axis, int64_t tap) {
  const oar_window_axis *a = &w->axes[axis];
  int64_t shift = tap * a->dilation - a->padding;
  if (!w->transposed) return (oar_tap_location){0, shift};
  int64_t phase = (shift % a->stride + a->stride) % a->stride;
  return (oar_tap_location){phase, (phase - shift) / a->stride};
}

static void choose_bands(oar_convolution_config *c) {
  const oar_window *w = &c->window;
  for (int i = 0; i < 2; i++) {
    oar_convolution_axis *axis = &c->axes[i];
    axis->up = w->transposed ? w->axes[i].stride : 1;
    axis->down = w->transposed ? 1 : w->axes[i].stride;
    axis->phases = oar_min(axis->up, w->axes[i].out_size);
    axis->places = oar_round_up(oar_ceil_div(w->axes[i].out_size, axis->up), c->winograd ? 2 : 1);
    axis->band_places = axis->places;
  }
  oar_convolution_axis *y = &c->axes[0], *x = &c->axes[1];
  int64_t grain = w->transposed ? 1 : w->axes[0].pool_size;
  if (c->winograd && grain % 2) grain *= 2;
  int64_t rows = oar_max(BAND_PLACES / x->places, 1);
  c->band_images = oar_max(1, oar_min(rows / y->places, w->batch / w->partial_sums));
  rows = oar_ceil_div(y->places, oar_ceil_div(y->places, rows));
  y->band_places = oar_min(oar_round_up(rows, grain), y->places);
  c->bands_in_image = oar_ceil_div(y->places, y->band_places);
  c->bands = oar_ceil_div(w->batch, c->band_images) * c->bands_in_image;

  for (int i = 0; i < 2; i++) {
    oar_convolution_axis *axis = &c->axes[i];
    int64_t first = oar_locate_tap(w, i, 0).offset,
            last = oar_locate_tap(w, i, w->axes[i].kernel_size - 1).offset;
    int64_t end = (axis->band_places - 1) * axis->down + oar_max(first, last) + 1;
    axis->origin = oar_min(first, last);
    // Rows are copied whole.
    if (i == 1) axis->origin = oar_min(axis->origin, 0), end = oar_max(end, w->axes[i].in_size);
    axis->span = end - axis->origin;
  }
}

static void list_places(oar_convolution_config *c) {
  const oar_convolution_axis *y = &c->axes[0], *x = &c->axes[1];
  for (int64_t i = 0; i < oar_block_windows(c); i++) {
    int64_t image = i / x->band_places / y->band_places, row = i / x->band_places % y->band_places;
    int64_t pixel = (image * y->span + row * y->down) * x->span + i % x->band_places * x->down;
    c->place_offsets[i] = pixel * c->copied;
  }
}

// -1 for a phase that lies beyond the image.
static int64_t phase_of(const oar_convolution_config *c, int64_t tap, int64_t *pixel) {
  const oar_window *w = &c->window;
  oar_tap_location y = oar_locate_tap(w, 0, tap / w->axes[1].kernel_size),
                   x = oar_locate_tap(w, 1, tap % w->axes[1].kernel_size);
  *pixel = (y.offset - c->axes[0].origin) * c->axes[1].span + x.offset - c->axes[1].origin;
  bool exists = y.phase < c->axes[0].phases && x.phase < c->axes[1].phases;
  return exists ? y.phase * c->axes[1].phases + x.phase : -1;
}

// A counting sort by phase, after which each start has moved on to the next.
static void list_taps(oar_convolution_config *c, int64_t phases) {
  const oar_window *w = &c->window;
  int64_t pixel, *next = c->phase_starts + 1;
  for (int64_t tap = 0; tap < oar_window_area(w); tap++) {
    int64_t phase = phase_of(c, tap, &pixel);
    if (phase >= 0) next[phase + 1]++;
  }
  for (int64_t phase = 1; phase < phases; phase++) next[phase] += next[phase - 1];
  for (int64_t tap = 0; tap < oar_window_area(w); tap++) {
    int64_t phase = phase_of(c, tap, &pixel);
    if (phase < 0) continue;
    int64_t at = next[phase]++;
    c->taps[at] = tap;
    for (int64_t i = 0; i < w->group_inputs; i++) {
      c->tap_offsets[at * w->group_inputs + i] = pixel * c->copied + i;
    }
  }
}

// 0, step, 2 * step and so on. NULL if memory ran out.
static int64_t *evenly_spaced(oar_arena *arena, int64_t count, int64_t step) {
  int64_t *offsets = OAR_NEW(arena, int64_t, (size_t)count);
  for (int64_t i = 0; offsets && i < count; i++) offsets[i] = i * step;
  return offsets;
}

static size_t reserve(oar_cpu_job *job, const oar_convolution_config *c, int64_t elements) {
  size_t home = job->scratch_bytes;
  job->scratch_bytes += (size_t)oar_round_up(elements * c->element_size, OAR_CACHE_LINE);
  return home;
}

static void find_homes(oar_cpu_job *job, oar_convolution_config *c, int64_t phases) {
  const oar_window *w = &c->window;
  c->homes.weights = reserve(job, c, oar_weight_panel_size(c));
  c->homes.bias = reserve(job, c, c->width);
  c->homes.copy = reserve(job, c, c->band_images * c->axes[0].span * c->axes[1].span * c->copied);
  c->homes.tile = reserve(job, c, phases * oar_block_windows(c) * c->width);
  if (!c->winograd) return;
  // A transform touches all planes at once, which this keeps from falling in one cache set.
  const int64_t skew = OAR_CHANNEL_PADDING, squares = oar_block_windows(c) / 4;
  c->weight_plane = (w->group_inputs * c->width) | skew;
  c->input_plane = (squares * c->copied) | skew;
  c->output_plane = (squares * c->width) | skew;
  c->homes.weight_planes = reserve(job, c, oar_weight_planes_size(c));
  c->homes.input_planes = reserve(job, c, OAR_WINOGRAD_PLANES * c->input_plane);
  c->homes.output_planes = reserve(job, c, OAR_WINOGRAD_PLANES * c->output_plane);
}

// A dot's products sum over the taps, and an outer product's over a band's places.
static void plan_long_sums(oar_cpu_job *job, oar_convolution_config *c) {
  const oar_window *w = &c->window;
  bool is_outer = w->kind == OAR_WINDOW_WEIGHT_GRADIENT;
  int64_t taps = oar_window_area(w) * w->group_inputs, places = oar_block_windows(c);
  if ((is_outer ? places : taps) > OAR_K_BETWEEN_CARRIES) {
    c->homes.product_totals = reserve(job, c, (is_outer ? taps : places) * c->width);
  }
  int64_t band_depth = c->winograd ? places / 4 : places;
  c->bands_between_carries = oar_ceil_div(OAR_K_BETWEEN_CARRIES, band_depth);
  if (is_outer && oar_ceil_div(c->bands, w->partial_sums) > c->bands_between_carries) {
    int64_t sums = c->winograd ? oar_weight_planes_size(c) : oar_weight_panel_size(c);
    c->homes.weight_totals = reserve(job, c, sums);
  }
}

oar_error *oar_cpu_prepare_convolution(oar_arena *arena, oar_cpu_job *job) {
  oar_convolution_config *c = OAR_NEW(arena, oar_convolution_config, 1);
  if (!c) return oar_out_of_memory();
  const oar_window_kernel *kernel = &job->kernel->window;
  *c = (oar_convolution_config){kernel->geometry, oar_window_microkernels_of(job),
                                (int64_t)oar_dtype_size(oar_buffer_dtype(kernel->result))};
  const oar_window *w = &c->window;
  choose_panels(c);
  choose_bands(c);
  if ((double)c->axes[0].span * (double)c->axes[1].span * (double)c->copied >
      MOST_COPIED_ELEMENTS) {
    return oar_errorf(OAR_ERROR_PROGRAM, "%s: the windows span too large an area",
                      oar_kernel_title(job->kernel).text);
  }
  int64_t phases = c->axes[0].phases * c->axes[1].phases;
  c->place_offsets = OAR_NEW(arena, int64_t, (size_t)oar_block_windows(c));
  c->tap_offsets = OAR_NEW(arena, int64_t, (size_t)(oar_window_area(w) * w->group_inputs));
  c->taps = OAR_NEW(arena, int64_t, (size_t)oar_window_area(w));
  c->phase_starts = OAR_NEW(arena, int64_t, (size_t)phases + 2);
  if (c->winograd) {
    c->square_offsets = evenly_spaced(arena, oar_block_windows(c) / 4, c->copied);
    c->channel_offsets = evenly_spaced(arena, w->group_inputs, 1);
  }
  if (arena->failed) return oar_out_of_memory();
  list_places(c);
  list_taps(c, phases);
  find_homes(job, c, phases);
  plan_long_sums(job, c);

  int64_t panels = c->panels * (c->diagonal ? 1 : w->groups);
  double lanes_used =
      c->diagonal ? 0.25 : (double)w->group_outputs / (double)(c->panels * c->width);
  job->cycles = oar_window_flops(w) / lanes_used / (c->winograd ? 96 : 48);
  c->shares = w->kind == OAR_WINDOW_WEIGHT_GRADIENT
                  ? w->partial_sums
                  : oar_min(oar_ceil_div(oar_window_task_count(job->cycles), panels), c->bands);
  job->task_count = panels * c->shares;
  job->details = c;
  job->run = oar_convolution_run;
  return NULL;
}
