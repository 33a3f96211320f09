// The inner loops. loops/ is compiled once for each instruction set, and each copy fills a table.
// All but `multiply` give the same bits on every one.
#ifndef OARLOCK_EXECUTOR_CPU_LOOPS_H_
#define OARLOCK_EXECUTOR_CPU_LOOPS_H_

#include "passes/schedule.h"

enum { OAR_DTYPE_COUNT = OAR_BOOL + 1, OAR_CACHE_LINE = 64 };

// `uniform` is the argument that is one element and not `count`, or -1. It is not the only one, nor
// a condition. `out` may be the same as an argument.
typedef void oar_map_loop(void *out, const void *const *arguments, int uniform, int64_t count);

typedef void oar_cast_loop(void *out, const void *in, int64_t count);

typedef struct {
  int64_t rows, columns;
} oar_extent;

// Fills a dense matrix from one with strides.
typedef void oar_gather_loop(void *out, const void *in, oar_extent extent, int64_t row_stride,
                             int64_t column_stride);
// Writes a dense matrix to rows that lie apart.
typedef void oar_scatter_loop(void *out, const void *in, oar_extent extent, int64_t row_stride);

// Folds each row of a dense matrix into an element of `out`.
typedef void oar_row_loop(void *out, const void *in, oar_extent extent);
// Folds each column into an element of `totals`, or if `first` replaces that. Floating totals are
// doubles.
typedef void oar_column_loop(void *totals, const void *in, oar_extent extent, bool first);

// In elements.
typedef struct {
  const void *data;
  int64_t row_stride, column_stride;
} oar_matrix;

typedef struct {
  uintptr_t start, end;
} oar_range;

// Memory that will be read soon, last range first. A product is busy with arithmetic, and can
// fetch it meanwhile.
typedef struct {
  int count;
  oar_range ranges[6];
} oar_lookahead;

static inline void oar_look_ahead(oar_lookahead *ahead, const void *start, int64_t bytes) {
  if (ahead->count == OAR_COUNT(ahead->ranges)) return;
  ahead->ranges[ahead->count++] = (oar_range){(uintptr_t)start, (uintptr_t)start + (size_t)bytes};
}

// out = left x right, where `out` has this extent.
typedef struct {
  void *out;
  int64_t out_stride;
  oar_matrix left, right;
  oar_extent extent;
  int64_t depth;
} oar_multiplication;

// What `multiply` needs: rows of `out` padded to a multiple of this, and this much workspace.
enum { OAR_PRODUCT_PADDING = 16, OAR_PRODUCT_WORKSPACE_BYTES = 192 << 10 };

typedef struct {
  oar_map_loop *maps[OAR_DTYPE_COUNT][OAR_MAP_COUNT];
  oar_cast_loop *casts[OAR_DTYPE_COUNT][OAR_DTYPE_COUNT];  // From, then to.
  oar_gather_loop *gathers[OAR_DTYPE_COUNT];
  oar_scatter_loop *scatters[OAR_DTYPE_COUNT];
  oar_row_loop *row_reductions[OAR_DTYPE_COUNT][OAR_MAP_COUNT];
  oar_column_loop *column_reductions[OAR_DTYPE_COUNT][OAR_MAP_COUNT];
} oar_typed_loops;

typedef struct {
  const char *name;
  const oar_typed_loops *typed;
  // Words `first` and on of a Philox stream.
  void (*random_bits)(uint32_t *out, uint64_t key, uint64_t stream, uint64_t first, int64_t count);
  // memcpy() around the cache. Other threads see it only after oar_finish_streams().
  void (*stream)(void *out, const void *in, size_t bytes);
  // A float32 product, each element summed in order of depth. NULL without fused multiply-add.
  void (*multiply)(const oar_multiplication *product, oar_lookahead *ahead, void *workspace);
} oar_loops;

static inline void oar_finish_streams(void) {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

extern const oar_loops oar_loops_baseline, oar_loops_avx2, oar_loops_avx512;

#endif  // OARLOCK_EXECUTOR_CPU_LOOPS_H_
