// Runs the bodies of fused kernels (passes/schedule/body.h): an interpreter, whose instructions are
// compiled to machine code wherever that is possible.
//
// The interpreter runs the whole body on one tile of the [rows, columns] domain at a time, as
// numexpr does. Each step is one call, either of a microkernel or of a *segment*, which is a run of
// instructions that the JIT compiler has made into one loop. Within a segment, values stay in
// registers. Between steps they are dense tiles in the task's scratch memory, and so never leave
// the cache. Neither the tiles nor the compiler changes a bit of the results.
//
// interpreter_prepare.c makes every decision that it can in advance, and interpreter_run.c runs.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_H_

#include "base/arena.h"
#include "executor/cpu/kernels/job.h"

// A tile that is loaded transposed should have this many rows, to use whole cache lines.
enum { OAR_TRANSPOSED_ROWS = 32 };

// Whether a body loads a matrix whose columns are contiguous, and not its rows.
static inline bool oar_body_transposes(const oar_fused_body *body) {
  OAR_EACH (instruction, body->code) {
    const oar_view *view = &instruction->operand.view;
    int last = view->rank - 1;
    if (last > 0 && view->strides[last] > 1 && view->strides[last - 1] == 1) return true;
  }
  return false;
}

// A rectangle of a body's domain.
typedef struct {
  int64_t row, column;  // The top left corner.
  oar_extent extent;
} oar_domain_block;

// A body that is ready to run. Running does not change it, so all tasks share it.
typedef struct {
  const oar_fused_body *source;
  const oar_microkernels *microkernels;
  const struct oar_prepared_instruction *code;  // In the source's order.
  // The `uniform_count` uniform loads come first, and run once in a task. The other steps run for
  // each tile.
  const struct oar_interpreter_step *steps;
  size_t uniform_count, step_count;
  bool has_streaming_stores;
  oar_extent tile;
  // No tile crosses a multiple of this many rows, where an operand may jump to another address.
  int64_t period_rows;
  size_t frame_offset, scratch_bytes;
} oar_prepared_body;

// What one task runs a body on.
typedef struct {
  // The block holds whole rows if the body reduces them, and whole slabs if it reduces columns.
  oar_domain_block block;
  char *const *addresses;  // The address of each buffer, by its id.
  char *scratch;           // The prepared body's `scratch_bytes`.
  oar_fault *fault;        // Where a failed check is reported, through oar_keep_earliest_fault().

  // For an epilogue, the block of the matmul's result, and the elements from row to row of it.
  const char *matmul_result;
  int64_t matmul_stride;
} oar_interpreter_task;

// Prepares the body or the epilogue of a job's kernel, for blocks of at most `block_columns`
// columns. `*body` points to the kernel and into `arena`. Returns false if memory ran out.
bool oar_interpreter_prepare(oar_arena *arena, const oar_cpu_job *job, int64_t block_columns,
                             oar_prepared_body *body);

// Runs the body on the task's block.
void oar_interpreter_run(const oar_prepared_body *body, const oar_interpreter_task *task);

// Pushes the memory that the task will load and store, for the matmul before it to prefetch.
void oar_interpreter_push_prefetches(const oar_prepared_body *body,
                                     const oar_interpreter_task *task,
                                     oar_prefetch_stack *prefetches);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_H_
