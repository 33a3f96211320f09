// Packing for the GEMM microkernel: copies of an operand's blocks in the layout that it reads.
//
// The microkernel reads 32-bit lanes. A lane is a float32, or else a pair of bfloat16 for two
// consecutive values of k. Half types are widened or paired here, so they cost no pass of their
// own.
//
// Each function writes whole vectors, padded with zeros, and reads nothing beyond its operand.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_GEMM_PACKING_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_GEMM_PACKING_H_

#include <string.h>

#include "executor/cpu/microkernels/isa.h"
#include "executor/cpu/microkernels/transpose.h"

#ifdef HAS_WIDE_FMA

// What an operand's elements are, and what lanes they become.
typedef enum {
  FLOAT32,
  WIDENED_FLOAT16,
  WIDENED_BFLOAT16,
  // The dot product instruction adds the term of a lane's upper half first. With the even k there,
  // it gives the bits of two fused multiply-adds in the usual order.
  PAIRED_BFLOAT16,
} lane_format;

ALWAYS_INLINE int64_t element_bytes(lane_format format) { return format == FLOAT32 ? 4 : 2; }

// The lanes that hold this many values of k.
ALWAYS_INLINE int64_t lanes_of(lane_format format, int64_t k) {
  return format == PAIRED_BFLOAT16 ? (k + 1) / 2 : k;
}

// A block of an operand. Its lines are the rows of a left operand, or the columns of a right one.
typedef struct {
  const char *data;
  int64_t lines, k;
  int64_t line_stride, k_stride;  // In bytes.
} operand_block;

// ---- Loads --------------------------------------------------------------------------------------

typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));

// Loads `count` 16-bit elements, at most WIDTH, and zeroes the other lanes.
#if VECTOR_BYTES == 64
ALWAYS_INLINE __m256i load_halves(const char *from, int64_t count) {
  return _mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), from);
}
#else
ALWAYS_INLINE __m128i load_halves(const char *from, int64_t count) {
  if (count == WIDTH) return _mm_loadu_si128((const __m128i *)from);
  __m128i halves = {0};
  memcpy(&halves, from, (size_t)count * sizeof(uint16_t));
  return halves;
}
#endif

// Loads `count` consecutive elements, at most WIDTH, as float32.
ALWAYS_INLINE vector load_widened(lane_format format, const char *from, int64_t count) {
  if (format == FLOAT32) return load_partial((const float *)from, count);
  if (format == WIDENED_FLOAT16) return INTRINSIC(cvtph_ps)(load_halves(from, count));
  return (vector)((words)INTRINSIC(cvtepu16_epi32)(load_halves(from, count)) << 16);
}

// Loads lane number `lane` of `count` lines, at most WIDTH, which lie side by side.
ALWAYS_INLINE vector load_across_lines(lane_format format, const operand_block *block, int64_t line,
                                       int64_t lane, int64_t count) {
  int64_t k = format == PAIRED_BFLOAT16 ? 2 * lane : lane;
  const char *from = block->data + line * element_bytes(format) + k * block->k_stride;
  vector first = load_widened(format, from, count);
  if (format != PAIRED_BFLOAT16 || k + 1 == block->k) return first;
  words second = (words)INTRINSIC(cvtepu16_epi32)(load_halves(from + block->k_stride, count));
  return (vector)((words)first | second);
}

// The values of k that a vector of lanes holds.
ALWAYS_INLINE int64_t k_per_vector(lane_format format) {
  return format == PAIRED_BFLOAT16 ? 2 * WIDTH : WIDTH;
}

// Loads the lanes of `count` consecutive values of k, at most k_per_vector(), of a contiguous line.
ALWAYS_INLINE vector load_along_line(lane_format format, const char *from, int64_t count) {
#if VECTOR_BYTES == 64
  if (format == PAIRED_BFLOAT16) {
    __m512i pairs = _mm512_maskz_loadu_epi16((__mmask32)((1UL << count) - 1), from);
    return (vector)_mm512_rol_epi32(pairs, 16);
  }
#endif
  return load_widened(format, from, count);
}

