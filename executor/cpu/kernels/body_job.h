// What the jobs of fused kernels and matmuls share: both cut a body's [rows, columns] domain into a
// grid of blocks, and give each block to one task.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_BODY_JOB_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_BODY_JOB_H_

#include "base/arena.h"
#include "executor/cpu/kernels/interpreter.h"
#include "executor/cpu/kernels/job.h"

// The `details` of such a job.
typedef struct {
  oar_extent block;  // The size of a block. Those at the bottom and on the right may be smaller.
  oar_prepared_body body;
} oar_body_job;

// The rough cycles that a body takes for its whole domain.
double oar_body_cycles(const oar_fused_body *body);

// Prepares the body for blocks of this size, which must hold whole rows or slabs if it reduces
// those. This sets the job's `details` and `task_count`, and sets `scratch_bytes` to the body's.
oar_error *oar_prepare_body_job(oar_arena *arena, oar_extent block, oar_cpu_job *job);

// The block of a task. Tasks go through the grid in row-major order.
static inline oar_domain_block oar_domain_block_of_task(const oar_body_job *details, int64_t task) {
  const oar_fused_body *body = details->body.source;
  const oar_extent size = details->block;
  // A small kernel has only this task, and the divisions would be much of its time.
  if (task == 0) return (oar_domain_block){.extent = size};
  int64_t blocks_across = oar_ceil_div(body->columns, size.columns);
  int64_t row = task / blocks_across * size.rows;
  int64_t column = task % blocks_across * size.columns;
  return (oar_domain_block){.row = row,
                            .column = column,
                            .extent = {.rows = oar_min(size.rows, body->rows - row),
                                       .columns = oar_min(size.columns, body->columns - column)}};
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_BODY_JOB_H_
