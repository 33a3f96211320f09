#include "executor/cpu/convolution.h"

#include "executor/cpu/long_sums.h"

// A task, and the band that it has come to.
typedef struct {
  const oar_job *job;
  const oar_convolution *c;
  char *scratch;
  char *x, *y, *bias, *result;
  int32_t *positions;
  int64_t first_input, inputs;       // The channels of x that it reads.
  int64_t first_output, outputs;     // Those of the other image.
  int64_t image, images, row, rows;  // The rows are of places.
  oar_lookahead *ahead;
} task;

static char *element(const task *t, const char *base, int64_t index) {
  return (char *)base + index * t->c->element_size;
}

static char *home(const task *t, size_t offset, int64_t index) {
  return element(t, t->scratch + offset, index);
}

static void clear(const task *t, char *start, int64_t count) {
  memset(start, 0, (size_t)(count * t->c->element_size));
}

static int64_t places_in_band(const task *t) {
  return t->images * t->rows * t->c->axes[1].band_places;
}

// ---- Between the images and the scratch memory --------------------------------------------------

// Some channels of an image in memory. If it is pooled, the sizes are still those of the whole.
typedef struct {
  char *data;
  int32_t *positions;
  int64_t height, width, step;
  int64_t first, count;
} image_part;

static image_part part_of_x(const task *t) {
  const oar_window *w = &t->c->window;
  return (image_part){t->x,
                      w->transposed ? t->positions : NULL,
                      w->axes[0].from,
                      w->axes[1].from,
                      w->groups * w->inputs,
                      t->first_input,
                      t->inputs};
}

static image_part part_of_other(const task *t) {
  const oar_window *w = &t->c->window;
  return (image_part){w->kind == OAR_WINDOW_OUTER ? t->y : t->result,
                      w->transposed ? NULL : t->positions,
                      w->axes[0].to,
                      w->axes[1].to,
                      w->groups * w->outputs,
                      t->first_output,
                      t->outputs};
}

// A row of a pooled image's tiles, from row `row` of the whole on, against pixels `step` apart.
static oar_window_line tiles_at(const task *t, const image_part *part, int64_t image, int64_t row,
                                void *pixels, int64_t step) {
  int64_t high = t->c->window.axes[0].pool, wide = t->c->window.axes[1].pool;
  int64_t count = part->width / wide;
  int64_t at = (image * part->height + row) / high * count * part->step + part->first;
  return (oar_window_line){pixels,
                           element(t, part->data, at),
                           part->positions + at,
                           count,
                           part->count,
                           wide * step,
                           part->step,
                           .taps = {high - row % high, wide},
                           .tap_steps = {0, step},
                           .first_position = (int32_t)(row % high * wide),
                           .positions_across = (int32_t)wide,
                           .overwrites = true};
}

// Copies rows from `first` up to `end`, to pixels that are `step` apart and rows that are `down`.
static void read_rows(const task *t, const image_part *part, int64_t image, int64_t first,
                      int64_t end, char *to, int64_t step, int64_t down) {
  for (int64_t row = first, rows = 1; row < end; row += rows, to = element(t, to, rows * down)) {
    if (part->positions) {
      oar_window_line line = tiles_at(t, part, image, row, to, step);
      line.taps[0] = rows = oar_smaller(line.taps[0], end - row);
      line.tap_steps[0] = down;
      t->c->loops->spread(&line);
    } else {
      if (down == part->width * step) rows = end - row;
      int64_t at = (image * part->height + row) * part->width * part->step + part->first;
      t->c->loops->copy_rows(to, step, element(t, part->data, at), part->step, rows * part->width,
                             part->count);
    }
  }
}

// The border at the sides was cleared when the task began.
static void copy_x(const task *t) {
  const oar_convolution *c = t->c;
  const oar_band_axis *y = &c->axes[0], *x = &c->axes[1];
  const image_part part = part_of_x(t);
  int64_t down = x->span * c->copied, top = t->row * y->down + y->origin;
  int64_t above = oar_larger(0, oar_smaller(-top, y->span));
  int64_t end = oar_larger(above, oar_smaller(part.height - top, y->span));
  for (int64_t i = 0; i < t->images; i++) {
    char *copy = home(t, c->homes.copy, i * y->span * down);
    clear(t, copy, above * down);
    clear(t, element(t, copy, end * down), (y->span - end) * down);
    if (above == end) continue;
    read_rows(t, &part, t->image + i, top + above, top + end,
              element(t, copy, above * down - x->origin * c->copied), c->copied, down);
  }
}