// ---- Layouts ------------------------------------------------------------------------------------

// Packs a block whose lines lie side by side, as [lanes, lines].
ALWAYS_INLINE void pack_across_lines(lane_format format, float *to, int64_t to_stride,
                                     operand_block block) {
  for (int64_t lane = 0; lane < lanes_of(format, block.k); lane++, to += to_stride) {
    int64_t line = 0;
    for (; block.lines - line >= WIDTH; line += WIDTH) {
      *(vector *)(to + line) = load_across_lines(format, &block, line, lane, WIDTH);
    }
    if (line == block.lines) continue;
    *(vector *)(to + line) = load_across_lines(format, &block, line, lane, block.lines - line);
  }
}

// Packs a block whose lines are contiguous, as [lines, lanes].
ALWAYS_INLINE void pack_along_lines(lane_format format, float *to, int64_t to_stride,
                                    operand_block block) {
  const int64_t step = k_per_vector(format), size = element_bytes(format);
  for (int64_t line = 0; line < block.lines; line++) {
    const char *from = block.data + line * block.line_stride;
    vector *next = (vector *)(to + line * to_stride);
    int64_t k = 0;
    for (; block.k - k >= step; k += step) *next++ = load_along_line(format, from + k * size, step);
    if (k < block.k) *next = load_along_line(format, from + k * size, block.k - k);
  }
}

// Packs one vector of each of at most WIDTH lines, by transposing them in registers.
ALWAYS_INLINE void transpose_square(lane_format format, float *to, int64_t to_stride,
                                    const char *from, int64_t line_stride, int64_t lines,
                                    int64_t k) {
  vector square[WIDTH];
#pragma GCC unroll 16
  for (int i = 0; i < WIDTH; i++) {
    square[i] = i < lines ? load_along_line(format, from + i * line_stride, k) : (vector){0};
  }
  transpose_in_registers(square);
#pragma GCC unroll 16
  for (int64_t i = 0; i < WIDTH; i++) *(vector *)(to + i * to_stride) = square[i];
}

// Packs a block whose lines are contiguous, as [lanes, lines]. The lanes are padded too.
ALWAYS_INLINE void pack_transposed(lane_format format, float *to, int64_t to_stride,
                                   operand_block block) {
  const int64_t step = k_per_vector(format), size = element_bytes(format);
  for (int64_t line = 0; line < block.lines; line += WIDTH) {
    const char *from = block.data + line * block.line_stride;
    float *square = to + line;
    int64_t lines = block.lines - line, k = 0;
    // Whole squares have a loop of their own, in which the loads need no masks.
    for (; lines >= WIDTH && block.k - k >= step; k += step, square += WIDTH * to_stride) {
      transpose_square(format, square, to_stride, from + k * size, block.line_stride, WIDTH, step);
    }
    for (; k < block.k; k += step, square += WIDTH * to_stride) {
      transpose_square(format, square, to_stride, from + k * size, block.line_stride, lines,
                       oar_min(block.k - k, step));
    }
  }
}

// Calls the copy of a packing function that is specialised for `format`.
#define PACK(function, format, ...)                                 \
  do {                                                              \
    if ((format) == FLOAT32) {                                      \
      function(FLOAT32, __VA_ARGS__);                               \
    } else if ((format) == WIDENED_FLOAT16) {                       \
      function(WIDENED_FLOAT16, __VA_ARGS__);                       \
    } else if (VECTOR_BYTES < 64 || (format) == WIDENED_BFLOAT16) { \
      function(WIDENED_BFLOAT16, __VA_ARGS__);                      \
    } else {                                                        \
      function(PAIRED_BFLOAT16, __VA_ARGS__);                       \
    }                                                               \
  } while (false)

#endif  // HAS_WIDE_FMA
#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_GEMM_PACKING_H_
