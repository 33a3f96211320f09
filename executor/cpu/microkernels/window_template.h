// The loops of executor/cpu/microkernels/window.h for one element type. A file includes this once,
// having defined TYPE, a LANE_INTEGER as wide, the name of its FUSED_MULTIPLY_ADD and that of the
// TABLE.
#include "executor/cpu/microkernels/isa.h"

enum {
  WIDTH = VECTOR_BYTES / sizeof(TYPE),
  MOST_VECTORS = VECTOR_BYTES == 64 ? 4 : 2,  // Across a strip of a product.
  MOST_ROWS = 8,                              // Each takes a general register.
  SLAB_BYTES = 24 << 10,                      // Of the right factor, in the first-level cache.
};

typedef TYPE vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(TYPE)), may_alias));
typedef LANE_INTEGER lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t stored_lanes __attribute__((vector_size(WIDTH * 4)));

#define UNROLLED _Pragma("GCC unroll 8")

// These touch no memory beyond so many bytes, which in the common case are a constant whole vector.
ALWAYS_INLINE lanes load_bytes(const void *from, size_t bytes) {
#if VECTOR_BYTES == 64
  if (bytes < 64) return (lanes)_mm512_maskz_loadu_epi32((__mmask16)((1U << bytes / 4) - 1), from);
#elif VECTOR_BYTES == 32
  if (bytes < 32)
    return (lanes)_mm256_maskload_epi32(
        from, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)bytes),
                                 _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28)));
#endif
  lanes values = {0};
  memcpy(&values, from, bytes);
  return values;
}

ALWAYS_INLINE void store_bytes(void *to, lanes values, size_t bytes) {
#if VECTOR_BYTES == 64
  if (bytes < 64) {
    _mm512_mask_storeu_epi32(to, (__mmask16)((1U << bytes / 4) - 1), (__m512i)values);
    return;
  }
#endif
  memcpy(to, &values, bytes);
}

ALWAYS_INLINE vector load(const TYPE *from, int64_t count) {
  return (vector)load_bytes(from, (size_t)count * sizeof(TYPE));
}

ALWAYS_INLINE void store(TYPE *to, vector values, int64_t count) {
  store_bytes(to, (lanes)values, (size_t)count * sizeof(TYPE));
}

ALWAYS_INLINE vector multiply_add(vector a, vector b, vector c) {
#ifdef HAS_WIDE_FMA
#define EXPANDED_INTRINSIC(name) INTRINSIC(name)
  return EXPANDED_INTRINSIC(FUSED_MULTIPLY_ADD)(a, b, c);
#else
  return a * b + c;
#endif
}

static void copy_rows(void *to, int64_t to_step, const void *from, int64_t from_step, int64_t rows,
                      int64_t columns) {
  if (to_step == columns && from_step == columns) columns *= rows, rows = 1;
  for (int64_t row = 0; row < rows; row++) {
    TYPE *out = (TYPE *)to + row * to_step;
    const TYPE *in = (const TYPE *)from + row * from_step;
    int64_t j = 0;
    for (; j + WIDTH <= columns; j += WIDTH) *(vector *)(out + j) = *(const vector *)(in + j);
    if (j < columns) store(out + j, load(in + j, columns - j), columns - j);
  }
}

// A finite number less itself is 0, which has no bits set. Any other gives NaN.
static bool are_finite(const void *from, int64_t step, int64_t rows, int64_t columns) {
  if (step == columns) columns *= rows, rows = 1;
  lanes bits = {0};
  for (int64_t row = 0; row < rows; row++) {
    const TYPE *in = (const TYPE *)from + row * step;
    for (int64_t j = 0; j < columns; j += WIDTH) {
      vector x = j + WIDTH <= columns ? load(in + j, WIDTH) : load(in + j, columns - j);
      bits |= (lanes)(x - x);  // NOLINT(misc-redundant-expression)
    }
  }
  LANE_INTEGER any = 0;
  for (int i = 0; i < WIDTH; i++) any |= bits[i];
  return !any;
}

// ---- Products -----------------------------------------------------------------------------------

// A few lines for each strip: more at once would only wait for each other.
ALWAYS_INLINE void fetch_ahead(oar_prefetch_stack *ahead, int64_t lines) {
  if (!ahead->count) return;
  oar_prefetch_range *range = &ahead->ranges[ahead->count - 1];
  int64_t bytes = oar_min(lines * OAR_CACHE_LINE, range->bytes);
  for (int64_t at = 0; at < bytes; at += OAR_CACHE_LINE) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a range is not tied to an object.
    __builtin_prefetch((const void *)(range->start + (uintptr_t)at), 0, 2);
  }
  range->start += (uintptr_t)bytes;
  range->bytes -= bytes;
  ahead->count -= !range->bytes;
}

