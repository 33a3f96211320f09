// The float32 matrix product.
//
// A strip of STRIP rows by one panel of PANEL columns stays in registers while the depth goes by:
// each step loads a row of the right factor as vectors, and broadcasts a column of the left. The
// left factor is read where it lies, and so is the right if its rows are contiguous.
//
// The depth goes by in slabs. Each is summed from zero and then added to the result, which rounds
// far less than one long chain of additions would. Slabs are the same for every instruction set.
#include "executor/cpu/microkernels/transpose.h"

#ifdef HAS_WIDE_FMA

enum {
  VECTORS = VECTOR_BYTES / 16,  // With STRIP, three quarters of the registers.
  LINE = OAR_CACHE_LINE / 4,
  STRIP = 6,
  PANEL = WIDTH * VECTORS,
  DEEPEST = OAR_LONGEST_PLAIN_SUM,  // A panel this deep fits the first-level cache.
  TALLEST = 256,                    // Of the left factor's copy.
  TURN = 4,                         // Steps of depth in the inner loop.
  STEPS_FOR_A_PREFETCH = TURN / VECTORS,
  SLOWEST_PACE = 8,  // In bytes for each prefetch.
};

_Static_assert((PANEL + TALLEST + LINE) * sizeof(float) * DEEPEST <= OAR_GEMM_PACKING_BYTES,
               "the workspace holds a panel and a block of the left factor");

typedef struct {
  const float *left, *right;
  float *out;
  int64_t left_row_stride, left_depth_stride, right_stride, out_stride;
  int64_t rows, depth;
  bool accumulates;
  oar_prefetch_stack *ahead;
} panel_product;

// The start of the next row to prefetch. With none left, it is a place to stay for ever.
ALWAYS_INLINE uintptr_t next_row(oar_prefetch_stack *ahead) {
  if (!ahead->count) {
    ahead->row_end = UINTPTR_MAX;
    ahead->pace = 0;
    return (uintptr_t)ahead;
  }
  oar_prefetch_range *range = &ahead->ranges[ahead->count - 1];
  uintptr_t start = range->start;
  ahead->row_end = start + (uintptr_t)range->bytes;
  range->start += (uintptr_t)range->stride;
  ahead->count -= --range->rows == 0;
  return start;
}

// Prefetches that come faster than memory can serve them would stall the arithmetic, so they are
// spread over a product's steps.
static uintptr_t pace_for(const oar_prefetch_stack *ahead, int64_t steps) {
  int64_t bytes = 0, pace = SLOWEST_PACE;
  for (int i = 0; i < ahead->count; i++) bytes += ahead->ranges[i].rows * ahead->ranges[i].bytes;
  while (pace < OAR_CACHE_LINE && pace * steps < bytes * STEPS_FOR_A_PREFETCH) pace *= 2;
  return (uintptr_t)pace;
}

// Left to itself, GCC unrolls too late to keep the sums in registers.
#define UNROLLED _Pragma("GCC unroll 6")

// Where a strip is in the depth. Two pointers reach all its rows with one stride, in bytes.
typedef struct {
  const char *upper, *lower, *right;
  int64_t row_stride, depth_stride, right_stride;
} cursor;

// The assembly only holds the compiler to this order and to few registers. Given intrinsics, it
// reorders an unrolled loop until the sums spill.
ALWAYS_INLINE void take_step(vector sums[STRIP][VECTORS], cursor *c, int rows, int vectors) {
  vector right[VECTORS];
  UNROLLED for (int j = 0; j < vectors; j++) right[j] = ((const vector *)c->right)[j];
  UNROLLED for (int i = 0; i < rows; i++) {
    const char *left = (i < STRIP / 2 ? c->upper : c->lower) + i % (STRIP / 2) * c->row_stride;
    vector factor = INTRINSIC(set1_ps)(*(const float *)left);
    UNROLLED for (int j = 0; j < vectors; j++) {
      __asm__ volatile("vfmadd231ps %1, %2, %0" : "+v"(sums[i][j]) : "v"(factor), "v"(right[j]));
    }
  }
  c->upper += c->depth_stride;
  c->right += c->right_stride;
  __asm__("" : "+r"(c->upper), "+r"(c->right));
  if (rows <= STRIP / 2) return;
  c->lower += c->depth_stride;
  __asm__("" : "+r"(c->lower));
}

ALWAYS_INLINE void multiply_strip(const panel_product *p, int64_t row, int rows, int vectors) {
  const float *left = p->left + row * p->left_row_stride;
  const float *lower = rows > STRIP / 2 ? left + STRIP / 2 * p->left_row_stride : left;
  cursor c = {(const char *)left,     (const char *)lower,      (const char *)p->right,
              4 * p->left_row_stride, 4 * p->left_depth_stride, 4 * p->right_stride};
  __asm__("" : "+r"(c.row_stride));
  vector sums[STRIP][VECTORS];
  UNROLLED for (int i = 0; i < rows; i++) {
    UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (vector){0};
  }
  oar_prefetch_stack *ahead = p->ahead;
  uintptr_t line = ahead->next;
  for (int64_t turns = p->depth / TURN; turns > 0; turns--) {
    if (__builtin_expect(line >= ahead->row_end, 0)) line = next_row(ahead);
    UNROLLED for (int k = 0; k < TURN; k++) {
      if (k % STEPS_FOR_A_PREFETCH == 0) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie beyond any object.
        __builtin_prefetch((const void *)line, 0, 2);
        line += ahead->pace;
      }
      take_step(sums, &c, rows, vectors);
    }
  }
  ahead->next = line;
  _Pragma("GCC unroll 1") for (int64_t k = p->depth % TURN; k > 0; k--)
      take_step(sums, &c, rows, vectors);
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

