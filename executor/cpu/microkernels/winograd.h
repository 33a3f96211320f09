// The transforms of Winograd's minimal filtering algorithms, after Lavin and Gray. This is a part
// of window_template.h.
//
// Along one axis, for inputs d and weights g, the outputs and the gradient of the weights are
//
//   y  = E' [(N E g) * (B d)]
//   dg = E' N [(E dy) * (B d)]
//
// where ' transposes and * multiplies elementwise. E evaluates a polynomial at some points. With M
// as the polynomial whose roots are the finite points, the row of B for point p has the
// coefficients of M(x) / (x - p), and the diagonal matrix N divides by that polynomial's value at
// p. For the point at infinity, E takes the leading coefficient, and B has the coefficients of M.
//
// The points are 0, one or two pairs of opposite numbers, and infinity. The two pairs that are used
// here round several times less than the usual 1 and 2, and all their powers are exact.
//
// A 2-D transform is applied to a tile's rows and then to its columns. Each lane has one channel.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINOGRAD_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINOGRAD_H_

#include "executor/cpu/microkernels/window_vector.h"

enum { MAX_POINTS = 6 };

// The positive point of a pair. The pair's elements are numbers 2 * pair + 1 and 2 * pair + 2.
ALWAYS_INLINE double point_of(int points, int pair) {
  if (points == 4) return 1;
  return pair == 0 ? 0.75 : 1.5;
}

ALWAYS_INLINE double square_of(int points, int pair) {
  return point_of(points, pair) * point_of(points, pair);
}

// Returns factor * x + y, for a constant factor.
ALWAYS_INLINE vector scale_and_add(double factor, vector x, vector y) {
  if (factor == 1) return x + y;
  if (factor == -1) return y - x;
  return multiply_add(broadcast((TYPE)factor), x, y);
}

// Sets a pair's elements to even + p * odd and even - p * odd.
ALWAYS_INLINE void set_pair(int points, int pair, vector *y, vector even, vector odd) {
  y[2 * pair + 1] = scale_and_add(point_of(points, pair), odd, even);
  y[2 * pair + 2] = scale_and_add(-point_of(points, pair), odd, even);
}

// y = B x
ALWAYS_INLINE void transform_input(int points, vector *y, const vector *x) {
  if (points == 4) {
    y[0] = x[2] - x[0];
    set_pair(points, 0, y, x[2], x[1]);
    y[3] = x[3] - x[1];
    return;
  }
  const double a2 = square_of(points, 0), b2 = square_of(points, 1);
  vector even = scale_and_add(-b2, x[2], x[4]), odd = scale_and_add(-b2, x[1], x[3]);
  y[0] = scale_and_add(a2 * b2, x[0], scale_and_add(-a2, x[2], even));
  set_pair(points, 0, y, even, odd);
  set_pair(points, 1, y, scale_and_add(-a2, x[2], x[4]), scale_and_add(-a2, x[1], x[3]));
  y[5] = scale_and_add(-a2, odd, scale_and_add(-b2, x[3], x[5]));
}

// Evaluates every other one of `count` coefficients, from `first` on, by Horner's rule.
ALWAYS_INLINE vector horner(const vector *x, int first, int count, double square) {
  int last = first + (count - 1 - first) / 2 * 2;
  vector sum = x[last];
  UNROLLED for (int i = last - 2; i >= first; i -= 2) sum = scale_and_add(square, sum, x[i]);
  return sum;
}

// y = E x, for `count` coefficients.
ALWAYS_INLINE void evaluate(int points, int count, vector *y, const vector *x) {
  y[0] = x[0];
  UNROLLED for (int pair = 0; pair < points / 2 - 1; pair++) {
    double square = square_of(points, pair);
    set_pair(points, pair, y, horner(x, 0, count, square), horner(x, 1, count, square));
  }
  y[points - 1] = x[count - 1];
}

// y = E' x, for `count` coefficients.
ALWAYS_INLINE void evaluate_transposed(int points, int count, vector *y, const vector *x) {
  UNROLLED for (int i = 0; i < count; i++) {
    y[i] = i == 0 ? x[0] : x[points - 1];
    UNROLLED for (int pair = 0; pair < points / 2 - 1; pair++) {
      vector plus = x[2 * pair + 1], minus = x[2 * pair + 2];
      vector both = i % 2 ? plus - minus : plus + minus;
      double power = 1;
      UNROLLED for (int j = 0; j < i; j++) power *= point_of(points, pair);
      if (pair == 0 && i > 0 && i < count - 1) {  // Neither 0 nor infinity has a term in this sum.
        y[i] = both * (TYPE)power;
      } else {
        y[i] = scale_and_add(power, both, y[i]);
      }
    }
  }
}

// x = N x
ALWAYS_INLINE void normalize(int points, vector *x) {
  x[0] *= (TYPE)(points == 4 ? -1 : 1 / (square_of(points, 0) * square_of(points, 1)));
  UNROLLED for (int pair = 0; pair < points / 2 - 1; pair++) {
    double value = 2 * square_of(points, pair);
    if (points == 6) value *= square_of(points, pair) - square_of(points, 1 - pair);
    x[2 * pair + 1] *= (TYPE)(1 / value);
    x[2 * pair + 2] *= (TYPE)(1 / value);
  }
}

// Transforms one row or column of a tile, which has `count` elements outside the Winograd domain.
ALWAYS_INLINE void transform_line(oar_winograd_transform transform, int points, int count,
                                  vector *y, vector *x) {
  switch (transform) {
    case OAR_WINOGRAD_FROM_INPUT: transform_input(points, y, x); break;
    case OAR_WINOGRAD_FROM_WEIGHTS:
      evaluate(points, count, y, x);
      normalize(points, y);
      break;
    case OAR_WINOGRAD_FROM_OUTPUT_GRADIENT: evaluate(points, count, y, x); break;
    case OAR_WINOGRAD_TO_OUTPUT: evaluate_transposed(points, count, y, x); break;
    case OAR_WINOGRAD_TO_WEIGHT_GRADIENT:
      normalize(points, x);
      evaluate_transposed(points, count, y, x);
      break;
  }
}

