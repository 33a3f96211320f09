// The GEMM, the packing and the softmax of fused attention. attention.h says what each one does.
#include "executor/cpu/microkernels/attention.h"

#include <math.h>

#include "executor/cpu/microkernels/isa.h"
#include "executor/cpu/microkernels/transpose.h"

#ifndef HAS_WIDE_FMA
typedef float vector __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
enum { WIDTH = VECTOR_BYTES / 4 };
#endif

// Comparing two vectors gives one of these, with all ones for true.
typedef int32_t lanes __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));

enum { BLOCK = OAR_QUERY_BLOCK, GROUP = OAR_COLUMN_GROUP };

#define UNROLLED _Pragma("GCC unroll 16")
#define AT(address) (*(vector *)(address))

// ---- Vectors ------------------------------------------------------------------------------------

ALWAYS_INLINE vector broadcast(float x) { return x - (vector){0}; }

ALWAYS_INLINE vector multiply_add(vector a, vector b, vector c) {
#ifdef HAS_WIDE_FMA
  return INTRINSIC(fmadd_ps)(a, b, c);
#else
  return a * b + c;
#endif
}

ALWAYS_INLINE vector choose(lanes condition, vector if_true, vector if_false) {
  return (vector)((condition & (lanes)if_true) | (~condition & (lanes)if_false));
}

// Gives `b` if either is NaN.
ALWAYS_INLINE vector larger(vector a, vector b) {
#ifdef INTRINSIC
  return INTRINSIC(max_ps)(a, b);
#else
  return choose(a > b, a, b);
#endif
}

// Zeroes the lanes whose word lacks the bit.
ALWAYS_INLINE vector keep_if(lanes words, uint32_t bit, vector x) {
#if VECTOR_BYTES == 64
  return _mm512_maskz_mov_ps(_mm512_test_epi32_mask((__m512i)words, _mm512_set1_epi32((int)bit)),
                             x);
#else
  return (vector)(~((words & (int32_t)bit) == 0) & (lanes)x);
#endif
}

// A minimax polynomial for 2^f, where |f| <= 1/2. Its relative error is under 1e-7.
ALWAYS_INLINE vector power_of_fraction(vector f) {
  static const float coefficients[] = {9.67151299e-3F, 5.55073358e-2F, 0.240222424F, 0.693147004F,
                                       1};
  vector sum = broadcast(1.32647273e-3F);
  UNROLLED for (size_t i = 0; i < OAR_COUNT(coefficients); i++) {
    sum = multiply_add(sum, f, broadcast(coefficients[i]));
  }
  return sum;
}

// e^x for x <= 0, as 2^n 2^f. The rounding of x log2(e) grows with |x|, but the result shrinks
// much faster, so a softmax needs no more careful range reduction.
ALWAYS_INLINE vector exp_of_nonpositive(vector x) {
  x *= (float)M_LOG2E;
#if VECTOR_BYTES == 64
  vector f = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);  // 0 for -inf.
  return _mm512_scalef_ps(power_of_fraction(f), x - f);
#else
  // Adding this even number rounds ties as AVX-512 does, and leaves n + 126 in the low bits.
  const float rounder = 0x1.8p23F + 126;
  typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
  x = larger(broadcast(-127), x);
  vector shifted = x + rounder;
  return power_of_fraction(x - (shifted - rounder)) * (vector)(((words)shifted + 1) << 23);
#endif
}

// ---- GEMM ---------------------------------------------------------------------------------------

enum {
  TILE_VECTORS = VECTOR_BYTES == 64 ? 4 : 2,
  // A register tile of fewer vectors has more rows, to keep enough multiply-adds in flight.
  WIDE_TILE_ROWS = 6,
  NARROW_TILE_ROWS = 8,
};

// Adds the terms of one k to a register tile. The assembly holds the compiler to this order.
ALWAYS_INLINE void update_tile(vector sums[][TILE_VECTORS], const float *left, int64_t row_stride,
                               const float *right, int rows, int vectors) {
  vector columns[TILE_VECTORS];
  UNROLLED for (int j = 0; j < vectors; j++) columns[j] = ((const vector *)right)[j];
  UNROLLED for (int i = 0; i < rows; i++) {
    vector element = broadcast(left[i * row_stride]);
    UNROLLED for (int j = 0; j < vectors; j++) {
#ifdef HAS_WIDE_FMA
      __asm__ volatile("vfmadd231ps %1, %2, %0" : "+v"(sums[i][j]) : "v"(element), "v"(columns[j]));
#else
      sums[i][j] += element * columns[j];
#endif
    }
  }
}

