// The CPU's microkernels: the vectorised inner loops from which its kernels are built.
//
// This folder is compiled once for each instruction set (baseline, AVX2 and AVX-512), and each copy
// fills in one oar_microkernels table. The instruction sets that have fused multiply-add give the
// same bits, because no microkernel lets the order of a sum depend on the width of a vector.
//
// Microkernels keep no state and allocate nothing, so any number of threads may call them at once.
// Strides are in elements.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_MICROKERNELS_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_MICROKERNELS_H_

#include "executor/cpu/microkernels/prefetch.h"
#include "executor/cpu/microkernels/window.h"
#include "framework/ir/tensor.h"
#include "ops/primitive/scalar_maps.h"

// The size of a table that is indexed by oar_dtype.
enum { OAR_DTYPE_COUNT = OAR_BOOL + 1 };

// The size of a matrix.
typedef struct {
  int64_t rows, columns;
} oar_extent;

// ---- Elementwise maps, copies and reductions ----------------------------------------------------

enum { OAR_NO_UNIFORM_ARGUMENT = -1 };

// Applies an elementwise map to `count` elements. `out` may be the same array as an argument.
//
// `uniform` is the index of an argument that is a single element to broadcast, or else
// OAR_NO_UNIFORM_ARGUMENT. A unary map's argument and the condition of `where` cannot be uniform.
typedef void oar_map_microkernel(void *out, const void *const *arguments, int uniform,
                                 int64_t count);

// Converts `count` elements from one type to another.
typedef void oar_cast_microkernel(void *out, const void *in, int64_t count);

// Copies a strided matrix to a dense one. A stride of 0 broadcasts.
typedef void oar_load_microkernel(void *out, const void *in, oar_extent extent, int64_t row_stride,
                                  int64_t column_stride);

// Copies a dense matrix to one whose rows start `row_stride` apart.
typedef void oar_store_microkernel(void *out, const void *in, oar_extent extent,
                                   int64_t row_stride);

// Reduces each row of a dense matrix to one element of `out`.
typedef void oar_reduce_rows_microkernel(void *out, const void *in, oar_extent extent);

// Reduces each column of a dense matrix into its element of `totals`, which has `rows_before` terms
// already. The totals of a floating type are doubles. A sum of float64 is compensated: its totals
// are followed by as many recent sums, and are complete only after a last carry.
typedef void oar_reduce_columns_microkernel(void *totals, const void *in, oar_extent extent,
                                            int64_t rows_before);

// Does the carry of compensated summation (ops/primitive/summation.h) on `count` sums.
typedef void oar_carry_microkernel(void *totals, void *recent, int64_t count);

// The microkernels that exist for each element type. A combination that no op needs is NULL.
typedef struct {
  oar_map_microkernel *maps[OAR_DTYPE_COUNT][OAR_MAP_COUNT];
  oar_cast_microkernel *casts[OAR_DTYPE_COUNT][OAR_DTYPE_COUNT];  // Indexed [from][to].
  oar_load_microkernel *loads[OAR_DTYPE_COUNT];
  oar_store_microkernel *stores[OAR_DTYPE_COUNT];
  oar_reduce_rows_microkernel *row_reductions[OAR_DTYPE_COUNT][OAR_MAP_COUNT];
  oar_reduce_columns_microkernel *column_reductions[OAR_DTYPE_COUNT][OAR_MAP_COUNT];
  oar_carry_microkernel *carries[OAR_DTYPE_COUNT];
} oar_typed_microkernels;

// ---- Cumulative sums and products ---------------------------------------------------------------

// The most columns that one call takes. Their accumulators are on the stack, in the L1 cache.
enum { OAR_CUMULATIVE_COLUMNS = 256 };

// Writes the running sum or product down each column. `out` and `in` both have `row_stride`, which
// is negative to run backwards.
typedef void oar_cumulative_microkernel(void *out, const void *in, oar_extent extent,
                                        int64_t row_stride);

typedef struct {
  oar_cumulative_microkernel *sums[OAR_DTYPE_COUNT], *products[OAR_DTYPE_COUNT];
} oar_cumulative_microkernels;

// ---- GEMM ---------------------------------------------------------------------------------------

// A strided matrix that is only read. At least one of its strides is 1.
typedef struct {
  const void *data;
  int64_t row_stride, column_stride;
} oar_matrix;

// The element type of both operands of the GEMM microkernel. Its sums and its result are float32.
typedef enum {
  OAR_GEMM_FLOAT32,
  OAR_GEMM_FLOAT16,
  OAR_GEMM_BFLOAT16,
  // bfloat16, by the dot products of AVX-512 BF16, which the processor must have. While subnormals
  // are flushed to zero, this gives the same bits as OAR_GEMM_BFLOAT16.
  OAR_GEMM_BFLOAT16_DOT,
} oar_gemm_operands;

enum { OAR_AMX_SQUARE = 32 };

