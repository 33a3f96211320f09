// A kernel, cut into tasks. How it is cut depends on its shape alone, so no result depends on the
// number of threads.
#ifndef OARLOCK_EXECUTOR_CPU_JOB_H_
#define OARLOCK_EXECUTOR_CPU_JOB_H_

#include "executor/cpu/body.h"

typedef struct {
  const oar_kernel *kernel;
  int64_t task_count;
  double cycles;  // A rough estimate.
  size_t scratch_bytes;
  bool uses_blas;

  oar_extent block;  // Of one task.
  oar_body body;
  void **pointers;  // To a lone op's inputs, then its outputs.
} oar_job;

oar_error *oar_job_prepare(oar_arena *arena, const oar_kernel *kernel, const oar_loops *loops,
                           oar_job *job);

// `addresses` are the buffers', by id. `scratch` is aligned to a cache line.
void oar_job_run(const oar_job *job, int64_t task, char *const *addresses, char *scratch,
                 oar_fault *fault);

#endif  // OARLOCK_EXECUTOR_CPU_JOB_H_