ALWAYS_INLINE void multiply_strips(panel_product p, int vectors) {
  int64_t row = 0;
  // Two strips of 4 rows keep the multipliers busier than one of 6 and one of 2.
  for (; p.rows - row >= STRIP && p.rows - row != 8; row += STRIP) {
    multiply_strip(&p, row, STRIP, vectors);
  }
  for (; p.rows - row >= 4; row += 4) multiply_strip(&p, row, 4, vectors);
  for (; p.rows - row >= 2; row += 2) multiply_strip(&p, row, 2, vectors);
  if (row < p.rows) multiply_strip(&p, row, 1, vectors);
}

static void multiply_panel(const panel_product *p, int64_t vectors) {
  switch (vectors) {
    case 1: multiply_strips(*p, 1); break;
#if VECTOR_BYTES == 64
    case 2: multiply_strips(*p, 2); break;
    case 3: multiply_strips(*p, 3); break;
#endif
    default: multiply_strips(*p, VECTORS);
  }
}

// These write `depth` rows of `columns` elements, padded with zeros to whole vectors.

static void pack_rows(float *to, int64_t to_stride, const float *from, int64_t stride,
                      int64_t depth, int64_t columns) {
  for (int64_t k = 0; k < depth; k++, to += to_stride, from += stride) {
    for (int64_t j = 0; j < columns; j += WIDTH) {
      *(vector *)(to + j) = load_part(from + j, oar_min(columns - j, WIDTH));
    }
  }
}

ALWAYS_INLINE void pack_square(float *to, const float *from, int64_t stride, int64_t depth,
                               int64_t columns) {
  vector square[WIDTH];
#pragma GCC unroll 16
  for (int i = 0; i < WIDTH; i++) {
    square[i] = i < columns ? load_part(from + i * stride, depth) : (vector){0};
  }
  transpose_square(square);
#pragma GCC unroll 16
  for (int64_t i = 0; i < WIDTH; i++) *(vector *)(to + i * PANEL) = square[i];
}

static void pack_columns(float *to, const float *from, int64_t stride, int64_t depth,
                         int64_t columns) {
  for (int64_t j = 0; j < columns; j += WIDTH) {
    int64_t k = 0;
    for (; columns - j >= WIDTH && depth - k >= WIDTH; k += WIDTH) {
      pack_square(to + k * PANEL + j, from + j * stride + k, stride, WIDTH, WIDTH);
    }
    for (; k < depth; k += WIDTH) {
      pack_square(to + k * PANEL + j, from + j * stride + k, stride, oar_min(depth - k, WIDTH),
                  columns - j);
    }
  }
}

static void place_right(panel_product *p, const float *from, const oar_matrix *right,
                        int64_t columns, float *workspace) {
  p->right = workspace;
  p->right_stride = PANEL;
  if (right->column_stride != 1) {
    pack_columns(workspace, from, right->column_stride, p->depth, columns);
  } else if (columns % WIDTH || (oar_stride_thrashes(right->row_stride) && p->rows > 8L * STRIP)) {
    pack_rows(workspace, PANEL, from, right->row_stride, p->depth, columns);
  } else {
    p->right = from;
    p->right_stride = right->row_stride;
  }
}

static void place_left(panel_product *p, const float *from, const oar_matrix *left, int64_t columns,
                       float *workspace) {
  p->left = from;
  p->left_row_stride = left->row_stride;
  p->left_depth_stride = left->column_stride;
  if (left->row_stride != 1 || !oar_stride_thrashes(left->column_stride) || columns <= PANEL)
    return;
  p->left = workspace;
  p->left_depth_stride = oar_round_up(p->rows, LINE) | LINE;
  pack_rows(workspace, p->left_depth_stride, from, left->column_stride, p->depth, p->rows);
}

void FOR_ISA(oar_gemm)(const oar_gemm *product, oar_prefetch_stack *ahead, void *workspace) {
  const oar_matrix left = product->left, right = product->right;
  const oar_extent extent = product->extent;
  const int64_t depth = product->depth;
  float *right_copy = workspace, *left_copy = right_copy + (ptrdiff_t)PANEL * DEEPEST;
  int64_t slab = oar_round_up(oar_ceil_div(depth, oar_ceil_div(depth, DEEPEST)), LINE);
  int64_t steps = oar_ceil_div(extent.rows, STRIP) * oar_ceil_div(extent.columns, PANEL) * depth;
  if (!ahead->row_end) ahead->pace = pace_for(ahead, steps);
  for (int64_t row = 0; row < extent.rows; row += TALLEST) {
    for (int64_t k = 0; k < depth; k += slab) {
      panel_product p = {.out_stride = product->out_stride,
                         .rows = oar_min(extent.rows - row, TALLEST),
                         .depth = oar_min(depth - k, slab),
                         .accumulates = k > 0 || product->accumulates,
                         .ahead = ahead};
      place_left(&p, (const float *)left.data + row * left.row_stride + k * left.column_stride,
                 &left, extent.columns, left_copy);
      for (int64_t column = 0; column < extent.columns; column += PANEL) {
        int64_t columns = oar_min(extent.columns - column, PANEL);
        const float *from =
            (const float *)right.data + k * right.row_stride + column * right.column_stride;
        place_right(&p, from, &right, columns, right_copy);
        p.out = (float *)product->out + row * p.out_stride + column;
        multiply_panel(&p, oar_ceil_div(columns, WIDTH));
      }
    }
  }
}

#endif  // HAS_WIDE_FMA
