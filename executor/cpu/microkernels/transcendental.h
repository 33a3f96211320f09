// Transcendental float32 functions with no branches or calls, so that loops over them vectorise.
//
// Each reduces its argument to a small range, and evaluates a polynomial there. Special cases are
// selections, which become blends. The results are within 4 units in the last place, given that
// subnormals are flushed.
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_TRANSCENDENTAL_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_TRANSCENDENTAL_H_

#include <math.h>

#include "executor/cpu/microkernels/isa.h"
#include "framework/ir/numbers.h"

// ln 2 in two parts, for Cody and Waite's range reduction. The first part has so few bits that its
// product with a small integer is exact.
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)

ALWAYS_INLINE float multiply_add(float a, float b, float c) {
#ifdef FP_FAST_FMAF
  return fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

// Evaluates a polynomial by Horner's rule. The coefficient of the highest power comes first.
ALWAYS_INLINE float polynomial(float x, const float *coefficients, int count) {
  float sum = coefficients[0];
#pragma GCC unroll 16
  for (int i = 1; i < count; i++) sum = multiply_add(sum, x, coefficients[i]);
  return sum;
}

#define POLYNOMIAL(x, ...) \
  polynomial(x, (const float[]){__VA_ARGS__}, OAR_COUNT(((const float[]){__VA_ARGS__})))

// Builds 2^n from its bits, for n from -126 to 127.
ALWAYS_INLINE float power_of_two(int32_t n) { return oar_float_of(((uint32_t)n + 127) << 23); }

// e^x as 2^exponent * (1 + excess). Leaving out the 1 keeps expm1 and tanh accurate near 0.
typedef struct {
  int32_t exponent;
  float excess;
} exponential;

// Writes x as n ln 2 + r with |r| <= ln 2 / 2, and takes e^r - 1 from its Taylor series.
ALWAYS_INLINE exponential reduce_exponential(float x) {
  const float rounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  float shifted = multiply_add(x, (float)M_LOG2E, rounder);
  float n = shifted - rounder;
  float r = multiply_add(n, -LN2_LOW, multiply_add(n, -LN2_HIGH, x));
  float tail = POLYNOMIAL(r, 1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2);
  return (exponential){.exponent = (int32_t)(oar_bits_of(shifted) - oar_bits_of(rounder)),
                       .excess = multiply_add(r * r, tail, r)};
}

// The result is infinite above 89 and is 0 below -104, so clamping x there changes nothing.
ALWAYS_INLINE float exp_float(float x) {
  x = x > 89 ? 89 : x;
  exponential e = reduce_exponential(x < -104 ? -104 : x);
  // The exponent may be beyond the range of power_of_two(), so it is applied in two halves.
  int32_t half = e.exponent >> 1;
  return (1 + e.excess) * power_of_two(half) * power_of_two(e.exponent - half);
}

// Writes x as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Then log(1 + f) = 2 atanh(s),
// where s = f / (2 + f), and that series converges fast.
ALWAYS_INLINE float log_float(float x) {
  uint32_t lowest = oar_bits_of((float)M_SQRT1_2);
  uint32_t above = oar_bits_of(x) - lowest;
  float n = (float)((int32_t)above >> 23);
  float f = oar_float_of((above & 0x7fffff) + lowest) - 1;
  float s = f / (2 + f);
  float tail = s * s * POLYNOMIAL(s * s, 2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3);
  float result = n * LN2_HIGH + (f - (s * (f - tail) - n * LN2_LOW));
  result = x < INFINITY ? result : x;
  result = x == 0 ? -INFINITY : result;
  return x < 0 ? NAN : result;
}

// Below -20 the result rounds to -1, and below 2^-24 in magnitude it rounds to x.
ALWAYS_INLINE float expm1_float(float x) {
  x = x > 89 ? 89 : x;
  exponential e = reduce_exponential(x < -20 ? -20 : x);
  float half_scale = power_of_two(e.exponent - 1);  // 2^exponent can overflow before the result.
  float result = 2 * (half_scale * e.excess + (half_scale - 0.5F));
  return fabsf(x) < 0x1p-24F ? x : result;
}

// Corrects log(1 + x) to first order for the rounding of 1 + x. The correction is NaN, and is left
// out, if the sum is 0 or infinite.
ALWAYS_INLINE float log1p_float(float x) {
  float sum = 1 + x;
  float lost = (x - (sum - 1)) / sum;
  float correction = lost == lost ? lost : 0;
  return sum == 1 ? x : log_float(sum) + correction;
}

// tanh(x) = t / (t + 2), where t = e^2x - 1. Beyond 10 the result rounds to 1.
ALWAYS_INLINE float tanh_float(float x) {
  float magnitude = fabsf(x);
  exponential e = reduce_exponential(2 * (magnitude > 10 ? 10 : magnitude));
  float scale = power_of_two(e.exponent);
  float t = scale * e.excess + (scale - 1);
  return copysignf(t / (t + 2), x);
}

// Uses the Taylor series for |x| < 1, and a minimax fit to log(erfc(|x|)) from 1 to 4. Beyond 4 the
// result rounds to 1.
ALWAYS_INLINE float erf_float(float x) {
  float magnitude = fabsf(x);
  float near = x * (float)M_2_SQRTPI *
               POLYNOMIAL(x * x, -1.F / 6894720, 1.F / 685440, -1.F / 75600, 1.F / 9360,
                          -1.F / 1320, 1.F / 216, -1.F / 42, 1.F / 10, -1.F / 3, 1);
  float logarithm =
      POLYNOMIAL((magnitude > 4 ? 4 : magnitude) - 1, 1.85508554e-4F, -1.82588647e-3F,
                 9.89047633e-3F, -4.15004156e-2F, -0.843118413F, -2.63896681F, -1.84960552F);
  exponential e = reduce_exponential(logarithm);
  float far = copysignf(multiply_add(1 + e.excess, -power_of_two(e.exponent), 1), x);
  return magnitude < 1 ? near : far;
}

// The other functions that ops/primitive/scalar_maps.h needs are the C library's.
#define fabs_float fabsf
#define floor_float floorf
#define rint_float rintf
#define sqrt_float sqrtf
#define sin_float sinf
#define cos_float cosf
#define pow_float powf
#define fmod_float fmodf

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_TRANSCENDENTAL_H_
