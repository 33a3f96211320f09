// A fused kernel's domain is cut into blocks, and a task runs the interpreter on one.
//
// A block holds whole rows or slabs if the body reduces those, so that no sum crosses tasks. Within
// that, blocks are as wide as they can be, because rows are contiguous in memory. They are
// also small enough for the cache, and numerous enough for several threads if the work is worth it.
#include "executor/cpu/kernels/fused.h"

#include "executor/cpu/kernels/body_job.h"
#include "executor/cpu/kernels/interpreter.h"

enum {
  // A kernel is cut into about this many tasks, and into more only if they would be too large. More
  // would balance the threads better, but each task has a cost of its own.
  TARGET_TASKS = 8,
  // No task should be shorter, since handing one to a thread costs a few hundred cycles.
  MIN_TASK_CYCLES = 8000,
  // A block's width is a multiple of this, which is whole cache lines of any element type.
  COLUMN_MULTIPLE = 64,
  // Larger blocks would save little overhead, and would leave threads idle at the end of a wave.
  MAX_BLOCK_ELEMENTS = 1 << 15,
};

static int64_t wanted_tasks(double cycles) {
  if (cycles >= (double)TARGET_TASKS * MIN_TASK_CYCLES) return TARGET_TASKS;
  return oar_max((int64_t)(cycles / MIN_TASK_CYCLES), 1);
}

// The size of the parts into which to cut `whole`: about `limit` at most, a multiple of `multiple`,
// and such that the last part is not much smaller than the others.
static int64_t balanced_size(int64_t whole, int64_t limit, int64_t multiple) {
  int64_t parts = oar_ceil_div(whole, oar_max(limit, multiple));
  return oar_min(whole, oar_round_up(oar_ceil_div(whole, parts), multiple));
}

static oar_extent choose_block(const oar_fused_body *body, double cycles) {
  int64_t rows = body->rows, columns = body->columns;
  int64_t elements =
      oar_min(oar_ceil_div(rows * columns, wanted_tasks(cycles)), MAX_BLOCK_ELEMENTS);
  int64_t row_multiple = oar_max(body->slab_rows, 1);
  int64_t preferred_rows =
      oar_max(oar_body_transposes(body) ? OAR_TRANSPOSED_ROWS : 1, row_multiple);
  oar_extent block = {.columns = columns};
  if (!body->reduces_rows) {
    int64_t max_columns = elements / oar_min(rows, preferred_rows);
    block.columns = balanced_size(columns, max_columns, COLUMN_MULTIPLE);
  }
  block.rows = balanced_size(rows, elements / block.columns, row_multiple);
  return block;
}

static void run_task(const oar_cpu_job *job, int64_t index, const oar_task_memory *memory) {
  const oar_body_job *details = job->details;
  const oar_interpreter_task task = {.block = oar_domain_block_of_task(details, index),
                                     .addresses = memory->addresses,
                                     .scratch = memory->scratch,
                                     .fault = memory->fault};
  oar_interpreter_run(&details->body, &task);
}

oar_error *oar_cpu_prepare_fused(oar_arena *arena, oar_cpu_job *job) {
  const oar_fused_body *body = &job->kernel->fused;
  job->run = run_task;
  job->cycles = oar_body_cycles(body);
  return oar_prepare_body_job(arena, job->block.rows ? job->block : choose_block(body, job->cycles),
                              job);
}
