// Vectors of 32-bit elements for AVX2 and AVX-512: partial loads and stores, and the transpose of a
// WIDTH x WIDTH block in registers.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_TRANSPOSE_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_TRANSPOSE_H_

#include "executor/cpu/microkernels/isa.h"

#ifdef HAS_WIDE_FMA

typedef float vector __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));

enum { WIDTH = VECTOR_BYTES / 4 };

// Transposes WIDTH vectors in place. Each round interleaves vector i with vector i + WIDTH / 2,
// which is a perfect shuffle of the whole block, and log2(WIDTH) such rounds make a transpose.
ALWAYS_INLINE void transpose_in_registers(vector *block) {
#if VECTOR_BYTES == 64
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(WIDTH / 2));
#endif
#pragma GCC unroll 4
  for (int span = 1; span < WIDTH; span *= 2) {
    vector next[WIDTH];
#pragma GCC unroll 8
    for (int64_t i = 0; i < WIDTH / 2; i++) {
      vector a = block[i], b = block[i + WIDTH / 2];
#if VECTOR_BYTES == 64
      next[2 * i] = _mm512_permutex2var_ps(a, low, b);
      next[2 * i + 1] = _mm512_permutex2var_ps(a, high, b);
#else
      vector low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
      next[2 * i] = _mm256_permute2f128_ps(low, high, 0x20);
      next[2 * i + 1] = _mm256_permute2f128_ps(low, high, 0x31);
#endif
    }
#pragma GCC unroll 16
    for (int i = 0; i < WIDTH; i++) block[i] = next[i];
  }
}

// Loads `count` elements, at most WIDTH, and zeroes the other lanes. It reads nothing beyond them.
ALWAYS_INLINE vector load_partial(const float *from, int64_t count) {
#if VECTOR_BYTES == 64
  return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#else
  const __m256i indices = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), indices));
#endif
}

// Stores the first `count` lanes, and writes nothing beyond them.
ALWAYS_INLINE void store_partial(float *to, vector values, int64_t count) {
#if VECTOR_BYTES == 64
  _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), values);
#else
  if (count == WIDTH) {  // Masked stores are slow on some processors.
    *(vector *)to = values;
  } else {
    for (int64_t i = 0; i < count; i++) to[i] = values[i];
  }
#endif
}

#endif  // HAS_WIDE_FMA
#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_TRANSPOSE_H_
