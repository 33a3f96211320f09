// Software prefetching for the GEMM microkernels.
//
// A GEMM is bound by arithmetic and leaves the memory bus idle. Before a kernel calls one, it lists
// the memory that it will touch next, and the microkernel prefetches that between its
// multiply-adds.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_PREFETCH_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_PREFETCH_H_

#include <stdint.h>

#include "base/arena.h"

enum { OAR_CACHE_LINE = 64 };

// `rows` rows of `bytes` bytes each, whose starts are `stride` bytes apart.
typedef struct {
  uintptr_t start;
  int64_t rows, bytes, stride;
} oar_prefetch_range;

// The ranges that are yet to be prefetched. The range that was pushed last is fetched first, so a
// kernel pushes the most urgent one last. A stack starts as all zeros, and belongs to one task.
typedef struct {
  int count;
  oar_prefetch_range ranges[20];

  // The GEMM microkernel keeps its progress here from one call to the next.
  uintptr_t next;     // The next address to prefetch.
  uintptr_t row_end;  // The end of the row that `next` is in.
  uintptr_t pace;     // The bytes by which `next` advances after each prefetch instruction.
} oar_prefetch_stack;

// Adds a range to the stack. A prefetch is only a hint, so a full stack drops the range.
static inline void oar_push_prefetch(oar_prefetch_stack *stack, const void *start, int64_t rows,
                                     int64_t row_bytes, int64_t stride) {
  if (stack->count == OAR_COUNT(stack->ranges)) return;
  if (stride == row_bytes) {  // Rows without gaps are one long row.
    row_bytes *= rows;
    rows = 1;
  }
  stack->ranges[stack->count++] = (oar_prefetch_range){
      .start = (uintptr_t)start, .rows = rows, .bytes = row_bytes, .stride = stride};
}

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_PREFETCH_H_
