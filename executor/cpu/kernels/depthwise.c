// The channels are cut into panels, and each row of the output into segments. A task takes one
// panel of one chunk of consecutive segments. Each chunk of a weight gradient gives a partial sum.
//
// A transposed convolution runs as its phases (convolution.h), which write every stride-th pixel.
#include "executor/cpu/kernels/depthwise.h"

#include "executor/cpu/kernels/long_sums.h"
#include "executor/cpu/kernels/window_epilogue.h"
#include "executor/cpu/kernels/window_job.h"
#include "executor/cpu/kernels/window_taps.h"

enum {
  // A weight gradient adds one term to its sums for each strip, and carries them after this many.
  STRIPS_BETWEEN_CARRIES = 32,
  SEGMENT_WINDOWS = STRIPS_BETWEEN_CARRIES * OAR_DEPTHWISE_STRIP,
  // A wider panel would read memory in longer pieces, but each task would pack more weights.
  MAX_PANEL_WIDTH = 256,
  // If an image is one row, each strip prefetches for the windows that are this much further on.
  PREFETCHED_WINDOWS = 4 * OAR_DEPTHWISE_STRIP,
  // For the estimate of the job's time.
  FLOPS_PER_CYCLE = 32,
  ELEMENTS_PER_CYCLE = 2,
};

typedef struct {
  int64_t in_stride, out_stride;  // The pixels from one window to the next, in x and the output.
  int64_t phases;
  oar_depthwise_tap *taps;  // By phase, and within each in the order in which they lie in x.
  int64_t *phase_starts;    // Where each phase starts in `taps`, and then where the last one ends.
} depthwise_axis;

// The `details` of a depthwise job.
typedef struct {
  oar_window window;
  const oar_window_microkernels *microkernels;
  int64_t element_size;
  depthwise_axis axes[2];
  int64_t panel_width, panels, segments_per_row, segments, chunks;
  // With an epilogue, each segment is computed into scratch memory, after the packed weights.
  oar_prepared_body epilogue;
  int64_t pixel_stride;  // In the output, or else in that segment.
  int64_t *weight_rows;  // Where each tap is in the packed weights, [taps, panel_width].
  size_t weight_bytes;
  oar_depthwise_row row;  // The fields that are the same for every row.
} depthwise_details;

typedef struct {
  const depthwise_details *d;
  char *output;  // The result or its gradient, from the panel's first channel on.
  oar_interpreter_task epilogue;
  oar_index_range segments;
  oar_depthwise_row row;
} depthwise_task;

// ---- Tasks --------------------------------------------------------------------------------------

// Gives the row those taps of the phase that lie inside x for window number `window`.
static void select_taps_down(oar_depthwise_row *row, const depthwise_axis *y, int64_t phase,
                             int64_t window) {
  const oar_depthwise_tap *first = y->taps + y->phase_starts[phase];
  const oar_depthwise_tap *end = y->taps + y->phase_starts[phase + 1];
  while (first < end && window < first->first) first++;
  while (first < end && window >= end[-1].end) end--;
  row->taps[0] = first;
  row->tap_counts[0] = end - first;
}

// Returns how many strips it has taken.
static int64_t run_segment(depthwise_task *t, int64_t segment,
                           void (*microkernel)(const oar_depthwise_row *row)) {
  const depthwise_details *d = t->d;
  const depthwise_axis *y = &d->axes[0], *x = &d->axes[1];
  const oar_window_axis *height = &d->window.axes[0], *width = &d->window.axes[1];
  int64_t channels = d->window.groups;
  int64_t output_row = segment / d->segments_per_row;
  int64_t image = output_row / height->out_size, row = output_row % height->out_size;
  int64_t window = row / y->out_stride;
  select_taps_down(&t->row, y, row % y->out_stride, window);
  t->row.x_start = (image * height->in_size + window * y->in_stride) * width->in_size * channels;
  t->row.first = segment % d->segments_per_row * SEGMENT_WINDOWS;
  int64_t first_column = t->row.first * x->out_stride;
  int64_t first_pixel = output_row * width->out_size + first_column;
  char *pixels = t->output + (d->epilogue.source ? 0 : first_pixel * channels * d->element_size);
  for (int64_t phase = 0; phase < x->phases; phase++) {
    int64_t windows = oar_ceil_div(width->out_size - phase, x->out_stride);
    t->row.end = oar_min(t->row.first + SEGMENT_WINDOWS, windows);
    t->row.output = pixels + phase * d->pixel_stride * d->element_size;
    t->row.taps[1] = x->taps + x->phase_starts[phase];
    t->row.tap_counts[1] = x->phase_starts[phase + 1] - x->phase_starts[phase];
    microkernel(&t->row);
  }
  if (d->epilogue.source) {
    int64_t count = oar_min(SEGMENT_WINDOWS * x->out_stride, width->out_size - first_column);
    oar_run_window_epilogue(&d->epilogue, t->epilogue, first_pixel, count, pixels);
  }
  return oar_ceil_div(t->row.end - t->row.first, OAR_DEPTHWISE_STRIP);
}

