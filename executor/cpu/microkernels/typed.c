// The microkernels that exist for each element type (oar_typed_microkernels): maps, reductions,
// casts and strided copies. Nearly all are plain loops, written for the compiler to vectorise.
#include <string.h>

#include "executor/cpu/microkernels/float_reductions.h"
#include "executor/cpu/microkernels/isa.h"
#include "executor/cpu/microkernels/transcendental.h"
#include "executor/cpu/microkernels/transpose.h"
#include "framework/ir/numbers.h"
#include "framework/ir/philox.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/summation.h"

// If GCC unrolled a short loop, it would then fail to vectorise it.
#define KEEP_ROLLED _Pragma("GCC unroll 1")

// ---- Maps and reductions ------------------------------------------------------------------------

#define INT64_MAPS(X) OAR_INTEGER_MAPS(X) OAR_PHILOX_MAPS(X)

// Applies sin, cos or power to floats in a loop that vectorises, if all its arguments are usual.
ALWAYS_INLINE bool map_usual_floats(oar_map map, void *results, const void *first, const float *b,
                                    int uniform, int64_t count) {
  if (map != OAR_MAP_sin && map != OAR_MAP_cos && map != OAR_MAP_power) return false;
  if (uniform != OAR_NO_UNIFORM_ARGUMENT) return false;
  float *out = results;
  const float *a = first;
  int unusual = 0;
  for (int64_t i = 0; i < count; i++) {
    unusual |= map == OAR_MAP_power ? !is_usual_power(a[i], b[i]) : !is_usual_angle(a[i]);
  }
  if (unusual) return false;
  INDEPENDENT for (int64_t i = 0; i < count; i++) {
    out[i] = map == OAR_MAP_power ? usual_pow(a[i], b[i])
             : map == OAR_MAP_sin ? usual_sin(a[i])
                                  : usual_cos(a[i]);
  }
  return true;
}

// float64 comes first, because the columns of float32 are reduced with its functions.
#define TYPE double
#define UNSIGNED uint64_t
#define TOTAL double
#define NAME(name) name##_float64
#define TOTAL_NAME(name) name##_float64
#define ARITHMETIC OAR_FLOATING_MAPS
#define OAR_MATH(function) function
#define HAS_OWN_COLUMN_SUM
#include "executor/cpu/microkernels/typed_template.h"

#define TYPE float
#define UNSIGNED uint32_t
#define TOTAL double
#define NAME(name) name##_float32
#define TOTAL_NAME(name) name##_float64
#define ARITHMETIC OAR_FLOATING_MAPS
#define OAR_MATH(function) function##_float
#define HAS_OWN_COLUMN_SUM
#ifdef HAS_WIDE_FMA
#define HAS_OWN_ROW_REDUCTIONS
#endif
#define TRY_SHORTCUT map_usual_floats
#include "executor/cpu/microkernels/typed_template.h"

#define TYPE int32_t
#define UNSIGNED uint32_t
#define TOTAL int32_t
#define NAME(name) name##_int32
#define TOTAL_NAME NAME
#define ARITHMETIC OAR_INTEGER_MAPS
#include "executor/cpu/microkernels/typed_template.h"

#define TYPE int64_t
#define UNSIGNED uint64_t
#define TOTAL int64_t
#define NAME(name) name##_int64
#define TOTAL_NAME NAME
#define ARITHMETIC INT64_MAPS
#include "executor/cpu/microkernels/typed_template.h"

// These also serve bool.
#define TYPE uint8_t
#define UNSIGNED uint8_t
#define TOTAL uint8_t
#define NAME(name) name##_uint8
#define TOTAL_NAME NAME
#define ARITHMETIC OAR_INTEGER_MAPS
#include "executor/cpu/microkernels/typed_template.h"

// ---- Compensated sums ---------------------------------------------------------------------------

static void carry_float32(void *totals, void *recent, int64_t count) {
  INDEPENDENT for (int64_t i = 0; i < count; i++) {
    oar_carry_float32((float *)totals + i, (float *)recent + i);
  }
}

static void carry_float64(void *totals, void *recent, int64_t count) {
  INDEPENDENT for (int64_t i = 0; i < count; i++) {
    oar_carry_float64((double *)totals + i, (double *)recent + i);
  }
}

