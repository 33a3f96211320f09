// What the jobs of the window kernels (ops/primitive/window.h) share.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_JOB_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_JOB_H_

#include "executor/cpu/kernels/job.h"
#include "executor/cpu/microkernels/window.h"
#include "ops/primitive/window.h"

static inline const oar_window_microkernels *oar_window_microkernels_of(const oar_cpu_job *job) {
  return job->loops->windows[oar_buffer_dtype(job->kernel->window.result) == OAR_FLOAT64];
}

// NULL for a buffer that the kernel does not have.
static inline void *oar_task_address_or_null(const oar_task_memory *memory,
                                             const oar_buffer *buffer) {
  return buffer ? oar_task_address(memory, buffer) : NULL;
}

// The positions that the kernel writes, or else any that it reads.
static inline int32_t *oar_window_positions(const oar_cpu_job *job, const oar_task_memory *memory) {
  const oar_window_kernel *kernel = &job->kernel->window;
  if (kernel->result_positions) return oar_task_address(memory, kernel->result_positions);
  return oar_task_address_or_null(memory, kernel->positions);
}

// How many tasks so many cycles are worth, if each costs something to set up.
static inline int64_t oar_window_task_count(double cycles) {
  enum { SHORTEST = 16000, LONG = 400000, ENOUGH = 8, MOST = 64 };
  int64_t whole = cycles < (double)MOST * LONG ? (int64_t)cycles : (int64_t)MOST * LONG;
  if (whole < (int64_t)ENOUGH * SHORTEST) return oar_max(whole / SHORTEST, 1);
  return oar_max(whole / LONG / ENOUGH, 1) * ENOUGH;
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_WINDOW_JOB_H_
