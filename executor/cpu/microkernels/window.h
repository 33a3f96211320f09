// The microkernels of convolution and pooling, which exist for float32 and for float64.
//
// Images are channels-last, and every microkernel here is vectorised along the channels. A tap is
// one position within a window. Strides and offsets are in elements.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_H_

#include <stdbool.h>
#include <stdint.h>

#include "executor/cpu/microkernels/prefetch.h"

// The indirect GEMM and the Winograd transforms read and write whole vectors, so their rows of
// channels are padded to a multiple of this.
enum { OAR_CHANNEL_PADDING = 16 };

// A GEMM whose left operand is reached through two indirection buffers:
//
//   out[i][j] = bias[j] + the sum over k of left[row_offsets[i] + k_offsets[k]] * right[k][j]
//
// For a convolution, one buffer locates each window and the other each tap within a window. The
// windows are thus read where they lie, and no im2col matrix is built.
typedef struct {
  void *out;
  const void *bias;  // NULL for no bias.
  const void *left, *right;
  int64_t stride;  // The distance from one row to the next, in both `out` and `right`.
  const int64_t *row_offsets, *k_offsets;
  int64_t rows, k, columns;
  bool accumulates;  // Whether the result is added to `out`, instead of replacing it.
  // Whether each column has an input channel of its own: column j then adds j to the left offset.
  bool depthwise;
  oar_prefetch_stack *prefetches;  // Each of its ranges must be a single row.
} oar_indirect_gemm;

// The transforms of Winograd's F(2x2, 3x3), which winograd.h defines. Each takes a square tile to
// another, and every tile in the Winograd domain is 4x4.
typedef enum {
  OAR_WINOGRAD_FROM_INPUT,            // From 4x4 input pixels.
  OAR_WINOGRAD_FROM_WEIGHTS,          // From 3x3 weights.
  OAR_WINOGRAD_FROM_OUTPUT_GRADIENT,  // From the gradient of 2x2 output pixels.
  OAR_WINOGRAD_TO_OUTPUT,             // To 2x2 output pixels.
  OAR_WINOGRAD_TO_WEIGHT_GRADIENT,    // To the gradient of 3x3 weights.
} oar_winograd_transform;

// A sequence of square tiles. Each element of a tile is a contiguous run of channels.
typedef struct {
  void *data;
  int64_t row_stride, column_stride;  // The strides within a tile.
  int64_t tile_stride;                // The distance from one tile to the next.
} oar_winograd_tiles;

// A run of pooling windows that lie side by side. The caller clips the windows to the image, so
// every tap that is described here can be accessed.
typedef struct {
  void *image;   // The first tap of the first window, in the image that is not pooled.
  void *pooled;  // The first window's pixel in the pooled image.
  // For each element of `pooled`, which tap of its window holds the maximum. `maximum` writes the
  // positions. The others use only the tap at that position, or every tap if this is NULL.
  int32_t *positions;
  int64_t count, channels;
  int64_t image_stride, pooled_stride;  // The distances from one window to the next.
  int64_t taps[2], tap_strides[2];      // Down a window, and across it.
  // Positions number the taps of the whole window in row-major order, with those that were clipped.
  int32_t first_position;  // The position of the tap at `image`.
  int32_t window_width;    // The width of the whole window.
  bool overwrites;         // Whether `unpool` replaces what `image` holds, instead of adding to it.
  // What the sums of `long_unpool` have rounded off so far. It has the layout of `image`.
  void *rounding_errors;
} oar_pooling_run;

typedef struct {
  // Copies a matrix, and touches nothing beyond the end of a row.
  void (*copy_rows)(void *to, int64_t to_stride, const void *from, int64_t from_stride,
                    int64_t rows, int64_t columns);
  // Whether a matrix is free of infinities and NaNs.
  bool (*are_finite)(const void *from, int64_t stride, int64_t rows, int64_t columns);
  void (*indirect_gemm)(const oar_indirect_gemm *gemm);
  // Applies a Winograd transform to `count` tiles.
  void (*winograd)(oar_winograd_transform transform, const oar_winograd_tiles *to,
                   const oar_winograd_tiles *from, int64_t count, int64_t channels);

  // Max pooling, which also writes the positions.
  void (*maximum)(const oar_pooling_run *run);
  // Sum pooling.
  void (*sum)(const oar_pooling_run *run);
  // The transpose of `sum`, which adds each pooled element to the taps of its window.
  void (*unpool)(const oar_pooling_run *run);
  // `sum` and `unpool` with compensated summation, for pixels that add up many terms.
  void (*long_sum)(const oar_pooling_run *run);
  void (*long_unpool)(const oar_pooling_run *run);
} oar_window_microkernels;

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_H_
