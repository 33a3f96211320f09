// A job is a kernel that has been cut into tasks for the thread pool.
//
// How a kernel is cut depends on its shape alone, and so does the order of each sum. Results
// therefore do not depend on the number of threads, or on which thread runs which task.
//
// Each kind of kernel has a function oar_cpu_prepare_KIND(). It is given a job with the first group
// of fields set and a `task_count` of 1, and fills in the rest.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_JOB_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_JOB_H_

#include "executor/cpu/jit/jit.h"
#include "executor/cpu/microkernels/microkernels.h"
#include "passes/schedule/kernel.h"

// The memory that a task works in.
typedef struct {
  char *const *addresses;  // The address of each buffer, by its id.
  // The job's `scratch_bytes`, which the task has to itself. They are aligned to a cache line, and
  // are not initialised.
  char *scratch;
  // The device's arena, in which the job has `shared_bytes` from its `shared_offset` on.
  char *shared;
  oar_fault *fault;  // Where the task reports a fault, through oar_keep_earliest_fault().
} oar_task_memory;

typedef struct oar_cpu_job {
  const oar_kernel *kernel;
  const oar_microkernels *microkernels;
  oar_jit *jit;  // Compiles the kernel's body.
  bool may_use_amx;
  const oar_kernel *loop;  // The innermost loop that the kernel is in, or NULL.
  size_t prologue_room;    // The most shared memory that `prologue` may take.
  // In a loop that is cut into slices (executor/cpu/loop_slicing.h), the block of the kernel's
  // domain that each task must take, in order. Zeros leave the choice to the job.
  oar_extent block;

  // Runs one task, without allocating. A job's tasks may run in any order, and at the same time.
  void (*run)(const struct oar_cpu_job *job, int64_t task, const oar_task_memory *memory);
  void *details;  // Whatever was worked out in advance for `run`. Each kind has its own type.
  int64_t task_count;

  double cycles;  // A rough estimate of the time of all the tasks, which guides their scheduling.
  size_t scratch_bytes;
  // Memory that all the job's tasks see. It is not initialised, and lasts until the wave ends.
  size_t shared_bytes, shared_offset;
  // For a job in a loop's body: a job that runs once before the loop, or NULL. The shared memory of
  // such a prologue lasts until the loop ends.
  struct oar_cpu_job *prologue;
  bool uses_blas;  // Whether the job's GEMMs go to OpenBLAS, instead of the GEMM microkernel.
  // For a matmul in a loop's body: the rows that it prefetches for the next iteration.
  oar_buffer_list upcoming_rows;
} oar_cpu_job;

static inline void *oar_task_address(const oar_task_memory *memory, const oar_buffer *buffer) {
  return memory->addresses[buffer->id];
}

// Divides `count` items as evenly as possible among a job's tasks, and returns the first item of
// `task`. Its items end where those of `task + 1` start, even if it is the last task.
static inline int64_t oar_task_first_item(const oar_cpu_job *job, int64_t count, int64_t task) {
  return count / job->task_count * task + oar_min(count % job->task_count, task);
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_JOB_H_