// A strip of the result stays in registers while the depth goes by.
ALWAYS_INLINE void multiply_strip(const oar_indirect_gemm *p, int64_t row, int rows, int vectors,
                                  bool diagonal) {
  const TYPE *left[MOST_ROWS], *right = p->right;
  const int64_t step = p->step;
  vector sums[MOST_ROWS][MOST_VECTORS];
  UNROLLED for (int i = 0; i < rows; i++) {
    left[i] = (const TYPE *)p->left + p->rows[row + i];
    UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (vector){0};
  }
  if (p->bias) {
    UNROLLED for (int i = 0; i < rows; i++) {
      UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = ((const vector *)p->bias)[j];
    }
  }
  fetch_ahead(p->ahead, oar_min(4 + p->depth * vectors / 16, 16));
  for (const int64_t *k = p->depths, *end = k + p->depth; k < end; k++, right += step) {
    UNROLLED for (int i = 0; i < rows; i++) {
      UNROLLED for (int j = 0; j < vectors; j++) {
        vector factor = left[i][*k] - (vector){0};
        if (diagonal) factor = ((const vector *)(left[i] + *k))[j];
        sums[i][j] = multiply_add(factor, ((const vector *)right)[j], sums[i][j]);
      }
    }
  }
  TYPE *out = (TYPE *)p->out + row * step;
  if (p->accumulates) {
    UNROLLED for (int i = 0; i < rows; i++) {
      UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += ((vector *)(out + i * step))[j];
    }
  }
  UNROLLED for (int i = 0; i < rows; i++) {
    UNROLLED for (int j = 0; j < vectors; j++)((vector *)(out + i * step))[j] = sums[i][j];
  }
}

ALWAYS_INLINE void multiply_strips(const oar_indirect_gemm *p, int vectors, bool diagonal) {
  const int strip = vectors == MOST_VECTORS ? 6 : MOST_ROWS;
  int64_t row = 0;
  // A strip of one or two rows mostly waits for its own sums, so the last rows are shared evenly.
  for (; p->row_count - row >= strip + 3 || p->row_count - row == strip; row += strip) {
    multiply_strip(p, row, strip, vectors, diagonal);
  }
  for (; p->row_count - row >= 4 && p->row_count - row != 6 && p->row_count - row != 9; row += 4) {
    multiply_strip(p, row, 4, vectors, diagonal);
  }
  for (; p->row_count - row >= 3; row += 3) multiply_strip(p, row, 3, vectors, diagonal);
  for (; row < p->row_count; row++) multiply_strip(p, row, 1, vectors, diagonal);
}

static __attribute__((noinline)) void multiply_panel(const oar_indirect_gemm *p, int64_t vectors) {
  if (p->diagonal) {
    multiply_strips(p, 1, true);
    return;
  }
  switch (vectors) {
    case 1: multiply_strips(p, 1, false); break;
#if VECTOR_BYTES == 64
    case 2: multiply_strips(p, 2, false); break;
    case 3: multiply_strips(p, 3, false); break;
#endif
    default: multiply_strips(p, MOST_VECTORS, false);
  }
}

static void multiply(const oar_indirect_gemm *product) {
  const int64_t panel = product->diagonal ? WIDTH : WIDTH * MOST_VECTORS;
  const int64_t deepest =
      oar_min(SLAB_BYTES / (product->step * (int64_t)sizeof(TYPE)), OAR_LONGEST_PLAIN_SUM);
  const int64_t depth = product->depth;
  const int64_t slab =
      depth <= deepest ? deepest : oar_ceil_div(depth, oar_ceil_div(depth, deepest));
  for (int64_t k = 0; k < depth || !k; k += slab) {
    for (int64_t j = 0; j < product->columns; j += panel) {
      oar_indirect_gemm p = *product;
      p.out = (TYPE *)p.out + j;
      p.bias = p.bias && !k ? (const TYPE *)p.bias + j : NULL;
      p.accumulates |= k > 0;
      p.left = (const TYPE *)p.left + (p.diagonal ? j : 0);
      p.right = (const TYPE *)p.right + k * p.step + j;
      p.depths += k;
      p.depth = oar_min(slab, depth - k);
      multiply_panel(&p, oar_ceil_div(oar_min(panel, p.columns - j), WIDTH));
    }
  }
}

