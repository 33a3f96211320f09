// The transforms of Winograd's F(2x2, 3x3), after Lavin and Gray. This is a part of
// window_template.h.
//
// For a 4x4 tile of input d and 3x3 weights g, the 2x2 tile of output is
//
//   y = A' [(G g G') * (B' d B)] A
//
// where ' transposes and * multiplies elementwise. The gradient of the weights follows from that:
//
//   dg = G' [(A dy A') * (B' d B)] G
//
// Each transform is separable: the same small matrix is applied to a tile's rows and then to its
// columns. A whole tile is transformed at a time, with one channel in each lane of a vector.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINOGRAD_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINOGRAD_H_

#include "executor/cpu/microkernels/window_vector.h"

// Transforms one row or column of a tile.
ALWAYS_INLINE void transform_1d(oar_winograd_transform transform, vector *y, const vector *x) {
  const TYPE half = (TYPE)0.5;
  switch (transform) {
    case OAR_WINOGRAD_FROM_INPUT:  // y = B' x
      y[0] = x[0] - x[2];
      y[1] = x[1] + x[2];
      y[2] = x[2] - x[1];
      y[3] = x[1] - x[3];
      break;
    case OAR_WINOGRAD_FROM_WEIGHTS:  // y = G x
      y[0] = x[0];
      y[1] = (x[0] + x[2] + x[1]) * half;
      y[2] = (x[0] + x[2] - x[1]) * half;
      y[3] = x[2];
      break;
    case OAR_WINOGRAD_FROM_OUTPUT_GRADIENT:  // y = A x
      y[0] = x[0];
      y[1] = x[0] + x[1];
      y[2] = x[0] - x[1];
      y[3] = -x[1];
      break;
    case OAR_WINOGRAD_TO_OUTPUT:  // y = A' x
      y[0] = x[0] + (x[1] + x[2]);
      y[1] = (x[1] - x[2]) - x[3];
      break;
    case OAR_WINOGRAD_TO_WEIGHT_GRADIENT:  // y = G' x
      y[0] = x[0] + (x[1] + x[2]) * half;
      y[1] = (x[1] - x[2]) * half;
      y[2] = (x[1] + x[2]) * half + x[3];
      break;
  }
}

// Transforms `count` tiles of from_side x from_side elements to tiles of to_side x to_side.
ALWAYS_INLINE void transform_tiles(oar_winograd_transform transform, int to_side, int from_side,
                                   oar_winograd_tiles to, oar_winograd_tiles from, int64_t count,
                                   int64_t channels) {
  for (int64_t tile = 0; tile < count; tile++) {
    for (int64_t c = 0; c < channels; c += WIDTH) {
      const TYPE *in = (const TYPE *)from.data + tile * from.tile_stride + c;
      TYPE *out = (TYPE *)to.data + tile * to.tile_stride + c;
      vector rows[4][4], line[4], column[4];
      UNROLLED for (int i = 0; i < from_side; i++) {
        UNROLLED for (int j = 0; j < from_side; j++) {
          line[j] = *(const vector *)(in + i * from.row_stride + j * from.column_stride);
        }
        transform_1d(transform, rows[i], line);
      }
      UNROLLED for (int j = 0; j < to_side; j++) {
        UNROLLED for (int i = 0; i < from_side; i++) line[i] = rows[i][j];
        transform_1d(transform, column, line);
        UNROLLED for (int i = 0; i < to_side; i++) {
          *(vector *)(out + i * to.row_stride + j * to.column_stride) = column[i];
        }
      }
    }
  }
}

// Each case passes constants, and so gets a copy of the loops that is specialised for it.
static void winograd(oar_winograd_transform transform, const oar_winograd_tiles *to,
                     const oar_winograd_tiles *from, int64_t count, int64_t channels) {
#define CASE(name, to_side, from_side) \
  case name: transform_tiles(name, to_side, from_side, *to, *from, count, channels); break
  switch (transform) {
    CASE(OAR_WINOGRAD_FROM_INPUT, 4, 4);
    CASE(OAR_WINOGRAD_FROM_WEIGHTS, 4, 3);
    CASE(OAR_WINOGRAD_FROM_OUTPUT_GRADIENT, 4, 2);
    CASE(OAR_WINOGRAD_TO_OUTPUT, 2, 4);
    CASE(OAR_WINOGRAD_TO_WEIGHT_GRADIENT, 3, 4);
  }
#undef CASE
}

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINOGRAD_H_