// No type is wider than float64, so its own columns use compensated summation.
static void add_columns_float64(void *out, const void *in, oar_extent extent, int64_t rows_before) {
  double *totals = out, *recent = totals + extent.columns;
  const double *x = in;
  if (!rows_before) memset(totals, 0, 2 * (size_t)extent.columns * sizeof *totals);
  for (int64_t row = 1; row <= extent.rows; row++, x += extent.columns) {
    for (int64_t i = 0; i < extent.columns; i++) recent[i] += x[i];
    if ((rows_before + row) % OAR_SUM_BLOCK == 0) carry_float64(totals, recent, extent.columns);
  }
}

// ---- Casts --------------------------------------------------------------------------------------

#define DEFINE_CAST(name, From, To, expression)                       \
  static void cast_##name(void *out, const void *in, int64_t count) { \
    INDEPENDENT for (int64_t i = 0; i < count; i++) {                 \
      From x = ((const From *)in)[i];                                 \
      ((To *)out)[i] = (To)(expression);                              \
    }                                                                 \
  }

// A cast to an integer type saturates a floating value, and wraps an integer around.
#define SATURATED(lowest, highest) oar_truncate(x, lowest, highest)
#define WRAPPED(lowest, highest) x

// Defines the casts from one type to all but the half types. INTEGER is SATURATED or WRAPPED.
#define DEFINE_CASTS(from, From, INTEGER)                                 \
  DEFINE_CAST(from##_float32, From, float, x)                             \
  DEFINE_CAST(from##_float64, From, double, x)                            \
  DEFINE_CAST(from##_int32, From, int32_t, INTEGER(INT32_MIN, INT32_MAX)) \
  DEFINE_CAST(from##_int64, From, int64_t, INTEGER(INT64_MIN, INT64_MAX)) \
  DEFINE_CAST(from##_uint8, From, uint8_t, INTEGER(0, UINT8_MAX))         \
  DEFINE_CAST(from##_bool, From, uint8_t, x != 0)

DEFINE_CASTS(float32, float, SATURATED)
DEFINE_CASTS(float64, double, SATURATED)
DEFINE_CASTS(int32, int32_t, WRAPPED)
DEFINE_CASTS(int64, int64_t, WRAPPED)
DEFINE_CASTS(uint8, uint8_t, WRAPPED)
DEFINE_CAST(float32_float16, float, uint16_t, oar_to_float16(x))
DEFINE_CAST(float32_bfloat16, float, uint16_t, oar_to_bfloat16(x))
DEFINE_CAST(float16_float32, uint16_t, float, oar_from_float16(x))
DEFINE_CAST(bfloat16_float32, uint16_t, float, oar_from_bfloat16(x))

// ---- Strided copies -----------------------------------------------------------------------------

// Loads a matrix of 32-bit elements whose columns are contiguous, by transposing blocks of it in
// registers. Returns false, having done nothing, if the matrix has too few rows for that to pay or
// the instruction set cannot do it.
static bool load_transposed(void *out, const void *in, oar_extent extent, int64_t column_stride) {
#ifdef HAS_WIDE_FMA
  if (extent.rows < WIDTH / 2) return false;
  for (int64_t row = 0; row < extent.rows; row += WIDTH) {
    for (int64_t column = 0; column < extent.columns; column += WIDTH) {
      int64_t rows = oar_min(extent.rows - row, WIDTH);
      int64_t columns = oar_min(extent.columns - column, WIDTH);
      const float *from = (const float *)in + row + column * column_stride;
      float *to = (float *)out + row * extent.columns + column;
      vector block[WIDTH];
#pragma GCC unroll 16
      for (int i = 0; i < WIDTH; i++) {
        block[i] = i < columns ? load_partial(from + i * column_stride, rows) : (vector){0};
      }
      transpose_in_registers(block);
#pragma GCC unroll 16
      for (int i = 0; i < WIDTH; i++) {
        if (i < rows) store_partial(to + i * extent.columns, block[i], columns);
      }
    }
  }
  return true;
#else
  (void)out, (void)in, (void)extent, (void)column_stride;
  return false;
#endif
}

// The two ways to transpose a matrix with a side of this constant length, such as an image's
// colours. The compiler turns the loops into shuffles.
typedef uint32_t __attribute__((may_alias)) any_word;

ALWAYS_INLINE bool load_narrow(any_word *restrict out, const any_word *restrict in,
                               oar_extent extent, int64_t row_stride, int64_t column_stride,
                               int side) {
  if (extent.columns == side && row_stride == 1) {
    for (int64_t row = 0; row < extent.rows; row++) {
#pragma GCC unroll 4
      for (int i = 0; i < side; i++) out[row * side + i] = in[row + i * column_stride];
    }
    return true;
  }
  for (int64_t row = 0; column_stride == side && row < extent.rows; row++) {
    const any_word *from = in + row * row_stride;
    for (int64_t i = 0; i < extent.columns; i++) out[row * extent.columns + i] = from[i * side];
  }
  return column_stride == side;
}

// Loads 32-bit elements that are not consecutive along a row, if there is a fast way to.
static bool load_shuffled(void *out, const void *in, oar_extent extent, int64_t row_stride,
                          int64_t column_stride) {
  return load_narrow(out, in, extent, row_stride, column_stride, 2) ||
         load_narrow(out, in, extent, row_stride, column_stride, 3) ||
         load_narrow(out, in, extent, row_stride, column_stride, 4) ||
         (row_stride == 1 && load_transposed(out, in, extent, column_stride));
}

// Copies rows that are whole vectors. A loop's gates are such rows, and are so short that the
// compiler's general loop would spend most of its time on their ends. Returns false, having done
// nothing, for any other rows.
ALWAYS_INLINE bool copy_whole_vectors(char *to, int64_t to_stride, const char *from,
                                      int64_t from_stride, int64_t rows, int64_t row_bytes) {
  if (row_bytes % VECTOR_BYTES) return false;
  for (; rows > 0; rows--, to += to_stride, from += from_stride) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < row_bytes; i += VECTOR_BYTES) memcpy(to + i, from + i, VECTOR_BYTES);
  }
  return true;
}

// Defines the load and store microkernels for elements of this many bits. Common strides have loops
// of their own, which the compiler can vectorise.
#define DEFINE_COPIES(bits)                                                                    \
  typedef uint##bits##_t __attribute__((may_alias)) word##bits;                                \
  static void load_##bits(void *out, const void *in, oar_extent extent, int64_t row_stride,    \
                          int64_t column_stride) {                                             \
    bool is_strided = (bits) == 32 && column_stride > 1;                                       \
    if (is_strided && load_shuffled(out, in, extent, row_stride, column_stride)) return;       \
    const int64_t size = (bits) / 8, bytes = extent.columns * size;                            \
    if (column_stride == 1 &&                                                                  \
        copy_whole_vectors(out, bytes, in, row_stride * size, extent.rows, bytes))             \
      return;                                                                                  \
    for (int64_t row = 0; row < extent.rows; row++) {                                          \
      word##bits *to = (word##bits *)out + row * extent.columns;                               \
      const word##bits *from = (const word##bits *)in + row * row_stride;                      \
      const word##bits first = *from;                                                          \
      if (column_stride == 0) {                                                                \
        for (int64_t i = 0; i < extent.columns; i++) to[i] = first;                            \
      } else if (column_stride == 1) {                                                         \
        INDEPENDENT for (int64_t i = 0; i < extent.columns; i++) to[i] = from[i];              \
      } else {                                                                                 \
        for (int64_t i = 0; i < extent.columns; i++) to[i] = from[i * column_stride];          \
      }                                                                                        \
    }                                                                                          \
  }                                                                                            \
  static void store_##bits(void *out, const void *in, oar_extent extent, int64_t row_stride) { \
    const int64_t size = (bits) / 8, bytes = extent.columns * size;                            \
    if (copy_whole_vectors(out, row_stride * size, in, bytes, extent.rows, bytes)) return;     \
    for (int64_t row = 0; row < extent.rows; row++) {                                          \
      word##bits *to = (word##bits *)out + row * row_stride;                                   \
      const word##bits *from = (const word##bits *)in + row * extent.columns;                  \
      INDEPENDENT for (int64_t i = 0; i < extent.columns; i++) to[i] = from[i];                \
    }                                                                                          \
  }

DEFINE_COPIES(8)
DEFINE_COPIES(16)
DEFINE_COPIES(32)
DEFINE_COPIES(64)

// ---- The table ----------------------------------------------------------------------------------

#define FLOAT32_ENTRY(name, ...) [OAR_MAP_##name] = name##_float32,
#define FLOAT64_ENTRY(name, ...) [OAR_MAP_##name] = name##_float64,
#define INT32_ENTRY(name, ...) [OAR_MAP_##name] = name##_int32,
#define INT64_ENTRY(name, ...) [OAR_MAP_##name] = name##_int64,
#define UINT8_ENTRY(name, ...) [OAR_MAP_##name] = name##_uint8,

// clang-format off
#define MAPS(OWN, ENTRY) {OWN(ENTRY) OAR_COMPARISONS(ENTRY) OAR_SELECTIONS(ENTRY)}

#define CASTS(from)                                                                  \
  [OAR_FLOAT32] = cast_##from##_float32, [OAR_FLOAT64] = cast_##from##_float64,      \
  [OAR_INT32] = cast_##from##_int32, [OAR_INT64] = cast_##from##_int64,              \
  [OAR_UINT8] = cast_##from##_uint8, [OAR_BOOL] = cast_##from##_bool

#define COPIES(kind)                                                                 \
  {[OAR_FLOAT32] = kind##_32, [OAR_FLOAT64] = kind##_64, [OAR_FLOAT16] = kind##_16,  \
   [OAR_BFLOAT16] = kind##_16, [OAR_INT32] = kind##_32, [OAR_INT64] = kind##_64,     \
   [OAR_UINT8] = kind##_8, [OAR_BOOL] = kind##_8}

#define FOLDS(axis, type)                                                            \
  {[OAR_MAP_add] = add_##axis##_##type, [OAR_MAP_maximum] = maximum_##axis##_##type, \
   [OAR_MAP_minimum] = minimum_##axis##_##type}

#define REDUCTIONS(axis)                                                             \
  {[OAR_FLOAT32] = FOLDS(axis, float32), [OAR_FLOAT64] = FOLDS(axis, float64),       \
   [OAR_INT32] = FOLDS(axis, int32), [OAR_INT64] = FOLDS(axis, int64),               \
   [OAR_UINT8] = FOLDS(axis, uint8), [OAR_BOOL] = FOLDS(axis, uint8)}
// clang-format on

const oar_typed_microkernels FOR_ISA(oar_typed_microkernels) = {
    .maps = {[OAR_FLOAT32] = MAPS(OAR_FLOATING_MAPS, FLOAT32_ENTRY),
             [OAR_FLOAT64] = MAPS(OAR_FLOATING_MAPS, FLOAT64_ENTRY),
             [OAR_INT32] = MAPS(OAR_INTEGER_MAPS, INT32_ENTRY),
             [OAR_INT64] = MAPS(INT64_MAPS, INT64_ENTRY),
             [OAR_UINT8] = MAPS(OAR_INTEGER_MAPS, UINT8_ENTRY),
             [OAR_BOOL] = MAPS(OAR_INTEGER_MAPS, UINT8_ENTRY)},
    .casts = {[OAR_FLOAT32] = {CASTS(float32), [OAR_FLOAT16] = cast_float32_float16,
                               [OAR_BFLOAT16] = cast_float32_bfloat16},
              [OAR_FLOAT64] = {CASTS(float64)},
              [OAR_FLOAT16] = {[OAR_FLOAT32] = cast_float16_float32},
              [OAR_BFLOAT16] = {[OAR_FLOAT32] = cast_bfloat16_float32},
              [OAR_INT32] = {CASTS(int32)},
              [OAR_INT64] = {CASTS(int64)},
              [OAR_UINT8] = {CASTS(uint8)},
              [OAR_BOOL] = {CASTS(uint8)}},
    .loads = COPIES(load),
    .stores = COPIES(store),
    .row_reductions = REDUCTIONS(rows),
    .column_reductions = REDUCTIONS(columns),
    .carries = {[OAR_FLOAT32] = carry_float32, [OAR_FLOAT64] = carry_float64},
};
