// A kernel, cut into tasks. How it is cut depends on its shape alone, so no result depends on the
// number of threads.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_JOB_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_JOB_H_

#include "executor/cpu/kernels/interpreter.h"

typedef struct {
  char *const *addresses;  // Of the buffers, by id.
  char *scratch;           // Aligned to a cache line.
  oar_fault *fault;        // Only replaced by one that comes before it.
} oar_task_memory;

static inline void *oar_task_address(const oar_task_memory *memory, const oar_buffer *buffer) {
  return memory->addresses[buffer->id];
}

typedef struct oar_cpu_job {
  const oar_kernel *kernel;
  const oar_microkernels *loops;
  void (*run)(const struct oar_cpu_job *job, int64_t task, const oar_task_memory *memory);
  int64_t task_count;
  double cycles;  // A rough estimate.
  size_t scratch_bytes;
  bool uses_blas;

  oar_extent block;  // Of one task.
  oar_prepared_body body;
  void *details;  // Whatever a lone op's `run` needs.
} oar_cpu_job;

// Where a task's share of so many things starts.
static inline int64_t oar_task_first_item(const oar_cpu_job *job, int64_t count, int64_t task) {
  return count / job->task_count * task + oar_min(count % job->task_count, task);
}

oar_error *oar_cpu_prepare_job(oar_arena *arena, const oar_kernel *kernel,
                               const oar_microkernels *loops, oar_cpu_job *job);

// These finish the job of a lone op, which starts with one task.
void oar_cpu_prepare_attention(oar_cpu_job *job);
void oar_cpu_prepare_attention_gradient(oar_cpu_job *job);
oar_error *oar_cpu_prepare_convolution(oar_arena *arena, oar_cpu_job *job);
oar_error *oar_cpu_prepare_pooling(oar_arena *arena, oar_cpu_job *job);
void oar_cpu_prepare_cumulative(oar_cpu_job *job);
oar_error *oar_cpu_prepare_gather(oar_arena *arena, oar_cpu_job *job);
oar_error *oar_cpu_prepare_scatter_add(oar_arena *arena, oar_cpu_job *job);
oar_error *oar_cpu_prepare_reference(oar_arena *arena, oar_cpu_job *job);

// The workspace that oar_blocked_gemm() needs for a product whose result has so many bytes.
size_t oar_blocked_gemm_workspace_bytes(int64_t depth, size_t result_bytes);

// With the job's own loops, or with BLAS if it uses that.
void oar_blocked_gemm(const oar_cpu_job *job, oar_dtype dtype, const oar_gemm *product,
                      oar_prefetch_stack *ahead, void *workspace);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_JOB_H_
