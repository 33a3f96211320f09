// The indirect GEMM (oar_indirect_gemm), as in XNNPACK's convolutions. This is a part of
// window_template.h.
//
// It is blocked as gemm.c is. A register tile of the result stays in registers while the loop runs
// along a block of K, and that block of the right operand stays in L1 while all the rows use it.
// Each block of K is summed from zero and then added to the result. Nothing is packed here, because
// the convolution has packed both operands already.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_INDIRECT_GEMM_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_INDIRECT_GEMM_H_

#include "executor/cpu/microkernels/window_vector.h"
#include "ops/primitive/summation.h"

enum {
  // The widest register tile has 6 rows of this many vectors, which is three quarters of the vector
  // registers.
  MAX_TILE_VECTORS = VECTOR_BYTES == 64 ? 4 : 2,
  // A tile of one vector has more rows, to keep the multipliers busy. Any other stays at 6, because
  // each row takes a general-purpose register, and with more the loop spills some of those.
  MAX_TILE_ROWS = 8,
  // A block of the right operand must leave room in a 32 KiB L1 cache for the left operand's rows.
  RIGHT_BLOCK_BYTES = 24 << 10,
};

// Takes up to `steps` addresses from the run on top of the stack. If there is none, the result
// stays at `cached`.
ALWAYS_INLINE struct oar_prefetch_run take_prefetches(oar_prefetch_runs *stack, int64_t steps,
                                                      const void *cached) {
  if (!stack->count) return (struct oar_prefetch_run){.next = (uintptr_t)cached};
  struct oar_prefetch_run *top = &stack->runs[stack->count - 1];
  const struct oar_prefetch_run taken = *top;
  top->next += (uintptr_t)(steps * top->pace);
  top->steps -= steps;
  stack->count -= top->steps <= 0 ? 1 : 0;
  return taken;
}

// Computes the register tile that starts at `row`. The last two arguments must be constants.
ALWAYS_INLINE void multiply_tile(const oar_indirect_gemm *p, int64_t row, int rows, int vectors) {
  const TYPE *left[MAX_TILE_ROWS], *right = p->right;
  const int64_t stride = p->stride;
  vector sums[MAX_TILE_ROWS][MAX_TILE_VECTORS];
  UNROLLED for (int i = 0; i < rows; i++) {
    left[i] = (const TYPE *)p->left + p->row_offsets[row + i];
    UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (vector){0};
  }
  if (p->bias) {
    UNROLLED for (int i = 0; i < rows; i++) {
      UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = ((const vector *)p->bias)[j];
    }
  }

  struct oar_prefetch_run ahead = take_prefetches(p->prefetches, p->k, right);
  for (const int64_t *k = p->k_offsets, *end = k + p->k; k < end; k++, right += stride) {
    prefetch_to_l2(ahead.next);
    ahead.next += (uintptr_t)ahead.pace;
    UNROLLED for (int i = 0; i < rows; i++) {
      UNROLLED for (int j = 0; j < vectors; j++) {
        sums[i][j] = multiply_add(broadcast(left[i][*k]), ((const vector *)right)[j], sums[i][j]);
      }
    }
  }

  TYPE *out = (TYPE *)p->out + row * stride;
  if (p->accumulates) {
    UNROLLED for (int i = 0; i < rows; i++) {
      UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += ((vector *)(out + i * stride))[j];
    }
  }
  UNROLLED for (int i = 0; i < rows; i++) {
    UNROLLED for (int j = 0; j < vectors; j++)((vector *)(out + i * stride))[j] = sums[i][j];
  }
}

// The rows of the next register tile, if `rest` are left. A tile of few rows mostly waits for its
// own sums, so the last ones are made about equal, such as 10 as 5 + 5 and 7 as 4 + 3.
ALWAYS_INLINE int next_tile_rows(int64_t rest, int most) {
  if (most >= 8 && (rest >= 12 || rest == 8)) return 8;
  if (rest >= 11 || rest == 6) return 6;
  if (rest >= 9 || rest == 5) return 5;
  if (rest >= 4) return 4;
  return rest == 3 ? 3 : 1;
}

// Covers a panel's rows with register tiles.
ALWAYS_INLINE void multiply_tiles(const oar_indirect_gemm *p, int vectors) {
  const int most = vectors == 1 ? MAX_TILE_ROWS : 6;
  for (int64_t row = 0; row < p->rows;) {
    int rows = next_tile_rows(p->rows - row, most);
    if (most >= 8 && rows == 8) multiply_tile(p, row, 8, vectors);
    if (rows == 6) multiply_tile(p, row, 6, vectors);
    if (rows == 5) multiply_tile(p, row, 5, vectors);
    if (rows == 4) multiply_tile(p, row, 4, vectors);
    if (rows == 3) multiply_tile(p, row, 3, vectors);
    if (rows == 1) multiply_tile(p, row, 1, vectors);
    row += rows;
  }
}

// Picks the copy of the microkernel that is specialised for a panel of this many vectors.
SPECIALISATION multiply_panel(const oar_indirect_gemm *p, int64_t vectors) {
  switch (vectors) {
    case 1: multiply_tiles(p, 1); break;
#if VECTOR_BYTES == 64
    case 2: multiply_tiles(p, 2); break;
    case 3: multiply_tiles(p, 3); break;
#endif
    default: multiply_tiles(p, MAX_TILE_VECTORS);
  }
}

static void indirect_gemm(const oar_indirect_gemm *gemm) {
  const int64_t panel_width = (int64_t)WIDTH * MAX_TILE_VECTORS;
  const int64_t max_k_block =
      oar_min(RIGHT_BLOCK_BYTES / (gemm->stride * (int64_t)sizeof(TYPE)), OAR_LONGEST_PLAIN_SUM);
  const int64_t whole_k = gemm->k;
  // The blocks of K are about equal, so that the last is not a sliver.
  const int64_t k_block = whole_k <= max_k_block
                              ? max_k_block
                              : oar_ceil_div(whole_k, oar_ceil_div(whole_k, max_k_block));
  oar_indirect_gemm p = *gemm;
  for (int64_t matrix = 0; matrix < gemm->batch; matrix++) {
    p.left = (const TYPE *)gemm->left + matrix * gemm->left_step;
    // The loop runs once even if K is 0, to write the bias.
    for (int64_t k = 0; k < whole_k || k == 0; k += k_block) {
      p.accumulates = gemm->accumulates || k > 0;
      p.k_offsets = gemm->k_offsets + k;
      p.k = oar_min(k_block, whole_k - k);
      for (int64_t j = 0; j < gemm->columns; j += panel_width) {
        p.out = (TYPE *)gemm->out + matrix * gemm->out_step + j;
        p.bias = gemm->bias && k == 0 ? (const TYPE *)gemm->bias + j : NULL;
        p.right = (const TYPE *)gemm->right + matrix * gemm->right_step + k * p.stride + j;
        multiply_panel(&p, oar_ceil_div(oar_min(panel_width, p.columns - j), WIDTH));
      }
    }
  }
}

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_INDIRECT_GEMM_H_