// Leaves the task's sums in the packed weights. The totals follow those in scratch memory.
static void sum_weight_gradient(depthwise_task *t, const oar_cpu_job *job) {
  const depthwise_details *d = t->d;
  oar_long_sums sums = {.microkernels = job->microkernels,
                        .dtype = oar_window_dtype(job),
                        .count = (int64_t)d->weight_bytes / d->element_size,
                        .sums = t->row.weights,
                        .totals = (char *)t->row.weights + d->weight_bytes};
  memset(sums.sums, 0, d->weight_bytes);
  int64_t strips = 0;
  for (int64_t segment = t->segments.first; segment < t->segments.end; segment++) {
    if (strips >= STRIPS_BETWEEN_CARRIES) {
      oar_carry_sums(&sums);
      strips = 0;
    }
    strips += run_segment(t, segment, d->microkernels->depthwise_weight_gradient);
  }
  oar_finish_sums(&sums);
}

static void run_task(const oar_cpu_job *job, int64_t index, const oar_task_memory *memory) {
  const depthwise_details *d = job->details;
  const oar_window_kernel *kernel = &job->kernel->window;
  bool is_weight_gradient = d->window.kind == OAR_WINDOW_WEIGHT_GRADIENT;
  int64_t chunk = index / d->panels, first_channel = index % d->panels * d->panel_width;
  int64_t channel_bytes = first_channel * d->element_size, taps = oar_window_area(&d->window);
  char *y = oar_task_address(memory, kernel->y);
  char *result = oar_task_address_or_null(memory, kernel->result);
  depthwise_task t = {.d = d,
                      .segments = {.first = d->segments * chunk / d->chunks,
                                   .end = d->segments * (chunk + 1) / d->chunks},
                      .row = d->row};
  t.row.x = (char *)oar_task_address(memory, kernel->x) + channel_bytes;
  t.row.weights = memory->scratch + oar_window_epilogue_bytes(&d->epilogue);
  t.row.channels = oar_min(d->panel_width, d->window.groups - first_channel);
  if (d->epilogue.source) {
    t.output = (char *)t.row.weights + d->weight_bytes;
    t.epilogue = oar_window_epilogue_task(memory, first_channel, t.row.channels, d->pixel_stride);
  } else {
    t.output = (is_weight_gradient ? y : result) + channel_bytes;
  }
  oar_weight_layouts weights = {.packed = t.row.weights,
                                .row_offsets = d->weight_rows,
                                .channel_stride = taps,
                                .channels = t.row.channels,
                                .rows = taps};

  if (is_weight_gradient) {
    sum_weight_gradient(&t, job);
    if (!d->microkernels->are_finite(weights.packed, d->panel_width, taps, weights.channels)) {
      t.row.run_length = 1;
      sum_weight_gradient(&t, job);
    }
    weights.stored = result + (chunk * d->window.groups * d->element_size + channel_bytes) * taps;
    d->microkernels->unpack_weights(&weights);
    return;
  }
  weights.stored = y + channel_bytes * taps;
  d->microkernels->pack_weights(&weights);
  if (kernel->bias) t.row.bias = (char *)oar_task_address(memory, kernel->bias) + channel_bytes;
  for (int64_t segment = t.segments.first; segment < t.segments.end; segment++) {
    run_segment(&t, segment, d->microkernels->depthwise);
  }
}

// ---- Preparation --------------------------------------------------------------------------------

// `pixel_stride` and `tap_stride` are the elements from one to the next along the axis.
static bool list_taps(oar_arena *arena, depthwise_details *d, int index, int64_t pixel_stride,
                      int64_t tap_stride) {
  const oar_window *w = &d->window;
  const oar_window_axis *a = &w->axes[index];
  depthwise_axis *axis = &d->axes[index];
  axis->in_stride = w->transposed ? 1 : a->stride;
  axis->out_stride = w->transposed ? a->stride : 1;
  axis->phases = oar_min(axis->out_stride, a->out_size);
  axis->taps = OAR_NEW(arena, oar_depthwise_tap, (size_t)a->kernel_size);
  axis->phase_starts = OAR_NEW(arena, int64_t, (size_t)axis->phases + 1);
  if (arena->failed) return false;

  int64_t count = 0;
  for (int64_t phase = 0; phase < axis->phases; phase++) {
    for (int64_t i = 0; i < a->kernel_size; i++) {
      int64_t tap = w->transposed ? a->kernel_size - 1 - i : i;
      const oar_tap_location location = oar_locate_tap(w, index, tap);
      if (location.phase != phase) continue;
      const oar_index_range inside = oar_windows_inside(w, index, location);
      axis->taps[count++] = (oar_depthwise_tap){.x_offset = location.offset * pixel_stride,
                                                .weight_offset = tap * tap_stride,
                                                .first = inside.first,
                                                .end = inside.end};
    }
    axis->phase_starts[phase + 1] = count;
  }
  return true;
}