// One vector of channels of a tile, in either domain.
typedef struct {
  TYPE *data;
  int64_t row_stride, column_stride;
  int side;
} tile_view;

// Hides a pointer's value from the compiler, which would otherwise keep the address of each of a
// tile's elements in a variable of its own, and spill them all.
ALWAYS_INLINE TYPE *advance(TYPE *pointer, int64_t stride) {
  pointer += stride;
  __asm__("" : "+r"(pointer));
  return pointer;
}

ALWAYS_INLINE void transform_tile(oar_winograd_transform transform, bool is_2d, int points,
                                  int count, tile_view to, tile_view from, const TYPE *bias) {
  const int from_rows = is_2d ? from.side : 1, to_rows = is_2d ? to.side : 1;
  vector rows[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], column[MAX_POINTS];
  UNROLLED for (int i = 0; i < from_rows; i++) {
    UNROLLED for (int j = 0; j < from.side; j++) {
      line[j] = *(vector *)(from.data + j * from.column_stride);
    }
    transform_line(transform, points, count, rows[i], line);
    from.data = advance(from.data, from.row_stride);
  }
  const vector addend = bias ? *(const vector *)bias : broadcast((TYPE)-0.0);
  UNROLLED for (int j = 0; j < to.side; j++) {
    column[0] = rows[0][j];
    if (is_2d) {
      UNROLLED for (int i = 0; i < from.side; i++) line[i] = rows[i][j];
      transform_line(transform, points, count, column, line);
    }
    UNROLLED for (int i = 0; i < to_rows; i++) {
      if (transform == OAR_WINOGRAD_TO_OUTPUT) column[i] += addend;
      *(vector *)(to.data + i * to.row_stride) = column[i];
    }
    to.data = advance(to.data, to.column_stride);
  }
}

// The arguments but the last must be constants.
ALWAYS_INLINE void transform_tiles(oar_winograd_transform transform, bool is_2d, int points,
                                   int count, const oar_winograd_tiles *original) {
  const oar_winograd_tiles t = *original;  // A local copy cannot alias the stores.
  bool gives_pixels =
      transform == OAR_WINOGRAD_TO_OUTPUT || transform == OAR_WINOGRAD_TO_WEIGHT_GRADIENT;
  for (int64_t tile = 0; tile < t.count; tile++) {
    for (int64_t c = 0; c < t.channels; c += WIDTH) {
      const tile_view pixels = {.data = (TYPE *)t.pixels + t.tile_offsets[tile] + c,
                                .row_stride = t.row_stride,
                                .column_stride = t.column_stride,
                                .side = count};
      const tile_view planes = {.data = (TYPE *)t.planes + tile * t.tile_stride + c,
                                .row_stride = points * t.plane_stride,
                                .column_stride = t.plane_stride,
                                .side = points};
      transform_tile(transform, is_2d, points, count, gives_pixels ? pixels : planes,
                     gives_pixels ? planes : pixels, t.bias ? (const TYPE *)t.bias + c : NULL);
    }
  }
}

// Each case passes constants, and so gets a copy of the loops that is specialised for it.
ALWAYS_INLINE void transform_by(oar_winograd_method method, bool is_2d,
                                oar_winograd_transform transform, const oar_winograd_tiles *tiles) {
  const int points = oar_winograd_points(method);
#define CASE(name, count) \
  case name: transform_tiles(name, is_2d, points, count, tiles); break
  switch (transform) {
    CASE(OAR_WINOGRAD_FROM_INPUT, points);
    CASE(OAR_WINOGRAD_FROM_WEIGHTS, oar_winograd_taps(method));
    CASE(OAR_WINOGRAD_FROM_OUTPUT_GRADIENT, oar_winograd_outputs(method));
    CASE(OAR_WINOGRAD_TO_OUTPUT, oar_winograd_outputs(method));
    CASE(OAR_WINOGRAD_TO_WEIGHT_GRADIENT, oar_winograd_taps(method));
  }
#undef CASE
}

// In one large function, GCC would be slow to compile these, and would spill more.
#define SPECIALISE(name, method)                                                \
  static __attribute__((noinline)) void name(oar_winograd_transform transform,  \
                                             const oar_winograd_tiles *tiles) { \
    if (tiles->is_2d) {                                                         \
      transform_by(method, true, transform, tiles);                             \
    } else {                                                                    \
      transform_by(method, false, transform, tiles);                            \
    }                                                                           \
  }
SPECIALISE(transform_by_f3_2, OAR_WINOGRAD_F3_2)
SPECIALISE(transform_by_f2_3, OAR_WINOGRAD_F2_3)
SPECIALISE(transform_by_f4_3, OAR_WINOGRAD_F4_3)
SPECIALISE(transform_by_f2_5, OAR_WINOGRAD_F2_5)
#undef SPECIALISE

static void winograd(oar_winograd_transform transform, const oar_winograd_tiles *tiles) {
  switch (tiles->method) {
    case OAR_WINOGRAD_F3_2: transform_by_f3_2(transform, tiles); break;
    case OAR_WINOGRAD_F2_3: transform_by_f2_3(transform, tiles); break;
    case OAR_WINOGRAD_F4_3: transform_by_f4_3(transform, tiles); break;
    case OAR_WINOGRAD_F2_5: transform_by_f2_5(transform, tiles); break;
  }
}

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINOGRAD_H_
