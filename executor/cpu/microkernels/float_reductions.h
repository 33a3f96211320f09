// The reductions of float32 that the compiler does not vectorise well by itself. typed.c includes
// them in its table.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_FLOAT_REDUCTIONS_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_FLOAT_REDUCTIONS_H_

#include <math.h>

#include "executor/cpu/microkernels/isa.h"
#include "executor/cpu/microkernels/transpose.h"
#include "ops/primitive/summation.h"

enum {
  // The accumulators of a row's reduction. They fill the widest vector of float32, and narrower
  // instruction sets use as many, so that all of them add in the same order.
  LANES = 16,
  // The longest row that is summed without halving. Each accumulator then takes one block of terms.
  SHORT_ROW = LANES * OAR_SUM_BLOCK,
  STRIP_VECTORS = 8,  // The most vectors of column sums that are kept in registers at a time.
};

// ---- Columns ------------------------------------------------------------------------------------

typedef double wide_vector __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));

ALWAYS_INLINE wide_vector load_widened(const float *x) {
#if VECTOR_BYTES == 64
  return _mm512_cvtps_pd(_mm256_loadu_ps(x));
#elif VECTOR_BYTES == 32
  return _mm256_cvtps_pd(_mm_loadu_ps(x));
#else
  return (wide_vector){x[0], x[1]};
#endif
}

// Adds the columns from `column` on to their totals, in strips of this many vectors, whose sums
// stay in registers. Meanwhile it prefetches the next matrix. Returns the first column that is
// left.
ALWAYS_INLINE int64_t add_strips(double *totals, const float *in, oar_extent extent, int64_t column,
                                 int vectors) {
  const int64_t width = VECTOR_BYTES / sizeof(double), ahead = extent.rows * extent.columns;
  for (; column + vectors * width <= extent.columns; column += vectors * width) {
    wide_vector sums[STRIP_VECTORS], *own = (wide_vector *)(totals + column);
    for (int i = 0; i < vectors; i++) sums[i] = own[i];
    for (int64_t row = 0; row < extent.rows; row++) {
      const float *x = in + row * extent.columns + column;
#pragma GCC unroll 8
      for (int i = 0; i < vectors; i++) {
        sums[i] += load_widened(x + i * width);
        uintptr_t next = (uintptr_t)(x + i * width) + (uintptr_t)ahead * sizeof *x;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie beyond the buffer.
        if (i * width % LANES == 0) __builtin_prefetch((const void *)next, 0, 2);
      }
    }
    for (int i = 0; i < vectors; i++) own[i] = sums[i];
  }
  return column;
}

// The columns of float32 are summed in float64.
static void add_columns_float32(void *out, const void *in, oar_extent extent, int64_t rows_before) {
  double *totals = out;
  const float *x = in;
  for (int64_t i = 0; !rows_before && i < extent.columns; i++) totals[i] = -0.0;
  int64_t column = add_strips(totals, x, extent, 0, STRIP_VECTORS);
  column = add_strips(totals, x, extent, column, 4);
  column = add_strips(totals, x, extent, column, 2);
  column = add_strips(totals, x, extent, column, 1);
  for (int64_t row = 0; row < extent.rows && column < extent.columns; row++) {
    for (int64_t i = column; i < extent.columns; i++) totals[i] += x[row * extent.columns + i];
  }
}

// ---- Rows ---------------------------------------------------------------------------------------
//
// A row is folded into LANES interleaved accumulators, which a tree then combines. The trees of
// WIDTH rows are taken together, after a transpose. A long sum is pairwise down to SHORT_ROW terms.

#ifdef HAS_WIDE_FMA

typedef int32_t lane_bits __attribute__((vector_size(VECTOR_BYTES)));

// The instructions for an extremum give `total` if either is NaN. All ones are a NaN too.
ALWAYS_INLINE vector fold(oar_map map, vector total, vector x) {
  if (map == OAR_MAP_add) return total + x;
  vector extremum =
      map == OAR_MAP_maximum ? INTRINSIC(max_ps)(x, total) : INTRINSIC(min_ps)(x, total);
  return (vector)((lane_bits)extremum | (x != x));  // NOLINT(misc-redundant-expression)
}

