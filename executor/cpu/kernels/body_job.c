// Chooses the blocks into which a body's domain is cut.
//
// A block holds whole rows or slabs if the body reduces those, so that no sum crosses tasks. Within
// that, blocks are as wide as the kernel allows, because rows are contiguous in memory. They are
// also small enough for the cache, and numerous enough for several threads if the work is worth it.
#include "executor/cpu/kernels/body_job.h"

#include "ops/primitive/map.h"

enum {
  // A kernel is cut into about this many tasks, and into more only if they would be too large. More
  // would balance the threads better, but each task has a cost of its own.
  TARGET_TASKS = 8,
  // No task should be shorter, since handing one to a thread costs a few hundred cycles.
  MIN_TASK_CYCLES = 8000,
  // A block's width is a multiple of this, which is whole cache lines and whole GEMM panels.
  COLUMN_MULTIPLE = 64,
};

// The rough cycles that an instruction takes for one element of the domain.
static double instruction_cycles(const oar_instruction *instruction) {
  const double cheap = 0.06, expensive = 0.6;
  if (instruction->per_row) return 0;
  if (instruction->opcode == OAR_DO_RANDOM_BITS) return expensive;
  bool is_transcendental =
      instruction->opcode == OAR_DO_MAP && oar_map_is_transcendental(instruction->map);
  return is_transcendental ? expensive : cheap;
}

double oar_body_cycles(const oar_fused_body *body) {
  double per_element = 0;
  OAR_EACH (instruction, body->code) per_element += instruction_cycles(instruction);
  return per_element * (double)(body->rows * body->columns);
}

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

static oar_extent choose_block(const oar_fused_body *body,
                               const oar_domain_block_preferences *preferences, double cycles) {
  int64_t rows = body->rows, columns = body->columns;
  int64_t elements =
      oar_min(oar_ceil_div(rows * columns, wanted_tasks(cycles)), preferences->max_elements);
  int64_t row_multiple = body->slab_rows ? body->slab_rows : preferences->row_multiple;
  int64_t preferred_rows = oar_max(preferences->preferred_rows, body->slab_rows);
  oar_extent block = {.columns = columns};
  if (!body->reduces_rows) {
    int64_t max_columns = elements / oar_min(rows, preferred_rows);
    block.columns = balanced_size(columns, max_columns, COLUMN_MULTIPLE);
  }
  block.rows = balanced_size(rows, elements / block.columns, row_multiple);
  return block;
}

oar_error *oar_prepare_body_job(oar_arena *arena, const oar_domain_block_preferences *preferences,
                                oar_cpu_job *job) {
  const oar_fused_body *body = oar_kernel_body(job->kernel);
  job->cycles =
      oar_body_cycles(body) + preferences->extra_cycles * (double)(body->rows * body->columns);
  oar_extent block = job->block.rows ? job->block : choose_block(body, preferences, job->cycles);
  return oar_prepare_body_job_in_blocks(arena, block, job);
}

oar_error *oar_prepare_body_job_in_blocks(oar_arena *arena, oar_extent block, oar_cpu_job *job) {
  oar_body_job *details = OAR_NEW(arena, oar_body_job, 1);
  if (!details) return oar_out_of_memory();
  const oar_fused_body *body = oar_kernel_body(job->kernel);
  job->details = details;
  details->block = block;
  job->task_count =
      oar_ceil_div(body->rows, block.rows) * oar_ceil_div(body->columns, block.columns);

  if (!oar_interpreter_prepare(arena, job, block.columns, &details->body)) {
    return oar_out_of_memory();
  }
  job->scratch_bytes = details->body.scratch_bytes;
  return NULL;
}