// ---- Winograd's transforms ----------------------------------------------------------------------

ALWAYS_INLINE void transform_line(oar_winograd_transform kind, vector *y, const vector *x) {
  const TYPE half = (TYPE)0.5;
  switch (kind) {
    case OAR_WINOGRAD_FROM_INPUT:
      y[0] = x[0] - x[2], y[1] = x[1] + x[2], y[2] = x[2] - x[1], y[3] = x[1] - x[3];
      break;
    case OAR_WINOGRAD_FROM_WEIGHTS:
      y[0] = x[0], y[1] = (x[0] + x[2] + x[1]) * half, y[2] = (x[0] + x[2] - x[1]) * half,
      y[3] = x[2];
      break;
    case OAR_WINOGRAD_FROM_OUTPUT_GRADIENT:
      y[0] = x[0], y[1] = x[0] + x[1], y[2] = x[0] - x[1], y[3] = -x[1];
      break;
    case OAR_WINOGRAD_TO_OUTPUT: y[0] = x[0] + (x[1] + x[2]), y[1] = (x[1] - x[2]) - x[3]; break;
    case OAR_WINOGRAD_TO_WEIGHT_GRADIENT:
      y[0] = x[0] + (x[1] + x[2]) * half, y[1] = (x[1] - x[2]) * half,
      y[2] = (x[1] + x[2]) * half + x[3];
      break;
  }
}

ALWAYS_INLINE void transform_squares(oar_winograd_transform kind, int to_side, int from_side,
                                     oar_winograd_tiles to, oar_winograd_tiles from, int64_t count,
                                     int64_t channels) {
  for (int64_t square = 0; square < count; square++) {
    for (int64_t c = 0; c < channels; c += WIDTH) {
      const TYPE *in = (const TYPE *)from.data + square * from.next + c;
      TYPE *out = (TYPE *)to.data + square * to.next + c;
      vector rows[4][4], line[4], column[4];
      UNROLLED for (int i = 0; i < from_side; i++) {
        UNROLLED for (int j = 0; j < from_side; j++) {
          line[j] = *(const vector *)(in + i * from.down + j * from.across);
        }
        transform_line(kind, rows[i], line);
      }
      UNROLLED for (int j = 0; j < to_side; j++) {
        UNROLLED for (int i = 0; i < from_side; i++) line[i] = rows[i][j];
        transform_line(kind, column, line);
        UNROLLED for (int i = 0; i < to_side; i++) {
          *(vector *)(out + i * to.down + j * to.across) = column[i];
        }
      }
    }
  }
}

static void transform(oar_winograd_transform kind, const oar_winograd_tiles *to,
                      const oar_winograd_tiles *from, int64_t count, int64_t channels) {
#define CASE(name, to_side, from_side) \
  case name: transform_squares(name, to_side, from_side, *to, *from, count, channels); break
  switch (kind) {
    CASE(OAR_WINOGRAD_FROM_INPUT, 4, 4);
    CASE(OAR_WINOGRAD_FROM_WEIGHTS, 4, 3);
    CASE(OAR_WINOGRAD_FROM_OUTPUT_GRADIENT, 4, 2);
    CASE(OAR_WINOGRAD_TO_OUTPUT, 2, 4);
    CASE(OAR_WINOGRAD_TO_WEIGHT_GRADIENT, 3, 4);
  }
#undef CASE
}

// ---- Pooling ------------------------------------------------------------------------------------

ALWAYS_INLINE lanes load_positions(const int32_t *from, int64_t count) {
  lanes loaded = load_bytes(from, (size_t)count * sizeof *from);
  stored_lanes positions;
  memcpy(&positions, &loaded, sizeof positions);
  return __builtin_convertvector(positions, lanes);
}

ALWAYS_INLINE void store_positions(int32_t *to, lanes positions, int64_t count) {
  stored_lanes narrowed = __builtin_convertvector(positions, stored_lanes);
  memcpy(&positions, &narrowed, sizeof narrowed);
  store_bytes(to, positions, (size_t)count * sizeof *to);
}

ALWAYS_INLINE lanes choose(lanes mask, lanes chosen, lanes otherwise) {
  return (mask & chosen) | (~mask & otherwise);
}

// The zeros of the taps that were not picked stay zeros, even beside a NaN.
ALWAYS_INLINE vector if_picked(vector values, lanes positions, int32_t position) {
  return (vector)((positions == position) & (lanes)values);
}

