// Lets one source serve every instruction set (ISA). The build compiles this folder once for each,
// with that set's compiler flags and with OAR_ISA defined as its name.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_ISA_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_ISA_H_

#include "executor/cpu/microkernels/microkernels.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

// INTRINSIC(name) is the x86 intrinsic for a whole vector. Other architectures leave it undefined.
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define INTRINSIC(name) _mm512_##name
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define INTRINSIC(name) _mm256_##name
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define INTRINSIC(name) _mm_##name
#else
#define VECTOR_BYTES 16
#endif

// The GEMM microkernel, and the vector code that it needs, exist for AVX2 and AVX-512 only.
#if defined(__FMA__) && VECTOR_BYTES > 16
#define HAS_WIDE_FMA
#endif

// FOR_ISA(name) appends the instruction set to an exported name, so that all copies link together.
#define JOIN(name, isa) name##_##isa
#define EXPAND_AND_JOIN(name, isa) JOIN(name, isa)
#define FOR_ISA(name) EXPAND_AND_JOIN(name, OAR_ISA)

// Functions marked so act as templates: each call with constant arguments is specialised for them.
#define ALWAYS_INLINE static inline __attribute__((always_inline))

// Promises that the iterations of the next loop are independent, even if its pointers are equal.
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

// The parts from which table.c makes this instruction set's oar_microkernels.

extern const oar_typed_microkernels FOR_ISA(oar_typed_microkernels);
extern const oar_cumulative_microkernels FOR_ISA(oar_cumulative_microkernels);
extern const struct oar_attention_microkernels FOR_ISA(oar_attention_microkernels);
extern const oar_window_microkernels FOR_ISA(oar_float32_window_microkernels);
extern const oar_window_microkernels FOR_ISA(oar_float64_window_microkernels);

void FOR_ISA(oar_random_bits)(uint32_t *out, uint64_t key, uint64_t stream, uint64_t first,
                              int64_t count);
void FOR_ISA(oar_streaming_copy)(void *out, const void *in, size_t bytes);
void FOR_ISA(oar_dropout_mask)(uint32_t *out, const oar_dropout_draw *draw);
#ifdef HAS_WIDE_FMA
void FOR_ISA(oar_gemm)(const oar_gemm *gemm, oar_prefetch_stack *prefetches, void *packing);
oar_matrix FOR_ISA(oar_pack_gemm_right)(const oar_gemm *gemm, void *to);
#endif

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_ISA_H_
