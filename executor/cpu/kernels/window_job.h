// What the jobs of convolution and pooling (ops/primitive/window.h) share.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_JOB_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_JOB_H_

#include "executor/cpu/kernels/job.h"
#include "executor/cpu/microkernels/window.h"

static inline oar_dtype oar_window_dtype(const oar_cpu_job *job) {
  return oar_buffer_dtype(job->kernel->window.x);
}

// The microkernels for the element type of the job's kernel.
static inline const oar_window_microkernels *oar_window_microkernels_of(const oar_cpu_job *job) {
  bool is_float64 = oar_window_dtype(job) == OAR_FLOAT64;
  return is_float64 ? job->microkernels->window_float64 : job->microkernels->window_float32;
}

// The address of a buffer, or NULL if the kernel does not have that buffer.
static inline void *oar_task_address_or_null(const oar_task_memory *memory,
                                             const oar_buffer *buffer) {
  return buffer ? oar_task_address(memory, buffer) : NULL;
}

// The positions of maxima that the kernel writes, or else those that it reads, or else NULL.
static inline int32_t *oar_window_positions(const oar_cpu_job *job, const oar_task_memory *memory) {
  const oar_window_kernel *kernel = &job->kernel->window;
  if (kernel->result_positions) return oar_task_address(memory, kernel->result_positions);
  return oar_task_address_or_null(memory, kernel->positions);
}

// For microkernels that work along rows: an image that is one column is taken as one row.
static inline oar_window oar_with_long_rows(oar_window w) {
  const oar_window_axis x = w.axes[1];
  if (x.in_size > 1 || x.out_size > 1 || x.kernel_size > 1) return w;
  w.axes[1] = w.axes[0];
  w.axes[0] = x;
  return w;
}

// The size of the parts, if `whole` is cut into as few as `limit` allows and all are about equal.
static inline int64_t oar_equal_part_size(int64_t whole, int64_t limit) {
  return oar_ceil_div(whole, oar_ceil_div(whole, limit));
}

// Returns the offsets 0, stride, 2 * stride and so on, or NULL if memory ran out.
static inline int64_t *oar_evenly_spaced(oar_arena *arena, int64_t count, int64_t stride) {
  int64_t *offsets = OAR_NEW(arena, int64_t, (size_t)count);
  for (int64_t i = 0; offsets && i < count; i++) offsets[i] = i * stride;
  return offsets;
}

// How many tasks to cut so many cycles into. More tasks balance the threads better, but each has to
// be set up, which for a convolution means packing its weights.
static inline int64_t oar_window_task_count(double cycles) {
  enum {
    MIN_TASK_CYCLES = 16000,
    // A kernel gets this many tasks as soon as they are long enough, and then multiples of it,
    // which divide evenly among 2, 4 or 8 threads.
    TARGET_TASKS = 8,
    LONG_TASK_CYCLES = 400000,  // A kernel gets more only while each task is still this long.
    MAX_TASKS = 64,
  };
  if (cycles >= (double)MAX_TASKS * LONG_TASK_CYCLES) return MAX_TASKS;
  int64_t whole = (int64_t)cycles;
  if (whole < (int64_t)TARGET_TASKS * MIN_TASK_CYCLES) return oar_max(whole / MIN_TASK_CYCLES, 1);
  return oar_max(whole / LONG_TASK_CYCLES / TARGET_TASKS, 1) * TARGET_TASKS;
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_JOB_H_
