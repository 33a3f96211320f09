// What the jobs of fused kernels and matmuls share: both cut a body's [rows, columns] domain into a
// grid of blocks, and give each block to one task.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_BODY_JOB_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_BODY_JOB_H_

#include "base/arena.h"
#include "executor/cpu/kernels/interpreter.h"
#include "executor/cpu/kernels/job.h"

// What a kind of kernel wants of its blocks.
typedef struct {
  double extra_cycles;   // The cycles for each element that come on top of the body's own.
  int64_t max_elements;  // About the most elements in a block.
  // A block is narrowed until it has room for this many rows, unless the body reduces rows.
  int64_t preferred_rows;
  int64_t row_multiple;  // The height of a block is rounded up to a multiple of this.
} oar_domain_block_preferences;

// The `details` of such a job.
typedef struct {
  oar_extent block;  // The size of a block. Those at the bottom and on the right may be smaller.
  oar_prepared_body body;
} oar_body_job;

// Chooses the blocks and prepares the body. This sets the job's `details`, `task_count` and
// `cycles`, and sets `scratch_bytes` to the body's. The caller sets `run`.
oar_error *oar_prepare_body_job(oar_arena *arena, const oar_domain_block_preferences *preferences,
                                oar_cpu_job *job);

// The rough cycles that a body takes for its whole domain.
double oar_body_cycles(const oar_fused_body *body);

// Is oar_prepare_body_job() for a caller that has chosen the block, and sets `cycles` itself. The
// block must span any axis that the body reduces, and be at most a tile wide if that is its
// columns.
oar_error *oar_prepare_body_job_in_blocks(oar_arena *arena, oar_extent block, oar_cpu_job *job);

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
