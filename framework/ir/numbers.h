// Conversions between element types, valid as C and as CUDA. It includes nothing: the includer
// supplies the fixed-width integer types and may define OAR_INLINE.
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

OAR_INLINE float oar_from_bfloat16(uint16_t half) { return oar_float_of((uint32_t)half << 16); }

// Rounds to nearest, ties to even, as does oar_to_float16().
OAR_INLINE uint16_t oar_to_bfloat16(float number) {
  uint32_t bits = oar_bits_of(number);
  if ((bits & 0x7fffffff) > 0x7f800000) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

OAR_INLINE float oar_from_float16(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16;
  uint32_t magnitude = half & 0x7fff;
  if (magnitude >= 0x7c00) return oar_float_of(sign | 0x7f800000 | magnitude << 13);
  if (magnitude >= 0x0400) return oar_float_of(sign | ((magnitude << 13) + (112u << 23)));
  return oar_float_of(sign | oar_bits_of((float)magnitude / 16777216.0f));
}

OAR_INLINE uint16_t oar_to_float16(float number) {
  uint32_t sign = oar_bits_of(number) >> 16 & 0x8000;
  uint32_t magnitude = oar_bits_of(number) & 0x7fffffff;
  if (magnitude > 0x7f800000) return (uint16_t)(sign | 0x7e00);
  if (magnitude >= 0x47800000) return (uint16_t)(sign | 0x7c00);
  // Below 2^-14 the halves are 2^-24 apart, and so are the floats just above 0.5.
  if (magnitude < 0x38800000) {
    return (uint16_t)(sign | (oar_bits_of(oar_float_of(magnitude) + 0.5f) - oar_bits_of(0.5f)));
  }
  return (uint16_t)(sign | (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

// Rounds toward zero and saturates, with 0 for NaN, where C leaves the result undefined.
OAR_INLINE int64_t oar_truncate(double number, int64_t lowest, int64_t highest) {
  if (number >= (double)highest) return highest;
  if (number > (double)lowest) return (int64_t)number;
  return number <= (double)lowest ? lowest : 0;
}

#endif  // OARLOCK_FRAMEWORK_IR_NUMBERS_H_