// Computes the register tile at the start of the GEMM, and moves the GEMM past its rows. `rows` and
// `vectors` must be constants.
ALWAYS_INLINE void multiply_tile(oar_gemm *g, oar_prefetch_list *prefetches, int rows,
                                 int vectors) {
  vector sums[NARROW_TILE_ROWS][TILE_VECTORS];
  UNROLLED for (int i = 0; i < rows; i++) {
    UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (vector){0};
  }
  const float *left = g->left.data, *right = g->right.data;
  oar_prefetch_strip *strip = &prefetches->strips[prefetches->next];
  uintptr_t line = strip->next;
  int64_t k = g->k;
  for (; k >= 2; k -= 2) {
    if (line < strip->end) {
      // NOLINTBEGIN(performance-no-int-to-ptr): the address may lie beyond any object.
      __builtin_prefetch((const void *)line, 0, 2);
      __builtin_prefetch((const void *)(line + OAR_CACHE_LINE), 0, 2);
      // NOLINTEND(performance-no-int-to-ptr)
      line += strip->stride;
    }
    UNROLLED for (int repeat = 0; repeat < 2; repeat++) {
      update_tile(sums, left, g->left.row_stride, right, rows, vectors);
      left += g->left.column_stride;
      right += g->right.row_stride;
      __asm__("" : "+r"(left), "+r"(right));
    }
  }
  if (k) update_tile(sums, left, g->left.row_stride, right, rows, vectors);
  strip->next = line;
  if (line >= strip->end && prefetches->next + 1 < prefetches->count) prefetches->next++;

  float *out = g->out;
  UNROLLED for (int i = 0; i < rows; i++) {
    vector *row = (vector *)out;
    if (g->accumulates) UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += row[j];
    UNROLLED for (int j = 0; j < vectors; j++) row[j] = sums[i][j];
    out += g->out_stride;
    __asm__("" : "+r"(out));
  }
  g->out = out;
  g->left.data = (const float *)g->left.data + rows * g->left.row_stride;
  g->extent.rows -= rows;
}

ALWAYS_INLINE void multiply_panel(oar_gemm g, oar_prefetch_list *prefetches, int vectors) {
  int rows = vectors == TILE_VECTORS ? WIDE_TILE_ROWS : NARROW_TILE_ROWS;
  // Two tiles of 4 rows keep the multipliers busier than one of 6 and one of 2.
  while (g.extent.rows >= rows && (rows == NARROW_TILE_ROWS || g.extent.rows != 8)) {
    multiply_tile(&g, prefetches, rows, vectors);
  }
  while (g.extent.rows >= 4) multiply_tile(&g, prefetches, 4, vectors);
  while (g.extent.rows >= 1) multiply_tile(&g, prefetches, 1, vectors);
}

static void multiply(const oar_gemm *gemm, oar_prefetch_list *prefetches) {
  for (int64_t column = 0; column < gemm->extent.columns; column += (int64_t)TILE_VECTORS * WIDTH) {
    oar_gemm panel = *gemm;
    panel.out = (float *)gemm->out + column;
    panel.right.data = (const float *)gemm->right.data + column;
    switch ((gemm->extent.columns - column) / WIDTH) {
#if VECTOR_BYTES == 64
      case 1: multiply_panel(panel, prefetches, 1); break;
      case 2: multiply_panel(panel, prefetches, 2); break;
      case 3: multiply_panel(panel, prefetches, 3); break;
#endif
      default: multiply_panel(panel, prefetches, TILE_VECTORS);
    }
  }
}

// ---- Packing ------------------------------------------------------------------------------------

static void copy(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                 oar_extent extent, bool pads) {
  enum { ROWS = 8 };  // The rows are short, so the inner loop runs down a few of them.
  int64_t whole = extent.columns / WIDTH * WIDTH;
  int64_t end = pads ? oar_round_up(extent.columns, GROUP) : extent.columns;
  for (int64_t row = 0; row < extent.rows; row += ROWS) {
    int64_t rows = oar_min(extent.rows - row, ROWS);
    for (int64_t j = 0; j < whole; j += WIDTH) {
      const float *source = from + row * from_stride + j;
      float *target = to + row * to_stride + j;
      UNROLLED for (int64_t i = 0; i < rows; i++) {
        AT(target + i * to_stride) = *(const vector *)(source + i * from_stride);
      }
    }
  }
  for (int64_t j = whole; j < end; j += WIDTH) {
    int64_t read = oar_max(extent.columns - j, 0), written = oar_min(end - j, WIDTH);
    for (int64_t row = 0; row < extent.rows; row++) {
      const float *source = from + row * from_stride + whole;
#ifdef HAS_WIDE_FMA
      store_partial(to + row * to_stride + j, load_partial(source, read), written);
#else
      for (int64_t i = 0; i < written; i++) to[row * to_stride + j + i] = i < read ? source[i] : 0;
#endif
    }
  }
}

