// The microkernels of convolution and pooling, which exist for float32 and for float64.
//
// Images are channels-last, and every microkernel here is vectorised along the channels. A tap is
// one position within a window. Strides and offsets are in elements.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_H_

#include <stdbool.h>
#include <stdint.h>

// The indirect GEMM and the Winograd transforms read and write whole vectors, so their rows of
// channels are padded to a multiple of this.
enum { OAR_CHANNEL_PADDING = 16 };

// The addresses that a GEMM prefetches as it goes, one at each step along K. The run that was
// pushed last is fetched first. A stack starts as all zeros, and belongs to one task.
typedef struct {
  int count;
  struct oar_prefetch_run {
    uintptr_t next;
    int64_t steps, pace;  // The addresses that are left, and the bytes from one to the next.
  } runs[24];
} oar_prefetch_runs;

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
  // The GEMM is repeated for this many sets of matrices, which lie at the given distances.
  int64_t batch, out_step, left_step, right_step;
  oar_prefetch_runs *prefetches;
} oar_indirect_gemm;

// Weights in two layouts. Element j of channel c is at stored[c * channel_stride + j], and at
// packed[row_offsets[j] + c]. Unpacking may read a vector beyond a packed row.
typedef struct {
  void *stored, *packed;
  const int64_t *row_offsets;
  int64_t channel_stride;
  int64_t channels, rows;
} oar_weight_layouts;

// Winograd's F(outputs, taps) computes that many outputs of a kernel of that many taps, from
// outputs + taps - 1 products. It is applied along one axis, or along both.
typedef enum {
  OAR_WINOGRAD_F3_2,
  OAR_WINOGRAD_F2_3,
  OAR_WINOGRAD_F4_3,
  OAR_WINOGRAD_F2_5,
} oar_winograd_method;

static inline int oar_winograd_outputs(oar_winograd_method method) {
  if (method == OAR_WINOGRAD_F3_2) return 3;
  return method == OAR_WINOGRAD_F4_3 ? 4 : 2;
}

static inline int oar_winograd_taps(oar_winograd_method method) {
  if (method == OAR_WINOGRAD_F3_2) return 2;
  return method == OAR_WINOGRAD_F2_5 ? 5 : 3;
}

static inline int oar_winograd_points(oar_winograd_method method) {
  return oar_winograd_outputs(method) + oar_winograd_taps(method) - 1;
}

// The transforms, which winograd.h defines. In the Winograd domain a tile has an element for each
// point, on each axis.
typedef enum {
  OAR_WINOGRAD_FROM_INPUT,            // From the pixels that a tile's windows cover.
  OAR_WINOGRAD_FROM_WEIGHTS,          // From the taps.
  OAR_WINOGRAD_FROM_OUTPUT_GRADIENT,  // From the gradient of a tile's outputs.
  OAR_WINOGRAD_TO_OUTPUT,             // To a tile's outputs.
  OAR_WINOGRAD_TO_WEIGHT_GRADIENT,    // To the gradient of the taps.
} oar_winograd_transform;

// A sequence of tiles in both domains. Each element of a tile is a contiguous run of channels.
typedef struct {
  oar_winograd_method method;
  bool is_2d;  // Otherwise a tile is a single row.
  int64_t count, channels;

  void *pixels;                       // Or the weights.
  const int64_t *tile_offsets;        // Where each tile starts in `pixels`.
  int64_t row_stride, column_stride;  // The strides within such a tile.
  const void *bias;                   // What OAR_WINOGRAD_TO_OUTPUT adds to each pixel, or NULL.

  // A plane is a matrix that holds one element of every transformed tile, in a row for each.
  void *planes;
  int64_t plane_stride, tile_stride;
} oar_winograd_tiles;

// A tap on one axis of a depthwise convolution.
typedef struct {
  int64_t x_offset, weight_offset;
  int64_t first, end;  // The windows for which the tap lies inside x.
} oar_depthwise_tap;

enum { OAR_DEPTHWISE_STRIP = 8 };  // The windows that the microkernels take at a time.

// Some consecutive windows in one row of a depthwise convolution. With a tap from each axis, window
// i reads x at x_start + i * x_stride plus both taps' offsets.
typedef struct {
  const void *x;
  void *output;      // The pixel of window `first` in the result, or in the result's gradient.
  void *weights;     // Or the sums that are their gradient.
  const void *bias;  // NULL for no bias.
  int64_t x_start, x_stride, output_stride, channels;
  int64_t first, end;
  const oar_depthwise_tap *taps[2];  // Down a window, as far as they are inside x, and across it.
  int64_t tap_counts[2];
  // The taps across come in runs of this many, which read consecutive windows' pixels and so share
  // their loads. It is 1, 3, 5 or 7. Only 1 is safe for a weight gradient if x is not finite.
  int run_length;
  // How far ahead of each window x is prefetched, and how far ahead its output is.
  int64_t x_prefetches[4], x_prefetch_count, output_prefetch;
} oar_depthwise_row;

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
  // Copy weights from their stored layout to their packed one, and back.
  void (*pack_weights)(const oar_weight_layouts *weights);
  void (*unpack_weights)(const oar_weight_layouts *weights);
  void (*indirect_gemm)(const oar_indirect_gemm *gemm);
  void (*winograd)(oar_winograd_transform transform, const oar_winograd_tiles *tiles);
  void (*depthwise)(const oar_depthwise_row *row);
  // Adds the row's terms to the weights' gradient.
  void (*depthwise_weight_gradient)(const oar_depthwise_row *row);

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
