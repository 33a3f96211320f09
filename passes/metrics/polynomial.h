// Polynomials whose terms separate what depends on single samples from what depends on all of them.
//
// The terms of a variance, (x - mean)^2, cannot be summed before the mean is known. Expanded, they
// are x^2 - 2 mean x + mean^2. Each of those is a coefficient that the formula (formula.h) can
// compute, times a factor that depends on single samples, so the coefficient can be taken out of
// the sum.
#ifndef OARLOCK_PASSES_METRICS_POLYNOMIAL_H_
#define OARLOCK_PASSES_METRICS_POLYNOMIAL_H_

#include "framework/ir/graph.h"

enum { OAR_MAX_POLYNOMIAL_TERMS = 16 };

typedef struct {
  oar_value *coefficient;  // A value of the formula.
  oar_value *per_sample;   // A value of the step, each of whose elements depends on one sample.
} oar_polynomial_term;

typedef struct {
  int count;
  oar_polynomial_term terms[OAR_MAX_POLYNOMIAL_TERMS];
} oar_polynomial;

// The builders of the two graphs to which a term's halves belong.
typedef struct {
  oar_builder *step;
  oar_builder *formula;
} oar_polynomial_builders;

// Each function returns false if the result would have too many terms, or if a half of a term is
// NULL. A `result` must start empty.

// Adds the term coefficient * per_sample to `p`.
bool oar_polynomial_append(oar_polynomial *p, oar_value *coefficient, oar_value *per_sample);

// Computes x + y, or x - y if `negates_y` is set.
bool oar_polynomial_add(oar_polynomial_builders b, const oar_polynomial *x, const oar_polynomial *y,
                        bool negates_y, oar_polynomial *result);

// Computes x * y.
bool oar_polynomial_multiply(oar_polynomial_builders b, const oar_polynomial *x,
                             const oar_polynomial *y, oar_polynomial *result);

// Computes x / y. The quotient is a polynomial only if the divisor has a single term.
bool oar_polynomial_divide(oar_polynomial_builders b, const oar_polynomial *x,
                           const oar_polynomial *y, oar_polynomial *result);

#endif  // OARLOCK_PASSES_METRICS_POLYNOMIAL_H_