// The tile registers of Intel's AMX (executor/cpu/kernels/amx.h). A lane is a pair of bfloat16.
typedef struct {
  // A thread configures the tiles before it multiplies, and releases them afterwards.
  void (*configure)(void), (*release)(void);
  // Sets a dense square of OAR_AMX_SQUARE sums a side to left[side, lanes] x right[lanes, side]. It
  // takes the lanes up to a multiple of 16.
  void (*multiply)(float *sums, const float *left, int64_t left_stride, const float *right,
                   int64_t right_stride, int64_t lanes);
} oar_amx;

// One general matrix multiplication (GEMM): out[M, N] = left[M, K] x right[K, N].
typedef struct oar_gemm {
  void *out;
  int64_t out_stride;  // The distance from one row of `out` to the next.
  oar_matrix left, right;
  oar_extent extent;  // M and N.
  int64_t k;
  bool accumulates;               // Whether the result is added to `out`, instead of replacing it.
  bool is_part_of_very_long_sum;  // See OAR_VERY_LONG_K.

  // The rest is for the GEMM microkernel alone.
  oar_gemm_operands operands;
  // If this is not NULL, AVX-512 does OAR_GEMM_BFLOAT16_DOT by these tiles, which round otherwise.
  const oar_amx *amx;
  // `right` is what pack_gemm_right() gave, from an even row and a multiple of 64 columns on.
  bool right_is_packed;
  bool prefetches_operands;  // Whether they are large, and may not be in the L2 cache.
  // If so, the GEMM that will probably run next, or NULL. Its first blocks are prefetched too.
  const struct oar_gemm *next;
} oar_gemm;

enum {
  // The GEMM microkernel stores whole vectors, so rows of `out` are padded to a multiple of this.
  OAR_GEMM_ROW_PADDING = 16,
  // The memory in which the GEMM microkernel packs its operands.
  OAR_GEMM_PACKING_BYTES = 192 << 10,
};

// Whether rows of floats that lie `stride` apart evict each other. A multiple of 512 bytes maps all
// the rows to a few sets of the L1 cache, so such an operand is worth packing.
static inline bool oar_stride_thrashes(int64_t stride) { return stride % 128 == 0; }

// ---- Attention ----------------------------------------------------------------------------------

// The queries in a block of scores: four AVX-512 vectors. More would reuse each key more often, but
// would crowd the cache. attention.h has the microkernels that work on such a block.
enum { OAR_QUERY_BLOCK = 64 };

// Dropout's mask for a block has a bit for each score, which is set if the probability is kept. It
// is [keys / OAR_KEYS_PER_MASK_WORD, OAR_QUERY_BLOCK] words, with the first key in the lowest bit.
enum { OAR_KEYS_PER_MASK_WORD = 32 };

// The part of a Philox stream from which such a mask is drawn.
typedef struct {
  uint64_t key, stream;
  uint64_t first_word, query_stride;  // A score has word first_word + query * query_stride + key.
  uint32_t threshold;                 // The least that the top 24 bits of a kept score's word are.
  int64_t queries, keys;
} oar_dropout_draw;

// ---- The table ----------------------------------------------------------------------------------

// All the microkernels of one instruction set.
typedef struct {
  const char *name;  // The instruction set, as OARLOCK_ISA spells it.
  int simd_width;    // The float32 lanes of a vector.
  const oar_typed_microkernels *typed;
  const oar_cumulative_microkernels *cumulative;

  // Writes `count` words of a Philox stream, starting with word number `first`.
  void (*random_bits)(uint32_t *out, uint64_t key, uint64_t stream, uint64_t first, int64_t count);
  // Is memcpy() with streaming (non-temporal) stores, which bypass the cache. Other threads are
  // sure to see the bytes only after this thread has called oar_fence_streaming_stores().
  void (*streaming_copy)(void *out, const void *in, size_t bytes);
  // Runs a GEMM, and meanwhile works through `prefetches`, which may be NULL. `packing` has
  // OAR_GEMM_PACKING_BYTES. It is NULL unless the instruction set is AVX2 or AVX-512.
  void (*gemm)(const oar_gemm *gemm, oar_prefetch_stack *prefetches, void *packing);
  // Packs all of a GEMM's right operand, for many GEMMs to read. The result's `column_stride` is
  // the room that a column takes, and there must be room for a multiple of 64 columns. If `to` is
  // NULL, this only gives the strides.
  oar_matrix (*pack_gemm_right)(const oar_gemm *gemm, void *to);
  const struct oar_attention_microkernels *attention;
  // Draws dropout's mask for a block of scores.
  void (*dropout_mask)(uint32_t *out, const oar_dropout_draw *draw);

  const oar_window_microkernels *window_float32, *window_float64;
} oar_microkernels;

// Orders this thread's streaming stores before its later ones, such as the one that ends a task.
static inline void oar_fence_streaming_stores(void) {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

// Only the baseline exists on every architecture. executor/cpu/instruction_set.h chooses a table.
extern const oar_microkernels oar_microkernels_baseline, oar_microkernels_avx2,
    oar_microkernels_avx512;

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_MICROKERNELS_H_
