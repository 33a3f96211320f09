// Runs a kernel's body a tile at a time. Each instruction is one call of a vector loop, and its
// value is a small dense matrix that stays in the cache.
#ifndef OARLOCK_EXECUTOR_CPU_BODY_H_
#define OARLOCK_EXECUTOR_CPU_BODY_H_

#include "executor/cpu/loops.h"

enum { OAR_TILE_ELEMENTS = 1024 };  // Unless one reduced row is longer.

typedef struct {
  int64_t row, column;
  oar_extent extent;
} oar_region;

typedef struct {
  const oar_kernel *kernel;
  const oar_fused_body *source;  // The kernel's body or epilogue.
  const oar_loops *loops;
  struct oar_step *steps;  // Uniform loads, then what each tile runs.
  size_t uniform_count, step_count;
  bool streams;
  oar_extent tile;
  size_t scratch_bytes;
} oar_body;

// What one task runs a body on.
typedef struct {
  oar_region region;
  char *const *addresses;  // Of the buffers, by id.
  char *scratch;
  const char *product;  // The region's part.
  int64_t product_stride;
  oar_fault *fault;  // Only replaced by one that comes before it.
} oar_body_task;

// No region will be wider than `widest`. False if memory ran out.
bool oar_body_prepare(oar_arena *arena, const oar_kernel *kernel, const oar_loops *loops,
                      int64_t widest, oar_body *body);

// A region spans whatever the kernel reduces, and if that is columns, at most a tile of them.
void oar_body_run(const oar_body *body, const oar_body_task *task);

// Adds the rows that the task will load and store.
void oar_body_look_ahead(const oar_body *body, const oar_body_task *task, oar_lookahead *ahead);

void oar_note_fault(oar_fault *earliest, const oar_fault *fault);

#endif  // OARLOCK_EXECUTOR_CPU_BODY_H_
