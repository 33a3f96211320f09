// Defines an oar_window_microkernels table for one element type. A source file includes this
// template once, after defining:
//
//   TYPE                the element type
//   LANE_INTEGER        the signed integer type of the same size
//   FUSED_MULTIPLY_ADD  the name of the x86 intrinsic for TYPE, without its prefix
//   TABLE               the name of the table
//
// It may also define PACK_WEIGHTS and UNPACK_WEIGHTS, to replace the scalar code for those.
#include "executor/cpu/microkernels/depthwise.h"
#include "executor/cpu/microkernels/indirect_gemm.h"
#include "executor/cpu/microkernels/pooling.h"
#include "executor/cpu/microkernels/window_vector.h"
#include "executor/cpu/microkernels/winograd.h"

static void copy_rows(void *to, int64_t to_stride, const void *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
  if (to_stride == columns && from_stride == columns) {  // Rows without gaps are one long row.
    columns *= rows;
    rows = 1;
  }
  for (int64_t row = 0; row < rows; row++) {
    TYPE *out = (TYPE *)to + row * to_stride;
    const TYPE *in = (const TYPE *)from + row * from_stride;
    int64_t j = 0;
    for (; j + WIDTH <= columns; j += WIDTH) *(vector *)(out + j) = *(const vector *)(in + j);
    if (j < columns) store(out + j, load(in + j, columns - j), columns - j);
  }
}

// x - x is 0 if x is finite and NaN if it is not, so any bit that is set shows a bad element.
static bool are_finite(const void *from, int64_t stride, int64_t rows, int64_t columns) {
  if (stride == columns) {
    columns *= rows;
    rows = 1;
  }
  lanes bits = {0};
  for (int64_t row = 0; row < rows; row++) {
    const TYPE *in = (const TYPE *)from + row * stride;
    for (int64_t j = 0; j < columns; j += WIDTH) {
      vector x = j + WIDTH <= columns ? load(in + j, WIDTH) : load(in + j, columns - j);
      bits |= (lanes)(x - x);  // NOLINT(misc-redundant-expression)
    }
  }
  LANE_INTEGER any = 0;
  for (int i = 0; i < WIDTH; i++) any |= bits[i];
  return !any;
}

#ifndef PACK_WEIGHTS
#define PACK_WEIGHTS pack_weights
#define UNPACK_WEIGHTS unpack_weights

static void pack_weights(const oar_weight_layouts *w) {
  for (int64_t j = 0; j < w->rows; j++) {
    TYPE *row = (TYPE *)w->packed + w->row_offsets[j];
    for (int64_t c = 0; c < w->channels; c++)
      row[c] = ((TYPE *)w->stored)[c * w->channel_stride + j];
  }
}

static void unpack_weights(const oar_weight_layouts *w) {
  for (int64_t j = 0; j < w->rows; j++) {
    const TYPE *row = (TYPE *)w->packed + w->row_offsets[j];
    for (int64_t c = 0; c < w->channels; c++)
      ((TYPE *)w->stored)[c * w->channel_stride + j] = row[c];
  }
}
#endif

const oar_window_microkernels FOR_ISA(TABLE) = {
    .copy_rows = copy_rows,
    .are_finite = are_finite,
    .pack_weights = PACK_WEIGHTS,
    .unpack_weights = UNPACK_WEIGHTS,
    .indirect_gemm = indirect_gemm,
    .winograd = winograd,
    .depthwise = depthwise,
    .depthwise_weight_gradient = depthwise_weight_gradient,
    .maximum = maximum,
    .sum = sum,
    .unpool = unpool,
    .long_sum = long_sum,
    .long_unpool = long_unpool,
};
