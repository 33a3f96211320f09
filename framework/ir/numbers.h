// Conversions between float32, the half types and integers, in software, so that every device gives
// the same bits.
//
// This text is compiled both as C and as part of the GPU kernels. A GPU compiler has no standard
// headers, so there the includer defines OAR_INLINE and the fixed-width integer types.
#ifndef OARLOCK_FRAMEWORK_IR_NUMBERS_H_
#define OARLOCK_FRAMEWORK_IR_NUMBERS_H_

#ifndef OAR_INLINE
#include <stdint.h>
#define OAR_INLINE static inline
#endif

typedef union {
  float number;
  uint32_t bits;
} oar_float_word;

OAR_INLINE uint32_t oar_bits_of(float number) {
  oar_float_word word;
  word.number = number;
  return word.bits;
}

OAR_INLINE float oar_float_of(uint32_t bits) {
  oar_float_word word;
  word.bits = bits;
  return word.number;
}

// A bfloat16 is the upper half of a float32.
OAR_INLINE float oar_from_bfloat16(uint16_t half) { return oar_float_of((uint32_t)half << 16); }

// Rounds to nearest, with ties to even.
OAR_INLINE uint16_t oar_to_bfloat16(float number) {
  uint32_t bits = oar_bits_of(number);
  // Set a NaN's quiet bit, so that dropping the low bits cannot leave an infinity.
  if ((bits & 0x7fffffff) > 0x7f800000) return (uint16_t)(bits >> 16 | 0x40);
  uint32_t lowest_kept_bit = bits >> 16 & 1;
  return (uint16_t)((bits + 0x7fff + lowest_kept_bit) >> 16);
}

// A float16 has 13 fewer fraction bits than a float32, and an exponent bias that is 112 smaller.
OAR_INLINE float oar_from_float16(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16;
  uint32_t magnitude = half & 0x7fff;
  // An infinity or a NaN.
  if (magnitude >= 0x7c00) return oar_float_of(sign | 0x7f800000 | magnitude << 13);
  // A normal number.
  if (magnitude >= 0x0400) return oar_float_of(sign | ((magnitude << 13) + (112u << 23)));
  // A subnormal number or zero, which is a multiple of 2^-24.
  return oar_float_of(sign | oar_bits_of((float)magnitude / 16777216.0f));
}

// Rounds to nearest, with ties to even.
OAR_INLINE uint16_t oar_to_float16(float number) {
  uint32_t sign = oar_bits_of(number) >> 16 & 0x8000;
  uint32_t magnitude = oar_bits_of(number) & 0x7fffffff;
  // A NaN stays a NaN, and 2^16 or more overflows to an infinity.
  if (magnitude > 0x7f800000) return (uint16_t)(sign | 0x7e00);
  if (magnitude >= 0x47800000) return (uint16_t)(sign | 0x7c00);
  // Below 2^-14, float16 numbers are 2^-24 apart. So are the float32 numbers just above 0.5, and
  // therefore adding 0.5 does the rounding.
  if (magnitude < 0x38800000) {
    return (uint16_t)(sign | (oar_bits_of(oar_float_of(magnitude) + 0.5f) - oar_bits_of(0.5f)));
  }
  uint32_t lowest_kept_bit = magnitude >> 13 & 1;
  return (uint16_t)(sign | (magnitude - (112u << 23) + 0xfff + lowest_kept_bit) >> 13);
}

// Converts to an integer by rounding toward zero. Where C leaves the result undefined, this
// saturates, and gives 0 for a NaN.
OAR_INLINE int64_t oar_truncate(double number, int64_t lowest, int64_t highest) {
  if (number >= (double)highest) return highest;
  if (number > (double)lowest) return (int64_t)number;
  return number <= (double)lowest ? lowest : 0;
}

#endif  // OARLOCK_FRAMEWORK_IR_NUMBERS_H_
