// The inner loops of convolution and pooling, for float32 or float64. Steps are in elements.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_H_

#include "executor/cpu/microkernels/microkernels.h"

// Products and transforms work on rows that are padded to a multiple of this.
enum { OAR_CHANNEL_PADDING = 16 };

// out[i][j] = bias[j] + the sum over k of left[rows[i] + depths[k]] * right[k][j], a slab of k at a
// time. Two tables of offsets say where every tap of every window is, so that none has to be
// copied.
typedef struct {
  void *out;
  const void *bias;  // NULL for zeros.
  const void *left, *right;
  int64_t step;  // From row to row of `out` and of `right`.
  const int64_t *rows, *depths;
  int64_t row_count, depth, columns;
  bool accumulates;           // The product is added to `out`.
  bool diagonal;              // Column j reads the left factor j elements further on.
  oar_prefetch_stack *ahead;  // Whose ranges have one row each.
} oar_indirect_gemm;

// Winograd's F(2x2, 3x3) takes 4x4 inputs and 3x3 weights to 4x4 factors, and their products to 2x2
// outputs. The gradient of the weights goes the other way round the last two.
typedef enum {
  OAR_WINOGRAD_FROM_INPUT,
  OAR_WINOGRAD_FROM_WEIGHTS,
  OAR_WINOGRAD_FROM_OUTPUT_GRADIENT,
  OAR_WINOGRAD_TO_OUTPUT,
  OAR_WINOGRAD_TO_WEIGHT_GRADIENT,
} oar_winograd_transform;

// A line of squares, each of whose elements is a row of channels.
typedef struct {
  void *data;
  int64_t down, across, next;  // Steps within a square, and to the next.
} oar_winograd_tiles;

// A line of windows whose taps all lie within the wide image.
typedef struct {
  void *wide, *narrow;  // The first window's first tap, and its pixel.
  int32_t *positions;   // Laid out as `narrow`. May be NULL for a sum.
  int64_t count, channels, wide_step, narrow_step;
  int64_t taps[2], tap_steps[2];
  int32_t first_position, positions_across;  // Taps outside the image have positions too.
  bool overwrites;                           // Spreading replaces what is there, and does not add.
  void *residues;  // Laid out as `wide`: what a long spread's sums have rounded off so far.
} oar_pooling_run;

typedef struct oar_window_microkernels {
  void (*copy_rows)(void *to, int64_t to_step, const void *from, int64_t from_step, int64_t rows,
                    int64_t columns);
  bool (*are_finite)(const void *from, int64_t step, int64_t rows, int64_t columns);
  void (*multiply)(const oar_indirect_gemm *product);
  void (*transform)(oar_winograd_transform kind, const oar_winograd_tiles *to,
                    const oar_winograd_tiles *from, int64_t count, int64_t channels);
  void (*maximum)(const oar_pooling_run *line);
  void (*sum)(const oar_pooling_run *line);
  void (*spread)(const oar_pooling_run *line);  // The transpose of that.
  // The same two with compensated sums, for pixels that add up many terms.
  void (*long_sum)(const oar_pooling_run *line);
  void (*long_spread)(const oar_pooling_run *line);
} oar_window_microkernels;

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_H_
