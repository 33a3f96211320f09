// The GEMM's panels by AMX, in place of the register tiles of gemm_tile.h.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_GEMM_AMX_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_GEMM_AMX_H_

#include <stdalign.h>

#include "executor/cpu/microkernels/gemm_tile.h"

#ifdef HAS_WIDE_FMA

// Prefetches the next `lines` cache lines of a panel's stacks.
static void prefetch_lines(const panel_gemm *p, int64_t lines) {
  oar_prefetch_stack *prefetches = has_run_out(p->urgent) ? p->later : p->urgent;
  for (; lines > 0 && !has_run_out(prefetches); lines--) {
    if (prefetches->next >= prefetches->row_end) prefetches->next = next_prefetch_row(prefetches);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie beyond any object.
    __builtin_prefetch((const void *)prefetches->next, 0, 2);
    prefetches->next += OAR_CACHE_LINE;
  }
}

// Both operands must be packed pairs, with zeros up to a multiple of 16 lanes, and the left one by
// rows. The squares at the edges read on into the packing memory, and those sums are dropped.
static void multiply_panel_by_amx(const oar_amx *amx, const panel_gemm *p, int64_t vectors) {
  enum { SQUARE = OAR_AMX_SQUARE, SQUARE_VECTORS = SQUARE / WIDTH };
  alignas(OAR_CACHE_LINE) vector sums[SQUARE][SQUARE_VECTORS];
  for (int64_t row = 0; row < p->rows; row += SQUARE) {
    for (int64_t first = 0; first < vectors; first += SQUARE_VECTORS) {
      prefetch_lines(p, p->lanes / 2);
      amx->multiply((float *)sums, p->left + row * p->left_row_stride, p->left_row_stride,
                    p->right + first * WIDTH, p->right_stride, p->lanes);
      for (int64_t i = 0; i < oar_min(p->rows - row, SQUARE); i++) {
        vector *out = (vector *)(p->out + (row + i) * p->out_stride) + first;
        for (int64_t j = 0; j < oar_min(vectors - first, SQUARE_VECTORS); j++) {
          if (p->accumulates) sums[i][j] += out[j];
          out[j] = sums[i][j];
        }
      }
    }
  }
}

#endif  // HAS_WIDE_FMA
#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_GEMM_AMX_H_