// The carry of ops/primitive/summation.h.
ALWAYS_INLINE void carry(vector *total, vector *recent) {
  vector sum = *total + *recent, error = OAR_ROUNDING_ERROR(*total, *recent, sum);
  *total = sum;
  *recent = (vector)((error == error) & (lanes)error);  // NOLINT(misc-redundant-expression)
}

typedef enum { MAXIMUM, SUM, LONG_SUM, SPREAD, LONG_SPREAD } pooling;

ALWAYS_INLINE void spread_to(pooling how, const oar_pooling_run *l, TYPE *tap, vector share,
                             int64_t count) {
  if (how == SPREAD) {
    if (!l->overwrites) share += load(tap, count);
    store(tap, share, count);
    return;
  }
  TYPE *residue = (TYPE *)l->residues + (tap - (TYPE *)l->wide);
  vector total = load(tap, count), recent = share + load(residue, count);
  carry(&total, &recent);
  store(tap, total, count);
  store(residue, recent, count);
}

ALWAYS_INLINE void pool_vector(pooling how, const oar_pooling_run *l, TYPE *wide, int64_t at,
                               int64_t count, int64_t high, int64_t across) {
  TYPE *narrow = (TYPE *)l->narrow + at;
  bool picks = how != MAXIMUM && l->positions;
  lanes positions = picks ? load_positions(l->positions + at, count) : (lanes){0} - 1;
  bool spreads = how == SPREAD || how == LONG_SPREAD;
  vector total = spreads ? load(narrow, count) : (vector){0}, carried = {0};
  for (int32_t i = 0; i < high; i++) {
    for (int32_t j = 0; j < across; j++) {
      TYPE *tap = wide + i * l->tap_steps[0] + j * l->tap_steps[1];
      int32_t position = l->first_position + i * l->positions_across + j;
      if (spreads) {
        spread_to(how, l, tap, picks ? if_picked(total, positions, position) : total, count);
        continue;
      }
      vector x = load(tap, count);
      if (how != MAXIMUM) {
        total += picks ? if_picked(x, positions, position) : x;
        if (how == LONG_SUM && (i * across + j + 1) % OAR_SUM_BLOCK == 0) carry(&carried, &total);
        continue;
      }
      // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
      lanes wins = i || j ? (x > total) | (x != x) : (lanes){0} - 1;
      total = (vector)choose(wins, (lanes)x, (lanes)total);
      positions = choose(wins, (lanes){0} + position, positions);
    }
  }
  if (how == LONG_SUM) total += carried;
  if (!spreads) store(narrow, total, count);
  if (how == MAXIMUM) store_positions(l->positions + at, positions, count);
}

ALWAYS_INLINE void pool_line(pooling how, const oar_pooling_run *line) {
  const oar_pooling_run l = *line;  // No store can change this copy.
  for (int64_t pixel = 0; pixel < l.count; pixel++) {
    TYPE *wide = (TYPE *)l.wide + pixel * l.wide_step;
    int64_t at = pixel * l.narrow_step, c = 0;
    // The smallest square window has so little work that its loops would cost as much again.
    for (; l.taps[0] == 2 && l.taps[1] == 2 && c + WIDTH <= l.channels; c += WIDTH) {
      pool_vector(how, &l, wide + c, at + c, WIDTH, 2, 2);
    }
    for (; c + WIDTH <= l.channels; c += WIDTH) {
      pool_vector(how, &l, wide + c, at + c, WIDTH, l.taps[0], l.taps[1]);
    }
    if (c < l.channels)
      pool_vector(how, &l, wide + c, at + c, l.channels - c, l.taps[0], l.taps[1]);
  }
}

static void maximum(const oar_pooling_run *line) { pool_line(MAXIMUM, line); }
static void sum(const oar_pooling_run *line) { pool_line(SUM, line); }
static void spread(const oar_pooling_run *line) { pool_line(SPREAD, line); }
static void long_sum(const oar_pooling_run *line) { pool_line(LONG_SUM, line); }
static void long_spread(const oar_pooling_run *line) { pool_line(LONG_SPREAD, line); }

const oar_window_microkernels FOR_ISA(TABLE) = {
    .copy_rows = copy_rows,
    .are_finite = are_finite,
    .multiply = multiply,
    .transform = transform,
    .maximum = maximum,
    .sum = sum,
    .spread = spread,
    .long_sum = long_sum,
    .long_spread = long_spread,
};
