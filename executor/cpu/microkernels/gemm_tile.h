// The GEMM microkernel. It holds a register tile of MR rows by NR columns of the result while it
// runs along K. For each lane of K (gemm_packing.h) it loads one row of the right operand as
// vectors, broadcasts MR lanes of the left, and does a multiply-add for each pair. Between those it
// works through a stack of prefetches.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_GEMM_TILE_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_GEMM_TILE_H_

#include "executor/cpu/microkernels/isa.h"
#include "executor/cpu/microkernels/transpose.h"

#ifdef HAS_WIDE_FMA

enum {
  // The register tile is 6 x 2 of AVX2's 16 registers, or 6 x 4 of AVX-512's 32. The remaining
  // quarter holds the operands.
  MR = 6,
  NR_VECTORS = VECTOR_BYTES / 16,
  NR = WIDTH * NR_VECTORS,

  // The microkernel's loop over K is unrolled this many times, to dilute its counting and branches.
  K_UNROLL = 4,
  // This gives both instruction sets one prefetch for each 24 multiply-adds.
  K_PER_PREFETCH = K_UNROLL / NR_VECTORS,
};

// The GEMM of one block of the left operand and one panel of the right. Strides count lanes.
typedef struct {
  const float *left, *right;
  float *out;
  int64_t left_row_stride, left_k_stride, right_stride, out_stride;
  int64_t rows, lanes;
  bool accumulates;
  // If this is not NULL, the first tile stores the panel here as it reads it, and the others read
  // that copy. The stores hide behind the arithmetic. The panel must be NR wide, and `rows` over 8.
  float *right_copy;
  // A tile works through `later` once `urgent` has run out.
  oar_prefetch_stack *urgent, *later;
} panel_gemm;

// ---- Prefetching --------------------------------------------------------------------------------

ALWAYS_INLINE bool has_run_out(const oar_prefetch_stack *prefetches) {
  return prefetches->row_end == UINTPTR_MAX;
}

// Takes the next row from the stack, and returns its start. Once the stack has run out, the
// microkernel prefetches one cached address over and over, which is cheaper than a branch.
ALWAYS_INLINE uintptr_t next_prefetch_row(oar_prefetch_stack *prefetches) {
  if (!prefetches->count) {
    prefetches->row_end = UINTPTR_MAX;
    prefetches->pace = 0;
    return (uintptr_t)prefetches;
  }
  oar_prefetch_range *range = &prefetches->ranges[prefetches->count - 1];
  uintptr_t start = range->start;
  prefetches->row_end = start + (uintptr_t)range->bytes;
  range->start += (uintptr_t)range->stride;
  range->rows--;
  prefetches->count -= range->rows == 0 ? 1 : 0;
  return start & -(uintptr_t)OAR_CACHE_LINE;
}

// ---- Register tiles -----------------------------------------------------------------------------

// Left to itself, GCC unrolls too late to keep the sums in registers.
#define UNROLLED _Pragma("GCC unroll 6")

// What a copy of the microkernel is specialised for. Each field must be a constant.
typedef struct {
  int rows, vectors;
  bool has_pairs;  // Whether a lane is a pair of bfloat16.
  bool copies_right;
} tile_kind;

// The operands' addresses at the current lane, with strides in bytes. An x86 address can add a
// register once or twice to a base, so `upper` and `lower` each reach three of the six left rows.
typedef struct {
  const char *upper, *lower, *right;
  vector *right_copy;
  int64_t row_stride, k_stride, right_stride;
} cursor;

// Adds the terms of one lane to the register tile (a rank-1 update), and moves the cursor on.
//
// The assembly holds the compiler to this order and to few registers. Given intrinsics, it reorders
// the unrolled loop until the sums spill.
ALWAYS_INLINE void update_tile(vector sums[MR][NR_VECTORS], cursor *c, tile_kind kind) {
  vector right[NR_VECTORS];
  UNROLLED for (int j = 0; j < kind.vectors; j++) right[j] = ((const vector *)c->right)[j];
  UNROLLED for (int i = 0; i < kind.rows; i++) {
    const char *element = (i < MR / 2 ? c->upper : c->lower) + i % (MR / 2) * c->row_stride;
    vector left = INTRINSIC(set1_ps)(*(const float *)element);
    UNROLLED for (int j = 0; j < kind.vectors; j++) {
      if (kind.has_pairs) {
        __asm__ volatile("vdpbf16ps %1, %2, %0" : "+v"(sums[i][j]) : "v"(left), "v"(right[j]));
      } else {
        __asm__ volatile("vfmadd231ps %1, %2, %0" : "+v"(sums[i][j]) : "v"(left), "v"(right[j]));
      }
    }
  }
  if (kind.copies_right) {
    UNROLLED for (int j = 0; j < kind.vectors; j++) *c->right_copy++ = right[j];
  }
  c->upper += c->k_stride;
  c->right += c->right_stride;
  __asm__("" : "+r"(c->upper), "+r"(c->right));
  if (kind.rows <= MR / 2) return;
  c->lower += c->k_stride;
  __asm__("" : "+r"(c->lower));
}

