// The float32 GEMM for AVX2 and AVX-512, blocked as in GotoBLAS and BLIS, whose names it uses.
//
// Registers: the microkernel holds a register tile of MR rows by NR columns of the result while it
// runs along K. For each k it loads one row of the right operand as vectors, broadcasts MR elements
// of the left, and does a fused multiply-add for each pair.
//
// Caches: the loops around the microkernel take, from the outside in, MC rows, at most KC of K, and
// NR columns. That KC x NR panel of the right operand stays in L1 while every register tile of the
// MC rows uses it, and the MC x KC block of the left operand stays in L2.
//
// Packing: a task's GEMM is too small to repay packing everything. An operand is read where it lies
// unless its layout is bad for the microkernel: see choose_left_block() and choose_right_panel().
//
// Accuracy: each block of K is summed from zero and only then added to the result, which rounds far
// less than one long chain of additions. The blocks are the same for every instruction set.
#include "executor/cpu/microkernels/isa.h"
#include "executor/cpu/microkernels/transpose.h"
#include "ops/primitive/summation.h"

#ifdef HAS_WIDE_FMA

enum {
  // The register tile is 6 x 2 of AVX2's 16 registers, or 6 x 4 of AVX-512's 32. The remaining
  // quarter holds the operands.
  MR = 6,
  NR_VECTORS = VECTOR_BYTES / 16,
  NR = WIDTH * NR_VECTORS,
  // A longer block of K would store to the result less often, but would round more, and its panel
  // would outgrow L1.
  KC = OAR_LONGEST_PLAIN_SUM,
  // More rows would reuse a packed panel more often, but their block would crowd L2.
  MC = 256,
  LINE_FLOATS = OAR_CACHE_LINE / sizeof(float),

  // The microkernel's loop over K is unrolled this many times, to dilute its counting and branches.
  K_UNROLL = 4,
  // This gives both instruction sets one prefetch for each 24 multiply-adds.
  K_PER_PREFETCH = K_UNROLL / NR_VECTORS,
  SLOWEST_PACE = 8,  // The fewest bytes by which one prefetch advances.
};

_Static_assert((NR + MC + LINE_FLOATS) * sizeof(float) * KC <= OAR_GEMM_PACKING_BYTES,
               "the packing memory must hold a right panel and a left block");

// The GEMM of one block of the left operand and one panel of the right.
typedef struct {
  const float *left, *right;
  float *out;
  int64_t left_row_stride, left_k_stride, right_stride, out_stride;
  int64_t rows, k;
  bool accumulates;
  oar_prefetch_stack *prefetches;
} panel_gemm;

// ---- Prefetching --------------------------------------------------------------------------------

// Takes the next row from the stack, and returns its start. Once the stack is empty, the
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
  return start;
}

// Prefetches that come faster than memory can serve them would stall the arithmetic. This finds the
// slowest pace that gets through the stack in `updates` calls of update_tile().
static uintptr_t choose_pace(const oar_prefetch_stack *prefetches, int64_t updates) {
  int64_t bytes = 0, pace = SLOWEST_PACE;
  for (int i = 0; i < prefetches->count; i++) {
    bytes += prefetches->ranges[i].rows * prefetches->ranges[i].bytes;
  }
  while (pace < OAR_CACHE_LINE && pace * updates < bytes * K_PER_PREFETCH) pace *= 2;
  return (uintptr_t)pace;
}

// ---- The microkernel ----------------------------------------------------------------------------

// Left to itself, GCC unrolls too late to keep the sums in registers.
#define UNROLLED _Pragma("GCC unroll 6")

// The operands' addresses at the current k, with strides in bytes. An x86 address can add a
// register once or twice to a base, so `upper` and `lower` each reach three of the six left rows.
typedef struct {
  const char *upper, *lower, *right;
  int64_t row_stride, k_stride, right_stride;
} cursor;

// Adds the terms of one k to the register tile (a rank-1 update), and moves the cursor on.
//
// The assembly only holds the compiler to this order and to few registers. Given intrinsics, it
// reorders the unrolled loop until the sums spill.
ALWAYS_INLINE void update_tile(vector sums[MR][NR_VECTORS], cursor *c, int rows, int vectors) {
  vector right[NR_VECTORS];
  UNROLLED for (int j = 0; j < vectors; j++) right[j] = ((const vector *)c->right)[j];
  UNROLLED for (int i = 0; i < rows; i++) {
    const char *element = (i < MR / 2 ? c->upper : c->lower) + i % (MR / 2) * c->row_stride;
    vector left = INTRINSIC(set1_ps)(*(const float *)element);
    UNROLLED for (int j = 0; j < vectors; j++) {
      __asm__ volatile("vfmadd231ps %1, %2, %0" : "+v"(sums[i][j]) : "v"(left), "v"(right[j]));
    }
  }
  c->upper += c->k_stride;
  c->right += c->right_stride;
  __asm__("" : "+r"(c->upper), "+r"(c->right));
  if (rows <= MR / 2) return;
  c->lower += c->k_stride;
  __asm__("" : "+r"(c->lower));
}

