// A packed, register-tiled GEMM for the host. Each sum adds its K terms in one chain, as the real
// cuBLAS is allowed to.
#include "tests/cuda_sim/gemm.h"

#include <stdlib.h>
#include <string.h>

#include "framework/ir/numbers.h"

// The result is made in tiles of this size, from panels of A and B that are packed to match.
enum { ROWS = 16, COLUMNS = 4 };

size_t sim_type_size(cudaDataType type) {
  if (type == CUDA_R_64F) return 8;
  return type == CUDA_R_32F ? 4 : 2;
}

static inline double load(const sim_matrix *x, size_t row, size_t column) {
  size_t i = row * x->row_stride + column * x->column_stride;
  switch (x->type) {
    case CUDA_R_64F: return ((const double *)x->data)[i];
    case CUDA_R_32F: return ((const float *)x->data)[i];
    case CUDA_R_16F: return oar_from_float16(((const uint16_t *)x->data)[i]);
    default: return oar_from_bfloat16(((const uint16_t *)x->data)[i]);
  }
}

static inline void store(const sim_matrix *x, size_t row, size_t column, double value) {
  size_t i = row * x->row_stride + column * x->column_stride;
  switch (x->type) {
    case CUDA_R_64F: ((double *)x->data)[i] = value; break;
    case CUDA_R_32F: ((float *)x->data)[i] = (float)value; break;
    case CUDA_R_16F: ((uint16_t *)x->data)[i] = oar_to_float16((float)value); break;
    default: ((uint16_t *)x->data)[i] = oar_to_bfloat16((float)value);
  }
}

// TF32 keeps 10 bits of the fraction.
static float to_tf32(float x) {
  return __builtin_isnan(x) ? x : oar_float_of((oar_bits_of(x) + 0x1000) & ~0x1fffu);
}

// Copies a matrix into panels of `height` rows, each stored column by column. The elements are
// doubles if `wide`, and otherwise floats. The caller frees the result.
static char *pack(const sim_matrix *x, size_t height, bool wide, bool tf32) {
  char *packed = sim_allocate((x->rows + height) * (x->columns + 1) * (wide ? 8 : 4));
  for (size_t top = 0; top < x->rows; top += height) {
    for (size_t column = 0; column < x->columns; column++) {
      size_t i = top * x->columns + column * height;
      for (size_t row = top; row < top + height && row < x->rows; row++, i++) {
        double value = load(x, row, column);
        if (wide) {
          ((double *)packed)[i] = value;
        } else {
          ((float *)packed)[i] = tf32 ? to_tf32((float)value) : (float)value;
        }
      }
    }
  }
  return packed;
}

#ifdef __x86_64__
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_TILE(name, T)                                                                \
  VECTORIZED static void name(const T *a, const T *b, size_t k_size, double tile[][ROWS]) { \
    T sums[COLUMNS][ROWS] = {{0}};                                                          \
    for (size_t k = 0; k < k_size; k++, a += ROWS, b += COLUMNS) {                          \
      _Pragma("GCC unroll 4") for (int j = 0; j < COLUMNS; j++) {                           \
        _Pragma("GCC unroll 4") for (int i = 0; i < ROWS; i++) sums[j][i] += a[i] * b[j];   \
      }                                                                                     \
    }                                                                                       \
    for (int j = 0; j < COLUMNS; j++) {                                                     \
      for (int i = 0; i < ROWS; i++) tile[j][i] = sums[j][i];                               \
    }                                                                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)
DEFINE_TILE(float_tile, float)
DEFINE_TILE(double_tile, double)

void sim_gemm(sim_matrix a, sim_matrix b, sim_matrix c, double alpha, double beta, bool tf32) {
  if (alpha == 0) a.columns = b.rows = 0;
  size_t k_size = a.columns;
  bool wide = c.type == CUDA_R_64F;
  sim_matrix b_transposed = {.data = b.data,
                             .type = b.type,
                             .rows = b.columns,
                             .columns = b.rows,
                             .row_stride = b.column_stride,
                             .column_stride = b.row_stride};
  void *left = pack(&a, ROWS, wide, tf32), *right = pack(&b_transposed, COLUMNS, wide, tf32);
  for (size_t top = 0; top < c.rows; top += ROWS) {
    for (size_t first = 0; first < c.columns; first += COLUMNS) {
      double tile[COLUMNS][ROWS];
      if (wide) {
        double_tile((double *)left + top * k_size, (double *)right + first * k_size, k_size, tile);
      } else {
        float_tile((float *)left + top * k_size, (float *)right + first * k_size, k_size, tile);
      }
      for (size_t j = 0; j < COLUMNS && first + j < c.columns; j++) {
        for (size_t i = 0; i < ROWS && top + i < c.rows; i++) {
          double old = beta == 0 ? 0 : beta * load(&c, top + i, first + j);
          store(&c, top + i, first + j, alpha * tile[j][i] + old);
        }
      }
    }
  }
  free(left);
  free(right);
}
