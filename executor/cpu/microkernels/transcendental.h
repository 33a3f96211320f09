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

// ---- Exponentials -------------------------------------------------------------------------------

typedef float lane;

ALWAYS_INLINE float number(float x) { return x; }
ALWAYS_INLINE float plus(float a, float b) { return a + b; }
ALWAYS_INLINE float minus(float a, float b) { return a - b; }
ALWAYS_INLINE float times(float a, float b) { return a * b; }
ALWAYS_INLINE float over(float a, float b) { return a / b; }
ALWAYS_INLINE float at_most(float x, float limit) { return limit < x ? limit : x; }
ALWAYS_INLINE float at_least(float x, float limit) { return limit > x ? limit : x; }
ALWAYS_INLINE float magnitude_of(float x) { return fabsf(x); }
ALWAYS_INLINE float with_sign_of(float magnitude, float x) { return copysignf(magnitude, x); }
ALWAYS_INLINE float shifted_left(float x, int by) { return oar_float_of(oar_bits_of(x) << by); }

ALWAYS_INLINE float if_less(float a, float b, float then, float otherwise) {
  return a < b ? then : otherwise;
}

ALWAYS_INLINE float multiply_add(float a, float b, float c) {
#ifdef FP_FAST_FMAF
  return fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

#define FORMULA ALWAYS_INLINE
#include "executor/cpu/microkernels/exponentials.h"

FORMULA float times_power_of_two(float x, float n) { return times_power_of_two_in_halves(x, n); }

// ---- Logarithms ---------------------------------------------------------------------------------

// x as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
typedef struct {
  float n, f;
} binade;

ALWAYS_INLINE binade reduce_logarithm(float x) {
  uint32_t lowest = oar_bits_of((float)M_SQRT1_2);
  uint32_t above = oar_bits_of(x) - lowest;
  return (binade){.n = (float)((int32_t)above >> 23),
                  .f = oar_float_of((above & 0x7fffff) + lowest) - 1};
}

// log(1 + f) = 2 atanh(s), where s = f / (2 + f), and that series converges fast.
ALWAYS_INLINE float log_float(float x) {
  const binade b = reduce_logarithm(x);
  float s = b.f / (2 + b.f);
  float tail = s * s * POLYNOMIAL(s * s, 2.F / 9, 2.F / 7, 2.F / 5, 2.F / 3);
  float result = b.n * LN2_HIGH + (b.f - (s * (b.f - tail) - b.n * LN2_LOW));
  result = x < INFINITY ? result : x;
  result = x == 0 ? -INFINITY : result;
  return x < 0 ? NAN : result;
}

// Corrects log(1 + x) to first order for the rounding of 1 + x. The correction is NaN, and is left
// out, if the sum is 0 or infinite.
ALWAYS_INLINE float log1p_float(float x) {
  float sum = 1 + x;
  float lost = (x - (sum - 1)) / sum;
  float correction = lost == lost ? lost : 0;
  return sum == 1 ? x : log_float(sum) + correction;
}

// ---- Sines and powers ---------------------------------------------------------------------------
//
// These formulas hold for the *usual* arguments, and leave the others to the C library. A loop
// vectorises only if it calls a formula directly, having checked all its arguments first.

ALWAYS_INLINE bool is_usual_angle(float x) { return fabsf(x) <= 0x1p17F; }

// x - k pi / 2. Near a zero of the sine nearly all of x cancels, so pi needs three floats.
ALWAYS_INLINE float reduce_angle(float x, float k) {
#ifdef FP_FAST_FMAF
  return fmaf(k, 0x1.ee59dap-50F, fmaf(k, 0x1.777a5cp-25F, fmaf(k, -0x1.921fb6p0F, x)));
#else
  return (float)(x - k * 0x1.921fb6p0 + k * (0x1.777a5cp-25 + 0x1.ee59dap-50));
#endif
}

// sin(x + quarters pi / 2) for x >= 0, as (-1)^n sin(r) with |r| <= pi / 2 and a minimax fit.
ALWAYS_INLINE float shifted_sine(float x, float quarters) {
  const float rounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  float rounded = multiply_add(x, (float)M_1_PI, quarters / 2) + rounder;
  float r = reduce_angle(x, multiply_add(rounded - rounder, 2, -quarters));
  float tail = POLYNOMIAL(r * r, 2.6019498e-6F, -1.98079439e-4F, 8.33304479e-3F, -0.166666588F);
  float sine = at_least(at_most(multiply_add(r * r * r, tail, r), 1), -1);
  return oar_float_of(oar_bits_of(sine) ^ oar_bits_of(rounded) << 31);
}

ALWAYS_INLINE float usual_sin(float x) {
  return oar_float_of(oar_bits_of(shifted_sine(fabsf(x), 0)) ^ (oar_bits_of(x) & 1U << 31));
}

ALWAYS_INLINE float usual_cos(float x) { return shifted_sine(fabsf(x), 1); }

ALWAYS_INLINE bool is_usual_power(float x, float y) { return isfinite(x) & isfinite(y); }

// 2^(y log2 |x|), in float64, because the exponent magnifies the logarithm's error. The result is
// exact if it can be.
ALWAYS_INLINE float usual_pow(float x, float y) {
  const binade b = reduce_logarithm(fabsf(x));
  double s = b.f / (2.0 + b.f), z = s * s;
  double atanh = s + s * z * (1. / 3 + z * (1. / 5 + z * (1. / 7 + z * (1. / 9 + z * (1. / 11)))));
  // Beyond this y, every power of a number but 1 overflows or underflows.
  double exponent = at_least(at_most(y, 0x1p32F), -0x1p32F) * (b.n + 2 * M_LOG2E * atanh);

  const double rounder = 0x1.8p52;
  double n = exponent + rounder - rounder, r = (exponent - n) * M_LN2;
  double tail = 1. / 24 + r * (1. / 120 + r * (1. / 720 + r * (1. / 5040 + r * (1. / 40320))));
  float fraction = (float)(1 + r * (1 + r * (0.5 + r * (1. / 6 + r * tail))));
  float magnitude = times_power_of_two(fraction, at_least(at_most((float)n, 200), -200));
  magnitude = (x == 0) & (y != 0) ? (y > 0 ? 0 : INFINITY) : magnitude;

  bool is_integer = rintf(y) == y, is_odd = is_integer & (rintf(y / 2) != y / 2);
  float result = is_odd ? copysignf(magnitude, x) : magnitude;
  return (x < 0) & !is_integer ? NAN : result;
}

ALWAYS_INLINE float sin_float(float x) { return is_usual_angle(x) ? usual_sin(x) : sinf(x); }
ALWAYS_INLINE float cos_float(float x) { return is_usual_angle(x) ? usual_cos(x) : cosf(x); }

ALWAYS_INLINE float pow_float(float x, float y) {
  return is_usual_power(x, y) ? usual_pow(x, y) : powf(x, y);
}

// The other functions that ops/primitive/scalar_maps.h needs are exact, and are the C library's.
#define fabs_float fabsf
#define floor_float floorf
#define rint_float rintf
#define sqrt_float sqrtf
#define fmod_float fmodf

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_TRANSCENDENTAL_H_
