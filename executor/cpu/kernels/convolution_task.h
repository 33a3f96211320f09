// The state of a running convolution task, and the addressing of its scratch memory.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_TASK_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_TASK_H_

#include "executor/cpu/kernels/convolution_config.h"
#include "executor/cpu/kernels/job.h"
#include "executor/cpu/kernels/long_sums.h"
#include "executor/cpu/kernels/window_job.h"

typedef struct {
  const oar_cpu_job *job;
  const oar_convolution_config *config;
  const oar_task_memory *memory;
  char *scratch;
  oar_prefetch_runs *prefetches;

  // The buffers of the oar_window_kernel. One that the kernel does not have is NULL.
  char *x, *y, *bias, *result;
  int32_t *positions;

  // The task's panel: its groups, and its channels of the output.
  int64_t first_group, groups;
  int64_t first_output, outputs;

  // The current slice: its number, its channels of x, its offsets and its packed weights.
  int64_t slice;
  int64_t first_input, inputs;
  const oar_slice_offsets *offsets;
  char *weights;

  // The current block: its images, and its rows of windows within each of them.
  int64_t first_image, images;
  int64_t first_row, rows;
} oar_convolution_task;

// The address of element number `index` of an array of the convolution's element type.
static inline char *element_at(const oar_convolution_task *t, const char *array, int64_t index) {
  return (char *)array + index * t->config->element_size;
}

// The address of element number `index` in one of the config's slots.
static inline char *slot_at(const oar_convolution_task *t, size_t slot, int64_t index) {
  return element_at(t, t->scratch + slot, index);
}

static inline void clear(const oar_convolution_task *t, char *start, int64_t count) {
  memset(start, 0, (size_t)(count * t->config->element_size));
}

// The address of a row of the output block. `image` and `row` count from the start of the block.
static inline char *output_row(const oar_convolution_task *t, int64_t phase, int64_t image,
                               int64_t row) {
  const oar_convolution_config *config = t->config;
  int64_t rows_before =
      (phase * config->block_images + image) * config->axes[0].block_windows + row;
  return slot_at(t, config->slots.output,
                 rows_before * config->axes[1].block_windows * config->panel_width);
}

// Starts `count` compensated sums, which keep their totals in the slot `totals`.
static inline oar_long_sums start_long_sums(const oar_convolution_task *t, void *sums,
                                            int64_t count, size_t totals) {
  return (oar_long_sums){.microkernels = t->job->microkernels,
                         .dtype = oar_window_dtype(t->job),
                         .count = count,
                         .sums = sums,
                         .totals = slot_at(t, totals, 0)};
}

// Whether the task's channels are finite in some rows of the packed weights or the output block.
static inline bool rows_are_finite(const oar_convolution_task *t, const char *start, int64_t rows) {
  return t->config->microkernels->are_finite(start, t->config->panel_width, rows, t->outputs);
}

// The windows in one phase of the current block, which may not be a full one.
static inline int64_t windows_in_block(const oar_convolution_task *t) {
  return t->images * t->rows * t->config->axes[1].block_windows;
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_CONVOLUTION_TASK_H_
