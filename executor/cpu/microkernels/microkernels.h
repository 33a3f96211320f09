// The inner loops. loops/ is compiled once for each instruction set, and each copy fills a table.
// Those that have fused multiply-add give the same bits.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_MICROKERNELS_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_MICROKERNELS_H_

#include "ops/primitive/summation.h"
#include "passes/schedule/schedule.h"

enum { OAR_DTYPE_COUNT = OAR_BOOL + 1, OAR_CACHE_LINE = 64 };

// `uniform` is the argument that is one element and not `count`, or -1. It is not the only one, nor
// a condition. `out` may be the same as an argument.
typedef void oar_map_microkernel(void *out, const void *const *arguments, int uniform,
                                 int64_t count);

typedef void oar_cast_microkernel(void *out, const void *in, int64_t count);

typedef struct {
  int64_t rows, columns;
} oar_extent;

// Fills a dense matrix from one with strides.
typedef void oar_load_microkernel(void *out, const void *in, oar_extent extent, int64_t row_stride,
                                  int64_t column_stride);
// Writes a dense matrix to rows that lie apart.
typedef void oar_store_microkernel(void *out, const void *in, oar_extent extent,
                                   int64_t row_stride);

// Folds each row of a dense matrix into an element of `out`.
typedef void oar_reduce_rows_microkernel(void *out, const void *in, oar_extent extent);
// Folds each column into an element of `totals`, or if `first` replaces that. Floating totals are
// doubles, and are followed by room for as many again.
typedef void oar_reduce_columns_microkernel(void *totals, const void *in, oar_extent extent,
                                            bool first);

// The carry of ops/primitive/summation.h, for each element.
typedef void oar_carry_microkernel(void *totals, void *recent, int64_t count);

// Runs down each of at most OAR_CUMULATIVE_COLUMNS columns. Both matrices have this stride.
enum { OAR_CUMULATIVE_COLUMNS = 256 };
typedef void oar_cumulative_microkernel(void *out, const void *in, oar_extent extent,
                                        int64_t row_stride);

// In elements.
typedef struct {
  const void *data;
  int64_t row_stride, column_stride;
} oar_matrix;

// Rows of bytes that lie `stride` apart.
typedef struct {
  uintptr_t start;
  int64_t rows, bytes, stride;
} oar_prefetch_range;

// Memory that will be needed soon, last range first. A product is busy with arithmetic, and can
// fetch it meanwhile.
typedef struct {
  int count;
  oar_prefetch_range ranges[12];
  // The product's own, which start as 0: where it is in a row, and its bytes for each step.
  uintptr_t next, row_end, pace;
} oar_prefetch_stack;

static inline void oar_push_prefetch(oar_prefetch_stack *ahead, const void *start, oar_extent bytes,
                                     int64_t stride) {
  if (ahead->count == OAR_COUNT(ahead->ranges)) return;
  if (stride == bytes.columns) bytes = (oar_extent){1, bytes.rows * bytes.columns};
  ahead->ranges[ahead->count++] =
      (oar_prefetch_range){(uintptr_t)start, bytes.rows, bytes.columns, stride};
}

// out = left x right, where `out` has this extent.
typedef struct {
  void *out;
  int64_t out_stride;
  oar_matrix left, right;
  oar_extent extent;
  int64_t depth;
  bool accumulates;  // The product is added to `out`.
} oar_gemm;

// Rows of floats that are so far apart fall in too few cache sets to stay there, and are copied.
static inline bool oar_stride_thrashes(int64_t stride) { return stride % 128 == 0; }

// What `multiply` needs: rows of `out` padded to a multiple of this, and this much workspace.
enum { OAR_GEMM_ROW_PADDING = 16, OAR_GEMM_PACKING_BYTES = 192 << 10 };

// Attention's scores, with a row for each key and a column for each query, as is all else here.
enum { OAR_QUERY_BLOCK = 32 };
typedef struct {
  float *scores;        // They become the probabilities, after dropout.
  float *slopes;        // NULL, or the gradient of those, which becomes that of the scores.
  const float *bias;    // NULL, or what is added to the scaled scores.
  const uint8_t *kept;  // NULL, or dropout's mask, with four keys' bytes together in each column.
  int64_t keys;
  int64_t diagonal;  // Column i sees the keys up to diagonal + i.
  float scale, gain;
} oar_score_block;

typedef struct {
  oar_map_microkernel *maps[OAR_DTYPE_COUNT][OAR_MAP_COUNT];
  oar_cast_microkernel *casts[OAR_DTYPE_COUNT][OAR_DTYPE_COUNT];  // From, then to.
  oar_load_microkernel *gathers[OAR_DTYPE_COUNT];
  oar_store_microkernel *scatters[OAR_DTYPE_COUNT];
  oar_reduce_rows_microkernel *row_reductions[OAR_DTYPE_COUNT][OAR_MAP_COUNT];
  oar_reduce_columns_microkernel *column_reductions[OAR_DTYPE_COUNT][OAR_MAP_COUNT];
  oar_carry_microkernel *carries[OAR_DTYPE_COUNT];
} oar_typed_microkernels;

typedef struct {
  oar_cumulative_microkernel *sums[OAR_DTYPE_COUNT], *products[OAR_DTYPE_COUNT];
} oar_cumulative_microkernels;

typedef struct {
  const char *name;
  int simd_width;  // The float32 lanes of a vector.
  const oar_typed_microkernels *typed;
  const oar_cumulative_microkernels *cumulative;
  // Words `first` and on of a Philox stream.
  void (*random_bits)(uint32_t *out, uint64_t key, uint64_t stream, uint64_t first, int64_t count);
  // memcpy() around the cache. Other threads see it only after oar_fence_streaming_stores().
  void (*stream)(void *out, const void *in, size_t bytes);
  // A float32 product, summed a slab of depth at a time. NULL without fused multiply-add.
  void (*multiply)(const oar_gemm *product, oar_prefetch_stack *ahead, void *workspace);
  void (*attention_softmax)(const oar_score_block *block);
  const struct oar_window_microkernels *windows[2];  // For float32 and float64.
} oar_microkernels;

static inline void oar_fence_streaming_stores(void) {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

extern const oar_microkernels oar_microkernels_baseline, oar_microkernels_avx2,
    oar_microkernels_avx512;

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_MICROKERNELS_H_
