// What the files of a convolution's task share: convolution.c moves its bands in and out of the
// scratch memory, and convolution_methods.c multiplies them there.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_TASK_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_TASK_H_

#include "executor/cpu/kernels/convolution_config.h"
#include "executor/cpu/kernels/long_sums.h"

// A task, and the band that it has come to.
typedef struct {
  const oar_cpu_job *job;
  const oar_convolution_config *c;
  char *scratch;
  char *x, *y, *bias, *result;
  int32_t *positions;
  int64_t first_input, inputs;       // The channels of x that it reads.
  int64_t first_output, outputs;     // Those of the other image.
  int64_t image, images, row, rows;  // The rows are of places.
  oar_prefetch_stack *ahead;
} task;

// Of bands, of a band's places, or of taps in the plan's order.
typedef struct {
  int64_t first, end;
} range;

static inline char *element(const task *t, const char *base, int64_t index) {
  return (char *)base + index * t->c->element_size;
}

static inline char *home(const task *t, size_t offset, int64_t index) {
  return element(t, t->scratch + offset, index);
}

static inline char *tile_row(const task *t, int64_t phase, int64_t image, int64_t row) {
  const oar_convolution_config *c = t->c;
  int64_t rows = (phase * c->band_images + image) * c->axes[0].band_places + row;
  return home(t, c->homes.tile, rows * c->axes[1].band_places * c->width);
}

static inline int64_t phase_count(const oar_convolution_config *c) {
  return c->axes[0].phases * c->axes[1].phases;
}

static inline oar_long_sums long_sums(const task *t, void *sums, int64_t count, size_t totals) {
  return (oar_long_sums){.loops = t->job->loops,
                         .dtype = oar_buffer_dtype(t->job->kernel->window.result),
                         .count = count,
                         .sums = sums,
                         .totals = home(t, totals, 0)};
}

// Whether the task's channels are finite in so many rows of a panel or a tile.
static inline bool are_finite(const task *t, size_t offset, int64_t rows) {
  return t->c->loops->are_finite(home(t, offset, 0), t->c->width, rows, t->outputs);
}

// A dot fills the tile from the copy of x and the weights. An outer product adds the band's terms
// to the weights or, by Winograd's method, to their transform.
typedef void oar_convolution_algorithm(const task *t);
oar_convolution_algorithm oar_convolve_direct, oar_convolve_tap_by_tap, oar_convolve_winograd;
oar_convolution_algorithm oar_add_weight_gradient_direct, oar_add_weight_gradient_tap_by_tap,
    oar_add_weight_gradient_winograd;

// `kind` is OAR_WINOGRAD_FROM_WEIGHTS or OAR_WINOGRAD_TO_WEIGHT_GRADIENT.
void oar_transform_weights(const task *t, oar_winograd_transform kind);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_TASK_H_
