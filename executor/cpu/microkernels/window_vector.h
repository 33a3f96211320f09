// Vectors of TYPE, for the parts of window_template.h.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_VECTOR_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_VECTOR_H_

#include <string.h>

#include "executor/cpu/microkernels/isa.h"
#include "ops/primitive/summation.h"

enum { WIDTH = VECTOR_BYTES / sizeof(TYPE) };

typedef TYPE vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(TYPE)), may_alias));
// Integers as wide as TYPE. Comparing two vectors gives one of these, with all ones for true.
typedef LANE_INTEGER lanes __attribute__((vector_size(VECTOR_BYTES)));

#define UNROLLED _Pragma("GCC unroll 16")

// Only float32 on wide vectors gets all the specialisations, which take long to compile.
enum { IS_WORTH_SPECIALISING = sizeof(TYPE) == 4 && VECTOR_BYTES > 16 };

// Each specialisation is a function of its own. GCC's default register allocator works loop by
// loop, and would spill sums there with registers to spare.
#ifdef __clang__
#define SPECIALISATION static __attribute__((noinline)) void
#else
#define SPECIALISATION static __attribute__((noinline, optimize("ira-region=one"))) void
#endif

// The loads and stores below touch no memory beyond the size that they are given. In the common
// case that size is a constant, a whole vector, and the masks are compiled away.

#define MAY_BE_PARTIAL(bytes) (!__builtin_constant_p(bytes) || (bytes) < VECTOR_BYTES)

// `values` is a parameter because GCC 12's ASan takes an inlined local to be out of scope here.
ALWAYS_INLINE lanes overwritten(lanes values, const void *from, size_t bytes) {
  memcpy(&values, from, bytes);
  return values;
}

ALWAYS_INLINE lanes load_bytes(const void *from, size_t bytes) {
#if VECTOR_BYTES == 64
  if (MAY_BE_PARTIAL(bytes))
    return (lanes)_mm512_maskz_loadu_epi32((__mmask16)((1U << bytes / 4) - 1), from);
#elif VECTOR_BYTES == 32
  if (MAY_BE_PARTIAL(bytes)) {
    const __m256i offsets = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)bytes), offsets);
    return (lanes)_mm256_maskload_epi32(from, mask);
  }
#endif
  return overwritten((lanes){0}, from, bytes);
}

ALWAYS_INLINE void store_bytes(void *to, lanes values, size_t bytes) {
#if VECTOR_BYTES == 64
  if (MAY_BE_PARTIAL(bytes)) {
    _mm512_mask_storeu_epi32(to, (__mmask16)((1U << bytes / 4) - 1), (__m512i)values);
    return;
  }
#endif
  memcpy(to, &values, bytes);
}

// Loads `count` elements, at most WIDTH, and fills the other lanes with zeros.
ALWAYS_INLINE vector load(const TYPE *from, int64_t count) {
  return (vector)load_bytes(from, (size_t)count * sizeof(TYPE));
}

ALWAYS_INLINE void store(TYPE *to, vector values, int64_t count) {
  store_bytes(to, (lanes)values, (size_t)count * sizeof(TYPE));
}

ALWAYS_INLINE vector multiply_add(vector a, vector b, vector c) {
#ifdef HAS_WIDE_FMA
#define EXPANDED_INTRINSIC(name) INTRINSIC(name)
  return EXPANDED_INTRINSIC(FUSED_MULTIPLY_ADD)(a, b, c);
#else
  return a * b + c;
#endif
}

// Subtracting a vector of zeros broadcasts an element exactly, even -0.
ALWAYS_INLINE vector broadcast(TYPE x) { return x - (vector){0}; }

// The carry of compensated summation (ops/primitive/summation.h), on vectors.
ALWAYS_INLINE void carry(vector *total, vector *recent) {
  vector sum = *total + *recent;
  vector error = OAR_ROUNDING_ERROR(*total, *recent, sum);
  *total = sum;
  *recent = (vector)((error == error) & (lanes)error);  // NOLINT(misc-redundant-expression)
}

// A prefetch may lie outside any object, so it takes a number and not a pointer.
ALWAYS_INLINE void prefetch_to_l2(uintptr_t address) {
  __builtin_prefetch((const void *)address, 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_WINDOW_VECTOR_H_
