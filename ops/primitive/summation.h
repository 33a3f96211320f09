// Blocked, compensated summation, as every device does it. Valid as C and as CUDA.
//
// Adding n terms one by one can cost n roundings. A long sum is therefore held as a pair, total +
// recent. Terms are added to `recent`, and after each block of them a carry adds `recent` to
// `total`, and leaves in `recent` what that addition rounded off. The error is then that of one
// block, however many blocks there are. No carry changes the pair's exact value, so a running sum
// of positive terms never falls.
#ifndef OARLOCK_OPS_PRIMITIVE_SUMMATION_H_
#define OARLOCK_OPS_PRIMITIVE_SUMMATION_H_

#ifndef OAR_INLINE
#include "framework/ir/numbers.h"
#endif

enum {
  OAR_LONGEST_PLAIN_SUM = 128,  // A kernel may add up to this many terms one by one.
  OAR_SUM_BLOCK = 32,           // The number of terms between the carries of a longer sum.
};

// Knuth's TwoSum: the exact error of `sum`, which is a + b rounded. NaN unless `sum` is finite.
#define OAR_ROUNDING_ERROR(a, b, sum) (((a) - ((sum) - ((sum) - (a)))) + ((b) - ((sum) - (a))))

// Defines a carry. The error of an infinite total is dropped, so that the sum does not become NaN.
// NOLINTBEGIN(bugprone-macro-parentheses,misc-redundant-expression)
#define OAR_DEFINE_CARRY(name, T)                                               \
  OAR_INLINE void name(T *total, T *recent) {                                   \
    T sum = *total + *recent, error = OAR_ROUNDING_ERROR(*total, *recent, sum); \
    *total = sum;                                                               \
    *recent = error == error ? error : 0;                                       \
  }
OAR_DEFINE_CARRY(oar_carry_float32, float)
OAR_DEFINE_CARRY(oar_carry_float64, double)
// NOLINTEND(bugprone-macro-parentheses,misc-redundant-expression)

// A long sum in float64 that counts its own terms. Initialise it with zeros.
typedef struct {
  double total, recent;
  uint32_t terms;
} oar_accumulator;

OAR_INLINE void oar_accumulate(oar_accumulator *sum, double term) {
  sum->recent += term;
  if (++sum->terms % OAR_SUM_BLOCK == 0) oar_carry_float64(&sum->total, &sum->recent);
}

OAR_INLINE double oar_accumulated(const oar_accumulator *sum) { return sum->total + sum->recent; }

#endif  // OARLOCK_OPS_PRIMITIVE_SUMMATION_H_