static char *tile_row(const task *t, int64_t phase, int64_t image, int64_t row) {
  const oar_convolution *c = t->c;
  int64_t rows = (phase * c->band_images + image) * c->axes[0].band_places + row;
  return home(t, c->homes.tile, rows * c->axes[1].band_places * c->width);
}

// Winograd's squares may hang over the image, where the tile is zeros.
static void read_tile(const task *t) {
  const oar_convolution *c = t->c;
  const image_part part = part_of_other(t);
  int64_t down = c->axes[1].band_places * c->width,
          end = oar_smaller(t->row + t->rows, part.height);
  for (int64_t i = 0; i < t->images; i++) {
    read_rows(t, &part, t->image + i, t->row, end, tile_row(t, 0, i, 0), c->width, down);
    clear(t, tile_row(t, 0, i, end - t->row), (t->row + t->rows - end) * down);
  }
}

static void write_row(const task *t, const image_part *part, int64_t image, int64_t row) {
  const oar_convolution *c = t->c;
  const oar_band_axis *y = &c->axes[0], *x = &c->axes[1];
  int64_t start = ((t->image + image) * part->height + row) * part->width;
  for (int64_t phase = 0; phase < x->phases; phase++) {
    c->loops->copy_rows(element(t, part->data, (start + phase) * part->step + part->first),
                        x->up * part->step,
                        tile_row(t, row % y->up * x->phases + phase, image, row / y->up - t->row),
                        c->width, oar_divide_up(part->width - phase, x->up), part->count);
  }
}

static void write_tile(const task *t) {
  const oar_convolution *c = t->c;
  const image_part part = part_of_other(t);
  int64_t up = c->axes[0].up, end = oar_smaller((t->row + t->rows) * up, part.height);
  for (int64_t i = 0; i < t->images; i++) {
    for (int64_t row = t->row * up; !part.positions && row < end; row++)
      write_row(t, &part, i, row);
    for (int64_t row = t->row; part.positions && row < end; row += c->window.axes[0].pool) {
      oar_window_line line =
          tiles_at(t, &part, t->image + i, row, tile_row(t, 0, i, row - t->row), c->width);
      line.tap_steps[0] = c->axes[1].band_places * c->width;
      c->loops->maximum(&line);
    }
  }
}

// ---- Products -----------------------------------------------------------------------------------

static oar_long_sums long_sums(const task *t, void *sums, int64_t count, size_t totals) {
  return (oar_long_sums){.loops = t->job->loops,
                         .dtype = t->job->kernel->op->outputs[0]->type.dtype,
                         .count = count,
                         .sums = sums,
                         .totals = home(t, totals, 0)};
}