// Computes the register tile that starts at `row`. `rows` and `vectors` must be constants.
ALWAYS_INLINE void multiply_tile(const panel_gemm *p, int64_t row, int rows, int vectors) {
  const int64_t size = sizeof(float);
  const float *upper = p->left + row * p->left_row_stride;
  const float *lower = rows > MR / 2 ? upper + MR / 2 * p->left_row_stride : upper;
  cursor c = {.upper = (const char *)upper,
              .lower = (const char *)lower,
              .right = (const char *)p->right,
              .row_stride = size * p->left_row_stride,
              .k_stride = size * p->left_k_stride,
              .right_stride = size * p->right_stride};
  __asm__("" : "+r"(c.row_stride));
  vector sums[MR][NR_VECTORS];
  UNROLLED for (int i = 0; i < rows; i++) {
    UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (vector){0};
  }

  oar_prefetch_stack *prefetches = p->prefetches;
  uintptr_t next = prefetches->next;
  for (int64_t iterations = p->k / K_UNROLL; iterations > 0; iterations--) {
    if (__builtin_expect(next >= prefetches->row_end, 0)) next = next_prefetch_row(prefetches);
    UNROLLED for (int k = 0; k < K_UNROLL; k++) {
      if (k % K_PER_PREFETCH == 0) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie beyond any object.
        __builtin_prefetch((const void *)next, 0, 2);
        next += prefetches->pace;
      }
      update_tile(sums, &c, rows, vectors);
    }
  }
  prefetches->next = next;
#pragma GCC unroll 1
  for (int64_t k = p->k % K_UNROLL; k > 0; k--) update_tile(sums, &c, rows, vectors);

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

// Covers the panel's rows with register tiles, of which the last few may be shorter.
ALWAYS_INLINE void multiply_tiles(panel_gemm p, int vectors) {
  int64_t row = 0;
  // For the last 8 rows, two tiles of 4 keep the multipliers busier than one of 6 and one of 2.
  for (; p.rows - row >= MR && p.rows - row != 8; row += MR) {
    multiply_tile(&p, row, MR, vectors);
  }
  for (; p.rows - row >= 4; row += 4) multiply_tile(&p, row, 4, vectors);
  for (; p.rows - row >= 2; row += 2) multiply_tile(&p, row, 2, vectors);
  if (row < p.rows) multiply_tile(&p, row, 1, vectors);
}

// Picks the copy of the microkernel that is specialised for a panel of this many vectors.
static void multiply_panel(const panel_gemm *p, int64_t vectors) {
  switch (vectors) {
    case 1: multiply_tiles(*p, 1); break;
#if VECTOR_BYTES == 64
    case 2: multiply_tiles(*p, 2); break;
    case 3: multiply_tiles(*p, 3); break;
#endif
    default: multiply_tiles(*p, NR_VECTORS);
  }
}

// ---- Packing ------------------------------------------------------------------------------------
//
// Each of these writes `rows` rows of `columns` elements, padded with zeros to whole vectors.

// Packs a matrix whose rows are contiguous, and `stride` apart.
static void pack_rows(float *to, int64_t to_stride, const float *from, int64_t stride, int64_t rows,
                      int64_t columns) {
  for (int64_t k = 0; k < rows; k++, to += to_stride, from += stride) {
    for (int64_t j = 0; j < columns; j += WIDTH) {
      *(vector *)(to + j) = load_partial(from + j, oar_min(columns - j, WIDTH));
    }
  }
}

// Packs at most WIDTH x WIDTH elements for pack_columns(), by transposing them in registers.
ALWAYS_INLINE void pack_transposed(float *to, const float *from, int64_t stride, int64_t rows,
                                   int64_t columns) {
  vector block[WIDTH];
#pragma GCC unroll 16
  for (int i = 0; i < WIDTH; i++) {
    block[i] = i < columns ? load_partial(from + i * stride, rows) : (vector){0};
  }
  transpose_in_registers(block);
#pragma GCC unroll 16
  for (int64_t i = 0; i < WIDTH; i++) *(vector *)(to + i * NR) = block[i];
}

