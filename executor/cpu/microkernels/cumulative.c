// The microkernels of cumsum and cumprod, which run down the columns of a matrix.
//
// Each column takes its terms strictly in order, in a 64-bit accumulator. A parallel prefix sum
// would reorder them, and a running sum of positive terms could then fall. Vectors go across the
// columns instead.
#include "executor/cpu/microkernels/isa.h"
#include "ops/primitive/summation.h"

// Defines the running fold of elements of type T, with accumulators of type Wide.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_RUNNING(name, T, Wide, operator, identity)                               \
  ALWAYS_INLINE void name(T *out, const T *in, oar_extent extent, int64_t row_stride) { \
    Wide running[OAR_CUMULATIVE_COLUMNS];                                               \
    for (int64_t j = 0; j < extent.columns; j++) running[j] = identity;                 \
    for (int64_t row = 0, at = 0; row < extent.rows; row++, at += row_stride) {         \
      INDEPENDENT for (int64_t j = 0; j < extent.columns; j++) {                        \
        running[j] = running[j] operator in[at + j];                                    \
        out[at + j] = (T)running[j];                                                    \
      }                                                                                 \
    }                                                                                   \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_RUNNING(sums_float32, float, double, +, 0)
DEFINE_RUNNING(sums_int64, uint64_t, uint64_t, +, 0)
DEFINE_RUNNING(products_float32, float, double, *, 1)
DEFINE_RUNNING(products_float64, double, double, *, 1)
DEFINE_RUNNING(products_int64, uint64_t, uint64_t, *, 1)

// No type is wider than float64, so its sums are compensated.
ALWAYS_INLINE void sums_float64(double *out, const double *in, oar_extent extent,
                                int64_t row_stride) {
  double totals[OAR_CUMULATIVE_COLUMNS], recent[OAR_CUMULATIVE_COLUMNS];
  for (int64_t j = 0; j < extent.columns; j++) totals[j] = recent[j] = 0;
  for (int64_t row = 0, at = 0; row < extent.rows; row++, at += row_stride) {
    INDEPENDENT for (int64_t j = 0; j < extent.columns; j++) {
      recent[j] += in[at + j];
      out[at + j] = totals[j] + recent[j];
    }
    if ((row + 1) % OAR_SUM_BLOCK) continue;
    for (int64_t j = 0; j < extent.columns; j++) oar_carry_float64(&totals[j], &recent[j]);
  }
}

// A single column gets a specialised copy, in which its accumulator stays in a register.
#define DEFINE_MICROKERNEL(name)                                               \
  static void name##_microkernel(void *out, const void *in, oar_extent extent, \
                                 int64_t row_stride) {                         \
    if (extent.columns == 1) {                                                 \
      name(out, in, (oar_extent){extent.rows, 1}, row_stride);                 \
    } else {                                                                   \
      name(out, in, extent, row_stride);                                       \
    }                                                                          \
  }

DEFINE_MICROKERNEL(sums_float32)
DEFINE_MICROKERNEL(sums_float64)
DEFINE_MICROKERNEL(sums_int64)
DEFINE_MICROKERNEL(products_float32)
DEFINE_MICROKERNEL(products_float64)
DEFINE_MICROKERNEL(products_int64)

const oar_cumulative_microkernels FOR_ISA(oar_cumulative_microkernels) = {
    .sums = {[OAR_FLOAT32] = sums_float32_microkernel,
             [OAR_FLOAT64] = sums_float64_microkernel,
             [OAR_INT64] = sums_int64_microkernel},
    .products = {[OAR_FLOAT32] = products_float32_microkernel,
                 [OAR_FLOAT64] = products_float64_microkernel,
                 [OAR_INT64] = products_int64_microkernel},
};
