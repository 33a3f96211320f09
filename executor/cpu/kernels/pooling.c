// The tasks of pooling and unpooling.
//
// Whichever way the kernel goes, `image` is the base image over which the windows slide, and
// `pooled` is the window grid, with a pixel for each window. A tap is one element of a window.
#include "executor/cpu/kernels/pooling.h"

#include <string.h>

#include "executor/cpu/kernels/window_job.h"
#include "ops/primitive/summation.h"
#include "ops/primitive/window.h"

enum { FLOPS_PER_CYCLE = 4 };  // For the estimate of the job's time.

typedef struct {
  oar_window_axis window;
  int64_t image_size, pooled_size;
} pooling_axis;

// The `details` of a pooling job.
typedef struct {
  pooling_axis axes[2];
  int64_t batch, channels, element_size;
  void (*microkernel)(const oar_pooling_run *run);
  bool unpools;
  bool windows_overlap, windows_leave_gaps;
  // Tasks take whole bands, each of this many rows of windows. If unpooling starts from zeros, a
  // band is a whole image.
  int64_t band_rows, bands;
  // Unpooling with compensated sums keeps one image of rounding errors in scratch memory.
  bool keeps_rounding_errors;
} pooling_details;

// Consecutive windows along one axis that have the same taps inside the image.
typedef struct {
  int64_t count;
  int64_t first_tap, taps;  // The taps that are inside.
  int64_t start;            // Where the first of those is in the image, for the first window.
} clipped_windows;

// The longest run that starts at window number `index`. The windows that lie wholly inside the
// image make one run, and each that overlaps the padding is a run by itself.
static clipped_windows clip_from(const pooling_axis *axis, int64_t index) {
  const oar_window_axis *w = &axis->window;
  int64_t start = index * w->stride - w->padding;
  int64_t room_after = axis->image_size - 1 - start - (w->kernel_size - 1) * w->dilation;
  if (start >= 0 && room_after >= 0) {
    int64_t count = oar_min(room_after / w->stride + 1, axis->pooled_size - index);
    return (clipped_windows){.count = count, .taps = w->kernel_size, .start = start};
  }
  int64_t first = start < 0 ? oar_ceil_div(-start, w->dilation) : 0;
  int64_t taps_to_edge = oar_ceil_div(oar_max(axis->image_size - start, 0), w->dilation);
  int64_t end = oar_min(w->kernel_size, taps_to_edge);
  if (first >= end) return (clipped_windows){.count = 1};  // The window is all padding.
  return (clipped_windows){
      .count = 1, .first_tap = first, .taps = end - first, .start = start + first * w->dilation};
}

// Unpooling needs no zeros to start from if it writes each pixel exactly once.
static bool clears_image(const pooling_details *p) {
  return p->unpools && (p->windows_overlap || p->windows_leave_gaps);
}

// Pools one image's band from `first_row` on. Each row of the image is cleared just before the
// first window reaches it, so that it is still in the cache then.
static void pool_band(const pooling_details *p, int64_t first_row, char *image, char *pooled,
                      int32_t *positions, char *rounding_errors) {
  const pooling_axis *y = &p->axes[0], *x = &p->axes[1];
  oar_pooling_run run = {.channels = p->channels,
                         .image_stride = x->window.stride * p->channels,
                         .pooled_stride = p->channels,
                         .tap_strides = {y->window.dilation * x->image_size * p->channels,
                                         x->window.dilation * p->channels},
                         .window_width = (int32_t)x->window.kernel_size,
                         .overwrites = !p->windows_overlap};
  int64_t row_bytes = x->image_size * p->channels * p->element_size, cleared = 0;
  for (int64_t row = first_row; row < first_row + p->band_rows; row++) {
    const clipped_windows down = clip_from(y, row);
    int64_t reached = down.start + (down.taps - 1) * y->window.dilation + 1;
    if (row + 1 == y->pooled_size) reached = y->image_size;
    if (clears_image(p) && reached > cleared) {
      memset(image + cleared * row_bytes, 0, (size_t)((reached - cleared) * row_bytes));
      cleared = reached;
    }
    for (int64_t column = 0; column < x->pooled_size; column += run.count) {
      const clipped_windows across = clip_from(x, column);
      int64_t at = (row * x->pooled_size + column) * p->channels;
      int64_t corner = (down.start * x->image_size + across.start) * p->channels * p->element_size;
      run.image = image + corner;
      run.rounding_errors = p->keeps_rounding_errors ? rounding_errors + corner : NULL;
      run.pooled = pooled + at * p->element_size;
      run.positions = positions ? positions + at : NULL;
      run.count = across.count;
      run.taps[0] = down.taps;
      run.taps[1] = across.taps;
      run.first_position = (int32_t)(down.first_tap * x->window.kernel_size + across.first_tap);
      p->microkernel(&run);
    }
  }
}