// Packs a panel whose columns are contiguous, and `stride` apart.
static void pack_columns(float *to, const float *from, int64_t stride, int64_t rows,
                         int64_t columns) {
  for (int64_t j = 0; j < columns; j += WIDTH) {
    int64_t k = 0;
    // Whole blocks have a loop of their own, in which the loads need no masks.
    for (; columns - j >= WIDTH && rows - k >= WIDTH; k += WIDTH) {
      pack_transposed(to + k * NR + j, from + j * stride + k, stride, WIDTH, WIDTH);
    }
    for (; k < rows; k += WIDTH) {
      pack_transposed(to + k * NR + j, from + j * stride + k, stride, oar_min(rows - k, WIDTH),
                      columns - j);
    }
  }
}

// Points `p` at the right panel that starts at `from`. The panel is packed if it is transposed, if
// it ends within a vector, or if it would thrash the cache and over 8 register tiles will read it.
static void choose_right_panel(panel_gemm *p, const float *from, const oar_matrix *right,
                               int64_t columns, float *packed) {
  p->right = packed;
  p->right_stride = NR;
  if (right->column_stride != 1) {
    pack_columns(packed, from, right->column_stride, p->k, columns);
  } else if (columns % WIDTH || (oar_stride_thrashes(right->row_stride) && p->rows > 8L * MR)) {
    pack_rows(packed, NR, from, right->row_stride, p->k, columns);
  } else {
    p->right = from;
    p->right_stride = right->row_stride;
  }
}

// Points `p` at the left block that starts at `from`. The block is packed only if it is transposed,
// would thrash the cache, and will be read for more than one panel.
static void choose_left_block(panel_gemm *p, const float *from, const oar_matrix *left,
                              int64_t columns, float *packed) {
  p->left = from;
  p->left_row_stride = left->row_stride;
  p->left_k_stride = left->column_stride;
  if (left->row_stride != 1 || !oar_stride_thrashes(left->column_stride) || columns <= NR) return;
  p->left = packed;
  // A stride of an odd number of cache lines uses every set of the cache.
  p->left_k_stride = oar_round_up(p->rows, LINE_FLOATS) | LINE_FLOATS;
  pack_rows(packed, p->left_k_stride, from, left->column_stride, p->k, p->rows);
}

// ---- Cache blocking -----------------------------------------------------------------------------

void FOR_ISA(oar_gemm)(const oar_gemm *gemm, oar_prefetch_stack *prefetches, void *packing) {
  const oar_matrix left = gemm->left, right = gemm->right;
  const oar_extent extent = gemm->extent;
  const int64_t whole_k = gemm->k;
  float *packed_right = packing;
  float *packed_left = packed_right + (ptrdiff_t)NR * KC;

  // The blocks of K are about equal, so that the last is not a sliver.
  int64_t k_blocks = oar_ceil_div(whole_k, KC);
  int64_t k_block = oar_round_up(oar_ceil_div(whole_k, k_blocks), LINE_FLOATS);
  int64_t updates = oar_ceil_div(extent.rows, MR) * oar_ceil_div(extent.columns, NR) * whole_k;
  // The first GEMM to use a stack sets the pace.
  if (!prefetches->row_end) prefetches->pace = choose_pace(prefetches, updates);

  for (int64_t row = 0; row < extent.rows; row += MC) {
    for (int64_t k = 0; k < whole_k; k += k_block) {
      panel_gemm p = {.out_stride = gemm->out_stride,
                      .rows = oar_min(extent.rows - row, MC),
                      .k = oar_min(whole_k - k, k_block),
                      .accumulates = k > 0 || gemm->accumulates,
                      .prefetches = prefetches};
      const float *block =
          (const float *)left.data + row * left.row_stride + k * left.column_stride;
      choose_left_block(&p, block, &left, extent.columns, packed_left);
      for (int64_t column = 0; column < extent.columns; column += NR) {
        int64_t columns = oar_min(extent.columns - column, NR);
        const float *panel =
            (const float *)right.data + k * right.row_stride + column * right.column_stride;
        choose_right_panel(&p, panel, &right, columns, packed_right);
        p.out = (float *)gemm->out + row * p.out_stride + column;
        multiply_panel(&p, oar_ceil_div(columns, WIDTH));
      }
    }
  }
}

#endif  // HAS_WIDE_FMA