static int choose_run_length(const oar_window *w) {
  const oar_window_axis *x = &w->axes[1];
  if (x->stride > 1 || x->dilation > 1 || oar_window_area(w) > OAR_LONGEST_PLAIN_SUM) return 1;
  int length = 7;
  while (x->kernel_size % length) length -= 2;
  return length;
}

// A strip prefetches the pixels that the strip below it will be the first to read.
static void choose_prefetches(depthwise_details *d) {
  const oar_window_axis *height = &d->window.axes[0], *width = &d->window.axes[1];
  const depthwise_axis *y = &d->axes[0], *x = &d->axes[1];
  oar_depthwise_row *row = &d->row;
  int64_t channels = d->window.groups, x_row = width->in_size * channels;
  int64_t last_down = oar_last_tap_offset(&d->window, 0) * x_row;
  int64_t last_across = oar_last_tap_offset(&d->window, 1) * channels;
  bool is_one_row = height->in_size == 1;
  int64_t next = is_one_row ? last_across + PREFETCHED_WINDOWS * row->x_stride : last_down + x_row;
  for (int64_t i = 0; i < oar_min(y->in_stride, 2); i++) {
    for (int64_t j = 0; j < oar_min(x->in_stride, 2); j++) {
      row->x_prefetches[row->x_prefetch_count++] = next + i * x_row + j * channels;
    }
  }
  if (d->epilogue.source) return;
  row->output_prefetch =
      is_one_row ? PREFETCHED_WINDOWS * row->output_stride : width->out_size * channels;
}

static void choose_tasks(depthwise_details *d, oar_cpu_job *job) {
  const oar_window *w = &d->window;
  const oar_window_axis *y = &w->axes[0], *x = &w->axes[1];
  int64_t pixels = w->batch * (y->in_size * x->in_size + y->out_size * x->out_size);
  job->cycles =
      oar_window_flops(w) / FLOPS_PER_CYCLE + (double)(pixels * w->groups) / ELEMENTS_PER_CYCLE;
  int64_t windows_across = oar_ceil_div(x->out_size, d->axes[1].out_stride);
  d->segments_per_row = oar_ceil_div(windows_across, SEGMENT_WINDOWS);
  d->segments = w->batch * y->out_size * d->segments_per_row;
  d->chunks = oar_min(oar_ceil_div(oar_window_task_count(job->cycles), d->panels), d->segments);
  if (w->kind == OAR_WINDOW_WEIGHT_GRADIENT) d->chunks = w->partial_sums;
  job->task_count = d->panels * d->chunks;
}

oar_error *oar_cpu_prepare_depthwise(oar_arena *arena, oar_cpu_job *job) {
  depthwise_details *d = OAR_NEW(arena, depthwise_details, 1);
  if (!d) return oar_out_of_memory();
  *d = (depthwise_details){.window = oar_with_long_rows(job->kernel->window.geometry),
                           .microkernels = oar_window_microkernels_of(job),
                           .element_size = (int64_t)oar_dtype_size(oar_window_dtype(job))};
  const oar_window *w = &d->window;
  int64_t channels = w->groups, taps = oar_window_area(w);
  d->panel_width =
      oar_round_up(oar_equal_part_size(channels, MAX_PANEL_WIDTH), OAR_CHANNEL_PADDING);
  d->panels = oar_ceil_div(channels, d->panel_width);
  d->weight_bytes = (size_t)(taps * d->panel_width * d->element_size);
  d->weight_rows = oar_evenly_spaced(arena, taps, d->panel_width);
  if (!list_taps(arena, d, 0, w->axes[1].in_size * channels,
                 w->axes[1].kernel_size * d->panel_width) ||
      !list_taps(arena, d, 1, channels, d->panel_width)) {
    return oar_out_of_memory();
  }
  if (!oar_prepare_window_epilogue(arena, job, oar_min(d->panel_width, channels), &d->epilogue)) {
    return oar_out_of_memory();
  }
  d->pixel_stride = d->epilogue.source ? oar_min(d->panel_width, channels) : channels;
  d->row = (oar_depthwise_row){.x_stride = d->axes[1].in_stride * channels,
                               .output_stride = d->axes[1].out_stride * d->pixel_stride,
                               .run_length = choose_run_length(w)};
  choose_prefetches(d);
  choose_tasks(d, job);
  job->run = run_task;
  job->details = d;
  job->scratch_bytes = (w->kind == OAR_WINDOW_WEIGHT_GRADIENT ? 2 : 1) * d->weight_bytes;
  if (d->epilogue.source) {
    int64_t pixels = oar_min(SEGMENT_WINDOWS * d->axes[1].out_stride, w->axes[1].out_size);
    job->scratch_bytes += oar_window_epilogue_bytes(&d->epilogue) +
                          (size_t)(pixels * d->pixel_stride * d->element_size);
  }
  return NULL;
}
