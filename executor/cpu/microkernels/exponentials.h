// exp, expm1, tanh and erf for float32, with no branches. The results are within 4 units in the
// last place, given that subnormals are flushed.
//
// This text is included twice: by transcendental.h, where it computes, and by the JIT compiler,
// where it emits code. So both give the same bits. The includer defines:
//
//   lane                          the type of a value
//   FORMULA                       the storage class of the functions
//   number(x)                     a constant
//   plus, minus, times, over      the arithmetic operators, with multiply_add(a, b, c)
//   at_most, at_least(x, limit)   a clamp that lets NaN through
//   magnitude_of(x)               and with_sign_of(magnitude, x)
//   if_less(a, b, then, else)     a selection
//   shifted_left(x, count)        a shift of a float's bits
//   times_power_of_two(x, n)      which is declared here
#include <math.h>

#include "base/arena.h"

// ln 2 in two parts, for Cody and Waite's range reduction. The first part has so few bits that its
// product with a small integer is exact.
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)

// Adding this to a small number rounds it to an integer n, and leaves in the low bits the exponent
// field of 2^n.
#define EXPONENT_ROUNDER (0x1.8p23F + 127)

// Evaluates a polynomial by Horner's rule. The coefficient of the highest power comes first.
FORMULA lane polynomial(lane x, const float *coefficients, int count) {
  lane sum = number(coefficients[0]);
#pragma GCC unroll 16
  for (int i = 1; i < count; i++) sum = multiply_add(sum, x, number(coefficients[i]));
  return sum;
}

#define POLYNOMIAL(x, ...) \
  polynomial(x, (const float[]){__VA_ARGS__}, OAR_COUNT(((const float[]){__VA_ARGS__})))

// 2^n, given n + EXPONENT_ROUNDER. n is from -126 to 127.
FORMULA lane power_of_two(lane rounded) { return shifted_left(rounded, 23); }

// x * 2^n, for an integer n of up to twice that range.
FORMULA lane times_power_of_two(lane x, lane n);

FORMULA lane times_power_of_two_in_halves(lane x, lane n) {
  const lane rounder = number(EXPONENT_ROUNDER);
  lane half = multiply_add(n, number(0.5F), rounder);
  lane rest = minus(plus(n, rounder), minus(half, rounder));
  return times(times(x, power_of_two(half)), power_of_two(rest));
}

// e^x as 2^n (1 + excess). Leaving out the 1 keeps expm1 and tanh accurate near 0.
typedef struct {
  lane n, rounded;  // The second is n + EXPONENT_ROUNDER.
  lane excess;
} exponential;

// Writes x as n ln 2 + r with |r| <= ln 2 / 2, and takes e^r - 1 from its Taylor series.
FORMULA exponential reduce_exponential(lane x) {
  lane rounded = multiply_add(x, number((float)M_LOG2E), number(EXPONENT_ROUNDER));
  lane n = minus(rounded, number(EXPONENT_ROUNDER));
  lane r = multiply_add(n, number(-LN2_LOW), multiply_add(n, number(-LN2_HIGH), x));
  lane tail = POLYNOMIAL(r, 1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2);
  return (exponential){.n = n, .rounded = rounded, .excess = multiply_add(times(r, r), tail, r)};
}

// The result is infinite above 89 and is 0 below -104, so clamping x there changes nothing.
FORMULA lane exp_float(lane x) {
  exponential e = reduce_exponential(at_least(at_most(x, number(89)), number(-104)));
  return times_power_of_two(plus(e.excess, number(1)), e.n);
}

// Below -20 the result rounds to -1, and below 2^-24 in magnitude it rounds to x.
FORMULA lane expm1_float(lane x) {
  exponential e = reduce_exponential(at_least(at_most(x, number(89)), number(-20)));
  lane half_scale = power_of_two(minus(e.rounded, number(1)));  // 2^n can overflow too soon.
  lane half = multiply_add(half_scale, e.excess, minus(half_scale, number(0.5F)));
  return if_less(magnitude_of(x), number(0x1p-24F), x, plus(half, half));
}

// tanh(x) = t / (t + 2), where t = e^2x - 1. Beyond 10 the result rounds to 1.
FORMULA lane tanh_float(lane x) {
  lane magnitude = at_most(magnitude_of(x), number(10));
  exponential e = reduce_exponential(plus(magnitude, magnitude));
  lane scale = power_of_two(e.rounded);
  lane t = multiply_add(scale, e.excess, minus(scale, number(1)));
  return with_sign_of(over(t, plus(t, number(2))), x);
}

// Uses the Taylor series for |x| < 1, and a minimax fit to log(erfc(|x|)) from 1 to 4. Beyond 4 the
// result rounds to 1.
FORMULA lane erf_float(lane x) {
  lane magnitude = magnitude_of(x);
  lane series = POLYNOMIAL(times(x, x), -1.F / 6894720, 1.F / 685440, -1.F / 75600, 1.F / 9360,
                           -1.F / 1320, 1.F / 216, -1.F / 42, 1.F / 10, -1.F / 3, 1);
  lane near = times(times(x, number((float)M_2_SQRTPI)), series);
  lane logarithm =
      POLYNOMIAL(minus(at_most(magnitude, number(4)), number(1)), 1.85508554e-4F, -1.82588647e-3F,
                 9.89047633e-3F, -4.15004156e-2F, -0.843118413F, -2.63896681F, -1.84960552F);
  exponential e = reduce_exponential(logarithm);
  lane far = multiply_add(minus(number(-1), e.excess), power_of_two(e.rounded), number(1));
  return if_less(magnitude, number(1), near, with_sign_of(far, x));
}