// Transposes a square of WIDTH rows and columns, of which only `read` exists. The rest counts as
// `padding`. Only `written` of the result is stored.
ALWAYS_INLINE void transpose_square(float *to, int64_t to_stride, oar_extent written,
                                    const float *from, int64_t from_stride, oar_extent read,
                                    float padding) {
#ifdef HAS_WIDE_FMA
  vector square[WIDTH];
  UNROLLED for (int i = 0; i < WIDTH; i++) {
    square[i] =
        i < read.rows ? load_partial(from + i * from_stride, read.columns) : broadcast(padding);
  }
  transpose_in_registers(square);
  UNROLLED for (int i = 0; i < WIDTH; i++) {
    if (i < written.rows) store_partial(to + i * to_stride, square[i], written.columns);
  }
#else
  for (int64_t i = 0; i < written.rows; i++) {
    for (int64_t j = 0; j < written.columns; j++) {
      to[i * to_stride + j] = j < read.rows ? from[j * from_stride + i] : padding;
    }
  }
#endif
}

// Writes `columns` of each row of the transpose, which may be more than `extent.rows`.
static void transpose(float *to, int64_t to_stride, int64_t columns, const float *from,
                      int64_t from_stride, oar_extent extent, float padding) {
  const oar_extent whole = {WIDTH, WIDTH};
  for (int64_t i = 0; i < columns; i += WIDTH) {
    for (int64_t j = 0; j < extent.columns; j += WIDTH) {
      const oar_extent read = {extent.rows - i, oar_min(extent.columns - j, WIDTH)};
      const oar_extent written = {read.columns, oar_min(columns - i, WIDTH)};
      float *target = to + j * to_stride + i;
      const float *source = from + (read.rows > 0 ? i * from_stride + j : 0);
      if (read.rows >= WIDTH && read.columns == WIDTH) {
        transpose_square(target, to_stride, whole, source, from_stride, whole, padding);
      } else {
        transpose_square(target, to_stride, written, source, from_stride, read, padding);
      }
    }
  }
}

static void transpose_in(float *block, const float *from, int64_t stride, oar_extent extent,
                         float padding) {
  transpose(block, BLOCK, oar_round_up(extent.rows, GROUP), from, stride, extent, padding);
}

static void transpose_out(float *to, int64_t stride, const float *block, oar_extent extent) {
  transpose(to, stride, extent.columns, block, BLOCK, (oar_extent){extent.columns, extent.rows}, 0);
}

static void scale_columns(float *block, oar_extent extent, const float *factors) {
  for (int64_t column = 0; column < extent.columns; column += WIDTH) {
    const vector factor = *(const vector *)(factors + column);
    for (int64_t row = 0; row < extent.rows; row++) AT(block + row * BLOCK + column) *= factor;
  }
}

ALWAYS_INLINE void read_mask_rows(float *to, int64_t stride, oar_mask_terms mask, oar_extent extent,
                                  bool adds) {
  for (int64_t query = 0; query < extent.rows; query++, to += stride) {
    if (mask.is_bool) {
      const uint8_t *row = (const uint8_t *)mask.data + query * mask.query_stride;
      INDEPENDENT for (int64_t key = 0; key < extent.columns; key++) {
        float term = row[key * mask.key_stride] ? mask.if_true : mask.if_false;
        to[key] = (adds ? to[key] : 0) + term;
      }
    } else {
      const float *row = (const float *)mask.data + query * mask.query_stride;
      INDEPENDENT for (int64_t key = 0; key < extent.columns; key++) {
        to[key] = (adds ? to[key] : 0) + row[key * mask.key_stride];
      }
    }
  }
}

static void read_mask(float *to, int64_t stride, const oar_mask_terms *mask, oar_extent extent,
                      bool adds) {
  oar_mask_terms contiguous = *mask;
  contiguous.key_stride = 1;
  if (mask->key_stride != 1) {
    read_mask_rows(to, stride, *mask, extent, adds);
  } else if (adds) {
    read_mask_rows(to, stride, contiguous, extent, true);
  } else {
    read_mask_rows(to, stride, contiguous, extent, false);
  }
}

// ---- Softmax ------------------------------------------------------------------------------------

#define EACH_COLUMN(column, tile) \
  for (int64_t column = (tile).first_column; (column) < (tile).end_column; (column) += WIDTH)
#define EACH_KEY(key, tile) for (int64_t key = (tile).first_key; (key) < (tile).end_key; (key)++)

static void mask_diagonal(const oar_score_tile *tile) {
  static const float positions[GROUP] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const oar_score_tile t = *tile;
  for (int column = 0; column < GROUP; column += WIDTH) {
    vector ahead = *(const vector *)(positions + column);  // Of each query, past the key.
    EACH_KEY(key, t) {
      vector *scores = &AT(t.scores + key * BLOCK + t.first_column + column);
      *scores = choose(ahead < 0, broadcast(-INFINITY), *scores);
      ahead -= 1;
    }
  }
}

