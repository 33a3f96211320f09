// Window sums and maxima. A task takes whole images, and goes along the rows of the narrow one.
#include "executor/cpu/kernels/window_job.h"

// An axis, whichever way the kernel goes.
typedef struct {
  oar_window_axis window;
  int64_t wide, narrow;
} pooled_axis;

typedef struct {
  pooled_axis axes[2];
  int64_t images, channels, element_size;
  void (*loop)(const oar_pooling_run *line);
  bool transposed;
  bool keeps_residues;         // A long spread does, for one wide image, in the scratch memory.
  bool overlaps, leaves_gaps;  // Of the windows, in the wide image.
} pooling;

// Windows side by side that have the same taps within the image.
typedef struct {
  int64_t count, first_tap, taps;
  int64_t start;  // Where the first window's first such tap is.
} run;

static run run_from(const pooled_axis *axis, int64_t place) {
  const oar_window_axis *w = &axis->window;
  int64_t start = place * w->stride - w->padding;
  int64_t spare = axis->wide - 1 - start - (w->kernel_size - 1) * w->dilation;
  if (start >= 0 && spare >= 0) {
    return (run){oar_min(spare / w->stride + 1, axis->narrow - place), 0, w->kernel_size, start};
  }
  int64_t first = start < 0 ? oar_ceil_div(-start, w->dilation) : 0;
  int64_t end = oar_min(w->kernel_size, oar_ceil_div(oar_max(axis->wide - start, 0), w->dilation));
  return first < end ? (run){1, first, end - first, start + first * w->dilation} : (run){1};
}

static void pool_image(const pooling *p, char *wide, char *narrow, int32_t *positions,
                       char *residues) {
  const pooled_axis *y = &p->axes[0], *x = &p->axes[1];
  oar_pooling_run line = {
      .channels = p->channels,
      .wide_step = x->window.stride * p->channels,
      .narrow_step = p->channels,
      .tap_steps = {y->window.dilation * x->wide * p->channels, x->window.dilation * p->channels},
      .positions_across = (int32_t)x->window.kernel_size,
      .overwrites = !p->overlaps};
  for (int64_t row = 0; row < y->narrow; row++) {
    const run down = run_from(y, row);
    for (int64_t column = 0; column < x->narrow; column += line.count) {
      const run across = run_from(x, column);
      int64_t at = (row * x->narrow + column) * p->channels;
      int64_t corner = (down.start * x->wide + across.start) * p->channels * p->element_size;
      line.wide = wide + corner;
      line.residues = p->keeps_residues ? residues + corner : NULL;
      line.narrow = narrow + at * p->element_size;
      line.positions = positions ? positions + at : NULL;
      line.count = across.count;
      line.taps[0] = down.taps, line.taps[1] = across.taps;
      line.first_position = (int32_t)(down.first_tap * x->window.kernel_size + across.first_tap);
      p->loop(&line);
    }
  }
}

static int64_t wide_image_bytes(const pooling *p) {
  return p->axes[0].wide * p->axes[1].wide * p->channels * p->element_size;
}

static void run_task(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  const pooling *p = job->details;
  char *x = oar_task_address_or_null(memory, job->kernel->window.x);
  char *result = oar_task_address(memory, job->kernel->window.result);
  int32_t *positions = oar_window_positions(job, memory);
  int64_t wide_bytes = wide_image_bytes(p);
  int64_t narrow_count = p->axes[0].narrow * p->axes[1].narrow * p->channels;
  int64_t end = p->images * (task + 1) / job->task_count;
  for (int64_t image = p->images * task / job->task_count; image < end; image++) {
    char *wide = (p->transposed ? result : x) + image * wide_bytes;
    char *narrow = (p->transposed ? x : result) + image * narrow_count * p->element_size;
    if (p->transposed && (p->overlaps || p->leaves_gaps)) memset(wide, 0, (size_t)wide_bytes);
    if (p->keeps_residues) memset(memory->scratch, 0, (size_t)wide_bytes);
    pool_image(p, wide, narrow, positions ? positions + image * narrow_count : NULL,
               memory->scratch);
  }
}

oar_error *oar_cpu_prepare_pooling(oar_arena *arena, oar_cpu_job *job) {
  pooling *p = OAR_NEW(arena, pooling, 1);
  if (!p) return oar_out_of_memory();
  const oar_window_kernel *kernel = &job->kernel->window;
  const oar_window w = kernel->geometry;
  const oar_window_microkernels *loops = oar_window_microkernels_of(job);
  *p = (pooling){.images = w.batch,
                 .channels = w.groups,
                 .element_size = (int64_t)oar_dtype_size(oar_buffer_dtype(kernel->result)),
                 .transposed = w.transposed};
  int64_t terms = 1;  // The most that one pixel of the result adds up.
  for (int i = 0; i < 2; i++) {
    const oar_window_axis *axis = &w.axes[i];
    p->axes[i] = w.transposed ? (pooled_axis){*axis, axis->out_size, axis->in_size}
                              : (pooled_axis){*axis, axis->in_size, axis->out_size};
    p->overlaps |= (axis->kernel_size - 1) * axis->dilation >= axis->stride;
    p->leaves_gaps |= axis->kernel_size < axis->stride ||
                      p->axes[i].narrow * axis->stride - axis->padding < p->axes[i].wide;
    int64_t covering = oar_ceil_div((axis->kernel_size - 1) * axis->dilation + 1, axis->stride);
    terms *=
        oar_min(axis->kernel_size, w.transposed ? oar_min(covering, axis->in_size) : axis->in_size);
  }
  bool is_long = terms > OAR_LONGEST_PLAIN_SUM;
  if (w.kind == OAR_WINDOW_MAX_POOL) {
    p->loop = loops->maximum;
  } else if (w.transposed) {
    p->loop = is_long ? loops->long_spread : loops->spread;
    p->keeps_residues = is_long;
  } else {
    p->loop = is_long ? loops->long_sum : loops->sum;
  }
  job->scratch_bytes = p->keeps_residues ? (size_t)wide_image_bytes(p) : 0;
  job->details = p;
  job->run = run_task;
  job->cycles = oar_window_flops(&w) / 4;
  job->task_count = oar_min(oar_window_task_count(job->cycles), w.batch);
  return NULL;
}