// Computes the register tile that starts at `row`.
ALWAYS_INLINE void multiply_tile(const panel_gemm *p, int64_t row, tile_kind kind) {
  const int64_t size = sizeof(float);
  const int rows = kind.rows, vectors = kind.vectors;
  const float *upper = p->left + row * p->left_row_stride;
  const float *lower = rows > MR / 2 ? upper + MR / 2 * p->left_row_stride : upper;
  cursor c = {.upper = (const char *)upper,
              .lower = (const char *)lower,
              .right = (const char *)p->right,
              .right_copy = (vector *)p->right_copy,
              .row_stride = size * p->left_row_stride,
              .k_stride = size * p->left_k_stride,
              .right_stride = size * p->right_stride};
  __asm__("" : "+r"(c.row_stride));
  vector sums[MR][NR_VECTORS];
  UNROLLED for (int i = 0; i < rows; i++) {
    UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (vector){0};
  }

  oar_prefetch_stack *prefetches = has_run_out(p->urgent) ? p->later : p->urgent;
  uintptr_t next = prefetches->next;
  for (int64_t iterations = p->lanes / K_UNROLL; iterations > 0; iterations--) {
    if (__builtin_expect(next >= prefetches->row_end, 0)) next = next_prefetch_row(prefetches);
    UNROLLED for (int k = 0; k < K_UNROLL; k++) {
      if (k % K_PER_PREFETCH == 0) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie beyond any object.
        __builtin_prefetch((const void *)next, 0, 2);
        next += prefetches->pace;
      }
      update_tile(sums, &c, kind);
    }
  }
  prefetches->next = next;
#pragma GCC unroll 1
  for (int64_t k = p->lanes % K_UNROLL; k > 0; k--) update_tile(sums, &c, kind);

  float *out = p->out + row * p->out_stride;
  if (p->accumulates) {
    UNROLLED for (int i = 0; i < rows; i++) {
      const vector *earlier = (const vector *)(out + i * p->out_stride);
      UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += earlier[j];
    }
  }
  UNROLLED for (int i = 0; i < rows; i++) {
    UNROLLED for (int j = 0; j < vectors; j++)((vector *)(out + i * p->out_stride))[j] = sums[i][j];
  }
}

// ---- Panels -------------------------------------------------------------------------------------

ALWAYS_INLINE tile_kind with_rows(tile_kind kind, int rows) {
  kind.rows = rows;
  return kind;
}

// Covers the panel's rows with register tiles, of which the last few may be shorter.
ALWAYS_INLINE void multiply_tiles(panel_gemm p, int vectors, bool has_pairs) {
  const tile_kind whole = {.rows = MR, .vectors = vectors, .has_pairs = has_pairs};
  int64_t row = 0;
  if (vectors == NR_VECTORS && !has_pairs && p.right_copy) {
    multiply_tile(&p, 0, (tile_kind){.rows = MR, .vectors = NR_VECTORS, .copies_right = true});
    p.right = p.right_copy;
    p.right_stride = NR;
    row = MR;
  }
  // A tile of 1 or 2 rows leaves the multipliers idle, so the last 8 rows are taken as 4 + 4, the
  // last 7 as 4 + 3, and the last 5 as 3 + 2.
  for (; p.rows - row == MR || p.rows - row > 8; row += MR) multiply_tile(&p, row, whole);
  for (; p.rows - row == 4 || p.rows - row > 5; row += 4)
    multiply_tile(&p, row, with_rows(whole, 4));
  if (p.rows - row >= 3) {
    multiply_tile(&p, row, with_rows(whole, 3));
    row += 3;
  }
  if (p.rows - row == 2) multiply_tile(&p, row, with_rows(whole, 2));
  if (p.rows - row == 1) multiply_tile(&p, row, with_rows(whole, 1));
}

// Picks the copy of the microkernel that is specialised for a panel of this many vectors.
ALWAYS_INLINE void multiply_panel(const panel_gemm *p, int64_t vectors, bool has_pairs) {
  switch (vectors) {
    case 1: multiply_tiles(*p, 1, has_pairs); break;
#if VECTOR_BYTES == 64
    case 2: multiply_tiles(*p, 2, has_pairs); break;
    case 3: multiply_tiles(*p, 3, has_pairs); break;
#endif
    default: multiply_tiles(*p, NR_VECTORS, has_pairs);
  }
}

#endif  // HAS_WIDE_FMA
#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_GEMM_TILE_H_
