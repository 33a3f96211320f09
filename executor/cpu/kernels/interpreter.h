// Runs a kernel's body a tile at a time. Each instruction is one call of a vector loop, and its
// value is a small dense matrix that stays in the cache.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_H_

#include "executor/cpu/microkernels/microkernels.h"

enum { OAR_TILE_ELEMENTS = 1024 };  // Unless one reduced row is longer.

typedef struct {
  int64_t row, column;
  oar_extent extent;
} oar_domain_block;

typedef struct {
  const oar_kernel *kernel;
  const oar_fused_body *source;  // The kernel's body or epilogue.
  const oar_microkernels *loops;
  struct oar_prepared_instruction *steps;  // Uniform loads, then what each tile runs.
  size_t uniform_count, step_count;
  bool streams;
  oar_extent tile;
  size_t scratch_bytes;
} oar_prepared_body;

// What one task runs a body on.
typedef struct {
  oar_domain_block region;
  char *const *addresses;  // Of the buffers, by id.
  char *scratch;
  const char *product;  // The region's part.
  int64_t product_stride;
  oar_fault *fault;  // Only replaced by one that comes before it.
} oar_interpreter_task;

// No region will be wider than `widest`. False if memory ran out.
bool oar_interpreter_prepare(oar_arena *arena, const oar_kernel *kernel,
                             const oar_microkernels *loops, int64_t widest,
                             oar_prepared_body *body);

// A region spans whatever the kernel reduces, and if that is columns, at most a tile of them.
void oar_interpreter_run(const oar_prepared_body *body, const oar_interpreter_task *task);

// Adds the rows that the task will load and store.
void oar_interpreter_push_prefetches(const oar_prepared_body *body,
                                     const oar_interpreter_task *task, oar_prefetch_stack *ahead);

void oar_keep_earliest_fault(oar_fault *earliest, const oar_fault *fault);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_H_