static int64_t bytes_per_image(const pooling_details *p) {
  return p->axes[0].image_size * p->axes[1].image_size * p->channels * p->element_size;
}

static void run_task(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const pooling_details *p = job->details;
  char *x = oar_task_address_or_null(memory, job->kernel->window.x);
  char *result = oar_task_address(memory, job->kernel->window.result);
  char *images = p->unpools ? result : x;
  char *pooled_images = p->unpools ? x : result;
  int32_t *positions = oar_window_positions(job, memory);
  int64_t image_bytes = bytes_per_image(p);
  int64_t pooled_elements = p->axes[0].pooled_size * p->axes[1].pooled_size * p->channels;

  int64_t end = oar_task_first_item(job, p->bands, task + 1);
  for (int64_t band = oar_task_first_item(job, p->bands, task); band < end; band++) {
    int64_t i = band * p->band_rows / p->axes[0].pooled_size;
    if (p->keeps_rounding_errors) memset(memory->scratch, 0, (size_t)image_bytes);
    pool_band(p, band * p->band_rows % p->axes[0].pooled_size, images + i * image_bytes,
              pooled_images + i * pooled_elements * p->element_size,
              positions ? positions + i * pooled_elements : NULL, memory->scratch);
  }
}

// ---- Preparation --------------------------------------------------------------------------------

static void describe_axis(pooling_details *p, int index, const oar_window_axis *w) {
  pooling_axis *axis = &p->axes[index];
  *axis = (pooling_axis){.window = *w,
                         .image_size = p->unpools ? w->out_size : w->in_size,
                         .pooled_size = p->unpools ? w->in_size : w->out_size};
  if ((w->kernel_size - 1) * w->dilation >= w->stride) p->windows_overlap = true;
  bool stops_short = axis->pooled_size * w->stride - w->padding < axis->image_size;
  if (w->kernel_size < w->stride || stops_short) p->windows_leave_gaps = true;
}

// The most terms that one element of the result can add up.
static int64_t max_terms(const oar_window *w) {
  int64_t terms = 1;
  for (const oar_window_axis *axis = w->axes; axis < w->axes + 2; axis++) {
    int64_t on_axis = oar_min(axis->kernel_size, axis->in_size);
    if (w->transposed) {  // A pixel gets one term from each window that covers it.
      int64_t span = (axis->kernel_size - 1) * axis->dilation + 1;
      on_axis = oar_min(on_axis, oar_ceil_div(span, axis->stride));
    }
    terms *= on_axis;
  }
  return terms;
}

static void choose_microkernel(pooling_details *p, const oar_window *w,
                               const oar_window_microkernels *microkernels) {
  bool is_long = max_terms(w) > OAR_LONGEST_PLAIN_SUM;
  if (w->kind == OAR_WINDOW_MAX_POOL) {
    p->microkernel = microkernels->maximum;
  } else if (w->transposed) {
    p->microkernel = is_long ? microkernels->long_unpool : microkernels->unpool;
    p->keeps_rounding_errors = is_long;
  } else {
    p->microkernel = is_long ? microkernels->long_sum : microkernels->sum;
  }
}

oar_error *oar_cpu_prepare_pooling(oar_arena *arena, oar_cpu_job *job) {
  pooling_details *p = OAR_NEW(arena, pooling_details, 1);
  if (!p) return oar_out_of_memory();
  const oar_window_kernel *kernel = &job->kernel->window;
  const oar_window geometry = oar_with_long_rows(kernel->geometry), *w = &geometry;
  *p = (pooling_details){.batch = w->batch,
                         .channels = w->groups,
                         .element_size = (int64_t)oar_dtype_size(oar_buffer_dtype(kernel->result)),
                         .unpools = w->transposed};
  for (int i = 0; i < 2; i++) describe_axis(p, i, &w->axes[i]);
  choose_microkernel(p, w, oar_window_microkernels_of(job));
  p->band_rows = clears_image(p) ? p->axes[0].pooled_size : 1;
  p->bands = w->batch * p->axes[0].pooled_size / p->band_rows;

  job->run = run_task;
  job->details = p;
  job->cycles = oar_window_flops(w) / FLOPS_PER_CYCLE;
  job->task_count = oar_min(oar_window_task_count(job->cycles), p->bands);
  job->scratch_bytes = p->keeps_rounding_errors ? (size_t)bytes_per_image(p) : 0;
  return NULL;
}
