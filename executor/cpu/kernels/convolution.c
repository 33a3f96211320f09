// Runs a convolution's task: band by band, it copies in what a method reads, and out what it gives.
#include "executor/cpu/kernels/convolution_task.h"

static void clear(const task *t, char *start, int64_t count) {
  memset(start, 0, (size_t)(count * t->c->element_size));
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
                      w->axes[0].in_size,
                      w->axes[1].in_size,
                      w->groups * w->group_inputs,
                      t->first_input,
                      t->inputs};
}

static image_part part_of_other(const task *t) {
  const oar_window *w = &t->c->window;
  return (image_part){w->kind == OAR_WINDOW_WEIGHT_GRADIENT ? t->y : t->result,
                      w->transposed ? NULL : t->positions,
                      w->axes[0].out_size,
                      w->axes[1].out_size,
                      w->groups * w->group_outputs,
                      t->first_output,
                      t->outputs};
}

// A row of a pooled image's tiles, from row `row` of the whole on, against pixels `step` apart.
static oar_pooling_run tiles_at(const task *t, const image_part *part, int64_t image, int64_t row,
                                void *pixels, int64_t step) {
  int64_t high = t->c->window.axes[0].pool_size, wide = t->c->window.axes[1].pool_size;
  int64_t count = part->width / wide;
  int64_t at = (image * part->height + row) / high * count * part->step + part->first;
  return (oar_pooling_run){pixels,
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
      oar_pooling_run line = tiles_at(t, part, image, row, to, step);
      line.taps[0] = rows = oar_min(line.taps[0], end - row);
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
  const oar_convolution_config *c = t->c;
  const oar_convolution_axis *y = &c->axes[0], *x = &c->axes[1];
  const image_part part = part_of_x(t);
  int64_t down = x->span * c->copied, top = t->row * y->down + y->origin;
  int64_t above = oar_max(0, oar_min(-top, y->span));
  int64_t end = oar_max(above, oar_min(part.height - top, y->span));
  for (int64_t i = 0; i < t->images; i++) {
    char *copy = home(t, c->homes.copy, i * y->span * down);
    clear(t, copy, above * down);
    clear(t, element(t, copy, end * down), (y->span - end) * down);
    if (above == end) continue;
    read_rows(t, &part, t->image + i, top + above, top + end,
              element(t, copy, above * down - x->origin * c->copied), c->copied, down);
  }
}

// Winograd's squares may hang over the image, where the tile is zeros.
static void read_tile(const task *t) {
  const oar_convolution_config *c = t->c;
  const image_part part = part_of_other(t);
  int64_t down = c->axes[1].band_places * c->width, end = oar_min(t->row + t->rows, part.height);
  for (int64_t i = 0; i < t->images; i++) {
    read_rows(t, &part, t->image + i, t->row, end, tile_row(t, 0, i, 0), c->width, down);
    clear(t, tile_row(t, 0, i, end - t->row), (t->row + t->rows - end) * down);
  }
}

static void write_row(const task *t, const image_part *part, int64_t image, int64_t row) {
  const oar_convolution_config *c = t->c;
  const oar_convolution_axis *y = &c->axes[0], *x = &c->axes[1];
  int64_t start = ((t->image + image) * part->height + row) * part->width;
  for (int64_t phase = 0; phase < x->phases; phase++) {
    c->loops->copy_rows(element(t, part->data, (start + phase) * part->step + part->first),
                        x->up * part->step,
                        tile_row(t, row % y->up * x->phases + phase, image, row / y->up - t->row),
                        c->width, oar_ceil_div(part->width - phase, x->up), part->count);
  }
}

static void write_tile(const task *t) {
  const oar_convolution_config *c = t->c;
  const image_part part = part_of_other(t);
  int64_t up = c->axes[0].up, end = oar_min((t->row + t->rows) * up, part.height);
  for (int64_t i = 0; i < t->images; i++) {
    for (int64_t row = t->row * up; !part.positions && row < end; row++)
      write_row(t, &part, i, row);
    for (int64_t row = t->row; part.positions && row < end; row += c->window.axes[0].pool_size) {
      oar_pooling_run line =
          tiles_at(t, &part, t->image + i, row, tile_row(t, 0, i, row - t->row), c->width);
      line.tap_steps[0] = c->axes[1].band_places * c->width;
      c->loops->maximum(&line);
    }
  }
}

// ---- Tasks --------------------------------------------------------------------------------------

static void go_to_band(task *t, int64_t band) {
  const oar_convolution_config *c = t->c;
  t->image = band / c->bands_in_image * c->band_images;
  t->images = oar_min(c->band_images, c->window.batch - t->image);
  t->row = band % c->bands_in_image * c->axes[0].band_places;
  t->rows = oar_min(c->axes[0].band_places, c->axes[0].places - t->row);
}

// Rows from `first` up to `end` of the band's images, unless the task has little use for them.
static void look_ahead_at(const task *t, image_part part, int64_t first, int64_t end) {
  if (2 * part.count < part.step) return;
  const oar_window_axis *axes = t->c->window.axes;
  int64_t row_length =
      part.width * part.step / (part.positions ? axes[0].pool_size * axes[1].pool_size : 1);
  int64_t start = (t->image * part.height + oar_max(0, oar_min(first, part.height))) * row_length;
  int64_t count =
      ((t->image + t->images - 1) * part.height + oar_min(end, part.height)) * row_length - start;
  if (count <= 0) return;
  oar_push_prefetch(t->ahead, element(t, part.data, start),
                    (oar_extent){1, count * t->c->element_size}, 0);
  if (part.positions)
    oar_push_prefetch(t->ahead, part.positions + start,
                      (oar_extent){1, count * (int64_t)sizeof(int32_t)}, 0);
}

// The band's products will fetch what it writes, and what the next one reads.
static void enter_band(task *t, int64_t band, int64_t end_band) {
  const oar_convolution_axis *y = &t->c->axes[0];
  bool reads_other = t->c->window.kind == OAR_WINDOW_WEIGHT_GRADIENT;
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

static void run_dot(task *t, range bands) {
  const oar_convolution_config *c = t->c;
  const oar_window *w = &c->window;
  int64_t step = w->groups * w->group_outputs, taps = c->phase_starts[phase_count(c)];
  for (int64_t i = 0; i < taps; i++) {
    c->loops->copy_rows(home(t, c->homes.weights, i * w->group_inputs * c->width), c->width,
                        element(t, t->y, c->taps[i] * w->group_inputs * step + t->first_output),
                        step, w->group_inputs, t->outputs);
  }
  if (t->bias) {
    c->loops->copy_rows(home(t, c->homes.bias, 0), 0, element(t, t->bias, t->first_output), 0, 1,
                        t->outputs);
  }
  if (c->winograd) oar_transform_weights(t, OAR_WINOGRAD_FROM_WEIGHTS);
  oar_convolution_algorithm *method = c->winograd ? oar_convolve_winograd
                                      : are_finite(t, c->homes.weights, taps * w->group_inputs)
                                          ? oar_convolve_direct
                                          : oar_convolve_tap_by_tap;
  for (int64_t band = bands.first; band < bands.end; band++) {
    enter_band(t, band, bands.end);
    method(t);
    write_tile(t);
  }
}

// The method adds each band's terms to the `count` sums at `offset`.
static void sum_bands(task *t, range bands, oar_convolution_algorithm *method, size_t offset,
                      int64_t count) {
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
  const oar_convolution_config *c = t->c;
  const oar_window *w = &c->window;
  int64_t rows = oar_window_area(w) * w->group_inputs, step = w->groups * w->group_outputs;
  if (c->winograd) {
    clear(t, home(t, c->homes.tile, 0), oar_block_windows(c) * c->width);
    sum_bands(t, bands, oar_add_weight_gradient_winograd, c->homes.weight_planes,
              oar_weight_planes_size(c));
    oar_transform_weights(t, OAR_WINOGRAD_TO_WEIGHT_GRADIENT);
  } else {
    sum_bands(t, bands, oar_add_weight_gradient_direct, c->homes.weights, oar_weight_panel_size(c));
  }
  if (!are_finite(t, c->homes.weights, rows)) {
    sum_bands(t, bands, oar_add_weight_gradient_tap_by_tap, c->homes.weights,
              oar_weight_panel_size(c));
  }
  c->loops->copy_rows(element(t, t->result, part * rows * step + t->first_output), step,
                      home(t, c->homes.weights, 0), c->width, rows, t->outputs);
}

static void choose_channels(task *t, int64_t panel) {
  const oar_convolution_config *c = t->c;
  const oar_window *w = &c->window;
  int64_t group = panel / c->panels, first = panel % c->panels * c->width;
  t->first_output = group * w->group_outputs + first;
  t->outputs = oar_min(c->width, (c->diagonal ? w->groups : w->group_outputs) - first);
  t->first_input = c->diagonal ? first : group * w->group_inputs;
  t->inputs = c->diagonal ? t->outputs : w->group_inputs;
}

void oar_convolution_run(const oar_cpu_job *job, int64_t index, const oar_task_memory *memory) {
  const oar_convolution_config *c = job->details;
  task t = {job,
            c,
            memory->scratch,
            oar_task_address_or_null(memory, job->kernel->window.x),
            oar_task_address_or_null(memory, job->kernel->window.y),
            oar_task_address_or_null(memory, job->kernel->window.bias),
            oar_task_address(memory, job->kernel->window.result),
            oar_window_positions(job, memory),
            .ahead = &(oar_prefetch_stack){0}};
  int64_t panels = job->task_count / c->shares, share = index / panels;
  choose_channels(&t, index % panels);
  memset(t.scratch + c->homes.copy, 0, c->homes.tile - c->homes.copy);
  const range bands = {c->bands * share / c->shares, c->bands * (share + 1) / c->shares};
  if (c->window.kind == OAR_WINDOW_WEIGHT_GRADIENT) {
    run_outer(&t, bands, share);
  } else {
    run_dot(&t, bands);
  }
}