static void multiply(const task *t, oar_indexed_product p) {
  p.step = t->c->width;
  p.columns = t->outputs;
  p.diagonal = t->c->diagonal;
  p.ahead = t->ahead;
  oar_long_sums sums = long_sums(t, p.out, p.row_count * p.step, t->c->homes.product_totals);
  int64_t rest = p.depth;
  for (; rest > OAR_DEPTH_BETWEEN_CARRIES; rest -= p.depth) {
    p.depth = OAR_DEPTH_BETWEEN_CARRIES;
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

// Whether the task's channels are finite in so many rows of a panel or a tile.
static bool are_finite(const task *t, size_t offset, int64_t rows) {
  return t->c->loops->are_finite(home(t, offset, 0), t->c->width, rows, t->outputs);
}

// ---- Directly -----------------------------------------------------------------------------------

// Of bands, of a band's places, or of taps in the plan's order.
typedef struct {
  int64_t first, end;
} range;

static int64_t phase_count(const oar_convolution *c) {
  return c->axes[0].phases * c->axes[1].phases;
}

static range taps_of_phase(const oar_convolution *c, int64_t phase) {
  return (range){c->phase_starts[phase], c->phase_starts[phase + 1]};
}

// For each place, a sum over the taps and their channels. It starts from the bias, or else is added
// to the tile.
static void dot(const task *t, int64_t phase, range places, range taps, bool starts) {
  const oar_convolution *c = t->c;
  int64_t first = taps.first * c->window.inputs;
  multiply(
      t, (oar_indexed_product){.out = element(t, tile_row(t, phase, 0, 0), places.first * c->width),
                               .bias = starts ? bias_of(t) : NULL,
                               .left = home(t, c->homes.copy, 0),
                               .right = home(t, c->homes.weights, first * c->width),
                               .rows = c->place_offsets + places.first,
                               .row_count = places.end - places.first,
                               .depths = c->tap_offsets + first,
                               .depth = (taps.end - taps.first) * c->window.inputs,
                               .accumulates = !starts});
}

// Adds a sum over the places to each of the taps' channels.
static void outer(const task *t, range places, range taps) {
  const oar_convolution *c = t->c;
  int64_t first = taps.first * c->window.inputs;
  multiply(t, (oar_indexed_product){.out = home(t, c->homes.weights, first * c->width),
                                    .left = home(t, c->homes.copy, 0),
                                    .right = home(t, c->homes.tile, places.first * c->width),
                                    .rows = c->tap_offsets + first,
                                    .row_count = (taps.end - taps.first) * c->window.inputs,
                                    .depths = c->place_offsets + places.first,
                                    .depth = places.end - places.first,
                                    .accumulates = true});
}

static void dot_directly(const task *t) {
  for (int64_t phase = 0; phase < phase_count(t->c); phase++) {
    dot(t, phase, (range){0, places_in_band(t)}, taps_of_phase(t->c, phase), true);
  }
}

static void outer_directly(const task *t) {
  outer(t, (range){0, places_in_band(t)}, taps_of_phase(t->c, 0));
}

// ---- A tap at a time ----------------------------------------------------------------------------

// The places on an axis that are pixels of the other image, and whose tap lies within x.
static range places_with_tap(const oar_convolution *c, int axis, int64_t tap) {
  const oar_band_axis *band = &c->axes[axis];
  const oar_window_axis *window = &c->window.axes[axis];
  const oar_tap_site site = oar_site_of_tap(&c->window, axis, tap);
  int64_t end = oar_divide_up(oar_larger(window->from - site.offset, 0), band->down);
  return (range){oar_divide_up(oar_larger(-site.offset, 0), band->down),
                 oar_smaller(end, oar_divide_up(window->to - site.phase, band->up))};
}

// Adds the terms of one tap, row by row of the band.
static void add_tap(const task *t, int64_t phase, int64_t index) {
  const oar_convolution *c = t->c;
  const range tap = {index, index + 1};
  const range rows = places_with_tap(c, 0, c->taps[index] / c->window.axes[1].taps);
  const range columns = places_with_tap(c, 1, c->taps[index] % c->window.axes[1].taps);
  for (int64_t line = 0; line < t->images * t->rows && columns.first < columns.end; line++) {
    int64_t row = t->row + line % t->rows, start = line * c->axes[1].band_places;
    if (row < rows.first || row >= rows.end) continue;
    const range places = {start + columns.first, start + columns.end};
    if (c->window.kind == OAR_WINDOW_OUTER) {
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

static void dot_by_taps(const task *t) {
  for (int64_t phase = 0; phase < phase_count(t->c); phase++) {
    dot(t, phase, (range){0, places_in_band(t)}, (range){0}, true);
    add_taps(t, phase);
  }
}

static void outer_by_taps(const task *t) { add_taps(t, 0); }

// ---- By Winograd's method -----------------------------------------------------------------------

static oar_squares planes_at(const task *t, size_t offset, int64_t plane, int64_t step,
                             int64_t first) {
  return (oar_squares){home(t, offset, first * step), 4 * plane, plane, step};
}

// A transposed dot is a plain one with the taps in reverse.
static void transform_weights(const task *t, oar_transform_kind kind) {
  const oar_convolution *c = t->c;
  int64_t tap = c->window.inputs * c->width, step = c->window.transposed ? -tap : tap;
  const oar_squares taps = {home(t, c->homes.weights, step < 0 ? 8 * tap : 0), 3 * step, step,
                            c->width};
  const oar_squares planes = planes_at(t, c->homes.weight_planes, c->weight_plane, c->width, 0);
  bool forward = kind == OAR_FROM_WEIGHTS;
  c->loops->transform(kind, forward ? &planes : &taps, forward ? &taps : &planes, c->window.inputs,
                      t->outputs);
}

static void transform_x(const task *t) {
  const oar_convolution *c = t->c;
  const oar_band_axis *y = &c->axes[0], *x = &c->axes[1];
  const oar_window_axis *across = &c->window.axes[1];
  int64_t left = (c->window.transposed ? across->padding - 2 : -across->padding) - x->origin;
  int64_t down = x->span * c->copied, count = x->band_places / 2;
  for (int64_t line = 0; line < t->images * t->rows / 2; line++) {
    int64_t row = 2 * line / t->rows * y->span + 2 * line % t->rows;
    const oar_squares pixels = {home(t, c->homes.copy, row * down + left * c->copied), down,
                                c->copied, 2 * c->copied};
    const oar_squares planes =
        planes_at(t, c->homes.input_planes, c->input_plane, c->copied, line * count);
    c->loops->transform(OAR_FROM_INPUTS, &planes, &pixels, count, t->inputs);
  }
}

static void transform_tile(const task *t, oar_transform_kind kind) {
  const oar_convolution *c = t->c;
  int64_t count = c->axes[1].band_places / 2;
  bool forward = kind == OAR_FROM_OUTPUTS;
  for (int64_t line = 0; line < t->images * t->rows / 2; line++) {
    const oar_squares pixels = {tile_row(t, 0, 0, 2 * line), 2 * count * c->width, c->width,
                                2 * c->width};
    const oar_squares planes =
        planes_at(t, c->homes.output_planes, c->output_plane, c->width, line * count);
    c->loops->transform(kind, forward ? &planes : &pixels, forward ? &pixels : &planes, count,
                        t->outputs);
  }
}

static void multiply_planes(const task *t) {
  enum { SHARED_PLANE = 5 };  // It is added to all four outputs, and so can carry the bias.
  const oar_convolution *c = t->c;
  int64_t squares = places_in_band(t) / 4;
  for (int64_t plane = 0; plane < OAR_WINOGRAD_PLANES; plane++) {
    char *inputs = home(t, c->homes.input_planes, plane * c->input_plane);
    char *weights = home(t, c->homes.weight_planes, plane * c->weight_plane);
    char *outputs = home(t, c->homes.output_planes, plane * c->output_plane);
    if (c->window.kind == OAR_WINDOW_OUTER) {
      multiply(t, (oar_indexed_product){.out = weights,
                                        .left = inputs,
                                        .right = outputs,
                                        .rows = c->channel_offsets,
                                        .row_count = t->inputs,
                                        .depths = c->square_offsets,
                                        .depth = squares,
                                        .accumulates = true});
    } else {
      multiply(t, (oar_indexed_product){.out = outputs,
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

static void dot_by_winograd(const task *t) {
  transform_x(t);
  multiply_planes(t);
  transform_tile(t, OAR_TO_OUTPUTS);
  if (!are_finite(t, t->c->homes.tile, places_in_band(t))) dot_by_taps(t);
}

static void outer_by_winograd(const task *t) {
  transform_x(t);
  transform_tile(t, OAR_FROM_OUTPUTS);
  multiply_planes(t);
}

// ---- Tasks --------------------------------------------------------------------------------------

static void go_to_band(task *t, int64_t band) {
  const oar_convolution *c = t->c;
  t->image = band / c->bands_in_image * c->band_images;
  t->images = oar_smaller(c->band_images, c->window.images - t->image);
  t->row = band % c->bands_in_image * c->axes[0].band_places;
  t->rows = oar_smaller(c->axes[0].band_places, c->axes[0].places - t->row);
}

// Rows from `first` up to `end` of the band's images, unless the task has little use for them.
static void look_ahead_at(const task *t, image_part part, int64_t first, int64_t end) {
  if (2 * part.count < part.step) return;
  const oar_window_axis *axes = t->c->window.axes;
  int64_t row_length = part.width * part.step / (part.positions ? axes[0].pool * axes[1].pool : 1);
  int64_t start =
      (t->image * part.height + oar_larger(0, oar_smaller(first, part.height))) * row_length;
  int64_t count =
      ((t->image + t->images - 1) * part.height + oar_smaller(end, part.height)) * row_length -
      start;
  if (count <= 0) return;
  oar_look_ahead(t->ahead, element(t, part.data, start),
                 (oar_extent){1, count * t->c->element_size}, 0);
  if (part.positions)
    oar_look_ahead(t->ahead, part.positions + start,
                   (oar_extent){1, count * (int64_t)sizeof(int32_t)}, 0);
}

// The band's products will fetch what it writes, and what the next one reads.
static void enter_band(task *t, int64_t band, int64_t end_band) {
  const oar_band_axis *y = &t->c->axes[0];
  bool reads_other = t->c->window.kind == OAR_WINDOW_OUTER;
  t->ahead->count = 0;
  if (band + 1 < end_band) {
    go_to_band(t, band + 1);
    look_ahead_at(t, part_of_x(t), t->row * y->down + y->origin,
                  t->row * y->down + y->origin + y->span);
    if (reads_other) look_ahead_at(t, part_of_other(t), t->row, t->row + t->rows);
  }
  go_to_band(t, band);
  if (!reads_other) look_ahead_at(t, part_of_other(t), t->row * y->up, (t->row + t->rows) * y->up);
  copy_x(t);
}

typedef void band_method(const task *t);

static void run_dot(task *t, range bands) {
  const oar_convolution *c = t->c;
  const oar_window *w = &c->window;
  int64_t step = w->groups * w->outputs, taps = c->phase_starts[phase_count(c)];
  for (int64_t i = 0; i < taps; i++) {
    c->loops->copy_rows(home(t, c->homes.weights, i * w->inputs * c->width), c->width,
                        element(t, t->y, c->taps[i] * w->inputs * step + t->first_output), step,
                        w->inputs, t->outputs);
  }
  if (t->bias) {
    c->loops->copy_rows(home(t, c->homes.bias, 0), 0, element(t, t->bias, t->first_output), 0, 1,
                        t->outputs);
  }
  if (c->winograd) transform_weights(t, OAR_FROM_WEIGHTS);
  band_method *method = c->winograd                                         ? dot_by_winograd
                        : are_finite(t, c->homes.weights, taps * w->inputs) ? dot_directly
                                                                            : dot_by_taps;
  for (int64_t band = bands.first; band < bands.end; band++) {
    enter_band(t, band, bands.end);
    method(t);
    write_tile(t);
  }
}

// The method adds each band's terms to the `count` sums at `offset`.
static void sum_bands(task *t, range bands, band_method *method, size_t offset, int64_t count) {
  oar_long_sums sums = long_sums(t, home(t, offset, 0), count, t->c->homes.weight_totals);
  clear(t, sums.sums, count);
  for (int64_t band = bands.first, done = 0; band < bands.end; band++, done++) {
    if (done && done % t->c->bands_between_carries == 0) oar_carry_sums(&sums);
    enter_band(t, band, bands.end);
    read_tile(t);
    method(t);
  }
  oar_finish_sums(&sums);
}

static void run_outer(task *t, range bands, int64_t part) {
  const oar_convolution *c = t->c;
  const oar_window *w = &c->window;
  int64_t rows = oar_window_taps(w) * w->inputs, step = w->groups * w->outputs;
  if (c->winograd) {
    clear(t, home(t, c->homes.tile, 0), oar_band_size(c) * c->width);
    sum_bands(t, bands, outer_by_winograd, c->homes.weight_planes, oar_transformed_panel_size(c));
    transform_weights(t, OAR_TO_WEIGHTS);
  } else {
    sum_bands(t, bands, outer_directly, c->homes.weights, oar_panel_size(c));
  }
  if (!are_finite(t, c->homes.weights, rows)) {
    sum_bands(t, bands, outer_by_taps, c->homes.weights, oar_panel_size(c));
  }
  c->loops->copy_rows(element(t, t->result, part * rows * step + t->first_output), step,
                      home(t, c->homes.weights, 0), c->width, rows, t->outputs);
}

static void choose_channels(task *t, int64_t panel) {
  const oar_convolution *c = t->c;
  const oar_window *w = &c->window;
  int64_t group = panel / c->panels, first = panel % c->panels * c->width;
  t->first_output = group * w->outputs + first;
  t->outputs = oar_smaller(c->width, (c->diagonal ? w->groups : w->outputs) - first);
  t->first_input = c->diagonal ? first : group * w->inputs;
  t->inputs = c->diagonal ? t->outputs : w->inputs;
}

void oar_convolution_run(const oar_job *job, int64_t index, const oar_task_memory *memory) {
  const oar_convolution *c = job->details;
  task t = {job,
            c,
            memory->scratch,
            oar_window_input(job, memory, OAR_WINDOW_X),
            oar_window_input(job, memory, OAR_WINDOW_Y),
            oar_window_input(job, memory, OAR_WINDOW_BIAS),
            oar_address(memory, job->kernel->outputs[0]),
            oar_window_positions(job, memory),
            .ahead = &(oar_lookahead){0}};
  int64_t panels = job->task_count / c->shares, share = index / panels;
  choose_channels(&t, index % panels);
  memset(t.scratch + c->homes.copy, 0, c->homes.tile - c->homes.copy);
  const range bands = {c->bands * share / c->shares, c->bands * (share + 1) / c->shares};
  if (c->window.kind == OAR_WINDOW_OUTER) {
    run_outer(&t, bands, share);
  } else {
    run_dot(&t, bands);
  }
}