// Folds a row into one vector.
ALWAYS_INLINE vector fold_short_row(oar_map map, const float *x, int64_t count) {
  enum { PARTS = LANES / WIDTH };
  const float identity = map == OAR_MAP_add ? 0 : map == OAR_MAP_maximum ? -INFINITY : INFINITY;
  const vector identities = (vector){0} + identity;
  lane_bits positions = {0};
  for (int i = 0; i < WIDTH; i++) positions[i] = i;

  vector totals[PARTS];
  for (int i = 0; i < PARTS; i++) totals[i] = identities;
  for (; count >= LANES; count -= LANES, x += LANES) {
    for (int i = 0; i < PARTS; i++) totals[i] = fold(map, totals[i], ((const vector *)x)[i]);
  }
  for (int i = 0; i < PARTS && count > 0; i++, count -= WIDTH) {
    lane_bits padding = (positions >= (int)count) & (lane_bits)identities;
    vector rest = load_partial(x + (int64_t)i * WIDTH, oar_min(count, WIDTH));
    totals[i] = fold(map, totals[i], (vector)((lane_bits)rest | padding));
  }
  return PARTS == 1 ? totals[0] : fold(map, totals[0], totals[PARTS - 1]);
}

// Folds the lanes of each of WIDTH vectors, which are from rows of `count` terms. Lane i of the
// result is from vector i. A few terms need no tree, and are taken in order.
ALWAYS_INLINE vector fold_lanes(oar_map map, vector *rows, int64_t count) {
  transpose_in_registers(rows);
  if (count <= LANES / 2) {
    for (int64_t i = 1; i < count; i++) rows[0] = fold(map, rows[0], rows[i]);
    return rows[0];
  }
#pragma GCC unroll 4
  for (int half = WIDTH / 2; half; half /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < half; i++) rows[i] = fold(map, rows[i], rows[half + i]);
  }
  return rows[0];
}

// Sums a row into eight lanes, which AVX2 and AVX-512 can then add up in the same order.
static __m256 sum_long_row(const float *x, int64_t count) {
  if (count > SHORT_ROW) {
    int64_t half = count / 2 / LANES * LANES;
    __m256 first = sum_long_row(x, half);
    return first + sum_long_row(x + half, count - half);
  }
  const vector sums = fold_short_row(OAR_MAP_add, x, count);
#if VECTOR_BYTES == 64
  return _mm512_castps512_ps256(sums) + _mm512_extractf32x8_ps(sums, 1);
#else
  return sums;
#endif
}

ALWAYS_INLINE void reduce_float_rows(oar_map map, float *out, const float *x, oar_extent extent) {
  for (int64_t first = 0; first < extent.rows; first += WIDTH) {
    int64_t count = oar_min(extent.rows - first, WIDTH);
    vector rows[WIDTH];
    for (int64_t i = 0; i < WIDTH; i++) {
      rows[i] = i < count ? fold_short_row(map, x + (first + i) * extent.columns, extent.columns)
                          : (vector){0};
    }
    store_partial(out + first, fold_lanes(map, rows, extent.columns), count);
  }
}

static void add_rows_float32(void *out, const void *in, oar_extent extent) {
  if (extent.columns <= SHORT_ROW) {
    reduce_float_rows(OAR_MAP_add, out, in, extent);
    return;
  }
  for (int64_t row = 0; row < extent.rows; row++) {
    __m256 s = sum_long_row((const float *)in + row * extent.columns, extent.columns);
    ((float *)out)[row] = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
  }
}

static void maximum_rows_float32(void *out, const void *in, oar_extent extent) {
  reduce_float_rows(OAR_MAP_maximum, out, in, extent);
}

static void minimum_rows_float32(void *out, const void *in, oar_extent extent) {
  reduce_float_rows(OAR_MAP_minimum, out, in, extent);
}

#endif  // HAS_WIDE_FMA

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_FLOAT_REDUCTIONS_H_