static bool is_below(const oar_score_tile *tile, const float *bounds) {
  EACH_COLUMN(column, *tile) {
    const vector bound = *(const vector *)(bounds + column);
    lanes all = ~(lanes){0};
    EACH_KEY(key, *tile) all &= AT(tile->scores + key * BLOCK + column) < bound;
    for (int i = 0; i < WIDTH; i++) {
      if (!all[i]) return false;
    }
  }
  return true;
}

static void find_largest(const oar_score_tile *tile, oar_softmax_statistics *statistics) {
  const oar_score_tile t = *tile;
  EACH_COLUMN(column, t) {
    vector largest = AT(statistics->largest + column);
    const float *at = t.scores + t.first_key * BLOCK + column;
    int64_t keys = t.end_key - t.first_key;
    // Four keys at a time shorten the chain of comparisons. A NaN may be lost or kept here, since
    // its exponential spoils the sum anyway.
    for (; keys >= 4; keys -= 4, at += 4L * BLOCK) {
      vector first = larger(AT(at), AT(at + BLOCK));
      largest = larger(larger(first, larger(AT(at + 2L * BLOCK), AT(at + 3L * BLOCK))), largest);
    }
    for (; keys > 0; keys--, at += BLOCK) largest = larger(AT(at), largest);
    AT(statistics->largest + column) = largest;
  }
}

// Zeroes the lanes of `x` that dropout drops at this key.
ALWAYS_INLINE vector dropped(const oar_score_tile *t, int64_t key, int64_t column, vector x) {
  const uint32_t *words = t->dropout_mask + (uint64_t)key / OAR_KEYS_PER_MASK_WORD * BLOCK;
  return keep_if(*(const lanes *)(words + column), 1U << (uint64_t)key % OAR_KEYS_PER_MASK_WORD, x);
}

ALWAYS_INLINE void exponentiate_tile(oar_score_tile t, oar_softmax_statistics *statistics,
                                     bool is_backward, bool drops) {
  EACH_COLUMN(column, t) {
    const vector largest = AT(statistics->largest + column);
    vector sum = {0}, weighted_sum = {0};
    _Pragma("GCC unroll 2") EACH_KEY(key, t) {
      int64_t at = key * BLOCK + column;
      vector e = exp_of_nonpositive(AT(t.scores + at) - largest);
      sum += e;
      AT(t.scores + at) = drops && !is_backward ? dropped(&t, key, column, e) : e;
      if (!is_backward) continue;
      if (drops)
        AT(t.gradients + at) = dropped(&t, key, column, AT(t.gradients + at) * t.dropout_scale);
      weighted_sum = multiply_add(e, AT(t.gradients + at), weighted_sum);
    }
    AT(statistics->sums + column) += sum;
    AT(statistics->weighted_sums + column) += weighted_sum;
  }
}

static void exponentiate(const oar_score_tile *tile, oar_softmax_statistics *statistics) {
  if (tile->gradients && tile->dropout_mask) {
    exponentiate_tile(*tile, statistics, true, true);
  } else if (tile->gradients) {
    exponentiate_tile(*tile, statistics, true, false);
  } else if (tile->dropout_mask) {
    exponentiate_tile(*tile, statistics, false, true);
  } else {
    exponentiate_tile(*tile, statistics, false, false);
  }
}

// With probabilities p and their gradient g, the gradient of the scaled scores is
// p * (g - sum(p * g)). That needs p before dropout, so p is dropped last.
static void differentiate(const oar_score_tile *tile, const oar_softmax_statistics *statistics,
                          float scale) {
  const oar_score_tile t = *tile;
  EACH_COLUMN(column, t) {
    const vector reciprocal = *(const vector *)(statistics->sums + column);
    const vector mean = *(const vector *)(statistics->weighted_sums + column) * reciprocal;
    EACH_KEY(key, t) {
      int64_t at = key * BLOCK + column;
      vector p = AT(t.scores + at) * reciprocal;
      AT(t.gradients + at) = p * (AT(t.gradients + at) - mean) * scale;
      AT(t.scores + at) = t.dropout_mask ? dropped(&t, key, column, p * t.dropout_scale) : p;
    }
  }
}

const oar_attention_microkernels FOR_ISA(oar_attention_microkernels) = {
    .multiply = multiply,
    .copy = copy,
    .transpose_in = transpose_in,
    .transpose_out = transpose_out,
    .scale_columns = scale_columns,
    .read_mask = read_mask,
    .mask_diagonal = mask_diagonal,
    .is_below = is_below,
    .find_largest = find_largest,
    .exponentiate = exponentiate,
    .differentiate = differentiate,
};
