// A vectorised interpreter for the bodies of fused kernels (passes/schedule/body.h).
//
// The interpreter runs the whole body on one tile of the [rows, columns] domain at a time, as
// numexpr does. Each instruction is one call of a microkernel, and its value is a dense tile in a
// slot of the task's scratch memory. Intermediate values thus never leave the cache, and the cost
// of dispatching an instruction is shared by all of a tile's elements.
//
// interpreter_prepare.c makes every decision that it can in advance, and interpreter_run.c runs.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_H_

#include "base/arena.h"
#include "executor/cpu/microkernels/microkernels.h"
#include "passes/schedule/kernel.h"

// The elements in a tile, unless one reduced row is longer. A larger tile would dispatch less
// often, but the tiles that are live at once would outgrow the L1 cache.
enum { OAR_TILE_ELEMENTS = 1024 };

// A rectangle of a body's domain.
typedef struct {
  int64_t row, column;  // The top left corner.
  oar_extent extent;
} oar_domain_block;

// A body that is ready to run. Running does not change it, so all tasks share it.
typedef struct {
  const oar_fused_body *source;
  const oar_microkernels *microkernels;
  // The `uniform_count` uniform loads come first, and run once in a task. The other instructions
  // run for each tile, in the source's order.
  struct oar_prepared_instruction *instructions;
  size_t uniform_count, instruction_count;
  bool has_streaming_stores;
  oar_extent tile;
  size_t scratch_bytes;
} oar_prepared_body;

// What one task runs a body on.
typedef struct {
  // The block spans the whole of any axis that the body reduces. If the body reduces columns, the
  // block is at most one tile wide.
  oar_domain_block block;
  char *const *addresses;  // The address of each buffer, by its id.
  char *scratch;           // The prepared body's `scratch_bytes`.
  oar_fault *fault;        // Where a failed check is reported, through oar_keep_earliest_fault().

  // For an epilogue, the block of the matmul's result, and the elements from row to row of it.
  const char *matmul_result;
  int64_t matmul_stride;
} oar_interpreter_task;

// Prepares a fused kernel's body or a matmul's epilogue, for blocks of at most `block_columns`
// columns. `*body` points to the kernel and into `arena`. Returns false if memory ran out.
bool oar_interpreter_prepare(oar_arena *arena, const oar_kernel *kernel,
                             const oar_microkernels *microkernels, int64_t block_columns,
                             oar_prepared_body *body);

// Runs the body on the task's block.
void oar_interpreter_run(const oar_prepared_body *body, const oar_interpreter_task *task);

// Pushes the memory that the task will load and store, for the matmul before it to prefetch.
void oar_interpreter_push_prefetches(const oar_prepared_body *body,
                                     const oar_interpreter_task *task,
                                     oar_prefetch_stack *prefetches);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_H_
