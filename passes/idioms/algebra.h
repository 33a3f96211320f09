// Normal forms for the arithmetic in a graph, so that an idiom is found however it is spelt. To
// these functions x / sqrt(v), x * rsqrt(v) and power(v, -0.5) * x are the same product.
//
// None of them looks through a `stop_gradient`, so what holds for a value holds for its gradient.
#ifndef OARLOCK_PASSES_IDIOMS_ALGEBRA_H_
#define OARLOCK_PASSES_IDIOMS_ALGEBRA_H_

#include "framework/ir/builder.h"

// Returns whether a built-in op of this type gives the value.
bool oar_is_result_of(const oar_value *value, const char *type);

// Returns the input of the reshape that gives the value, or NULL if no reshape does.
oar_value *oar_reshaped_from(const oar_value *value);

// Looks through the ops that change nothing, such as an identity or a cast to the same type.
oar_value *oar_under_no_ops(oar_value *value);

// Returns whether the elements of a value are all one known number, and stores that.
bool oar_is_number(const oar_value *value, double *number);

// Returns whether a model's literal is `exact`, up to the rounding of this element type.
bool oar_is_near(double literal, double exact, oar_dtype dtype);

// ---- Products ----

typedef struct {
  oar_value *base;
  double exponent;
} oar_factor;

// coefficient * base^exponent * ..., where the bases broadcast against each other.
typedef struct {
  double coefficient;
  int count;
  oar_factor factors[4];
} oar_monomial;

// Writes a value as a product of powers. A `leaf`, if it is not NULL, is not taken apart.
oar_monomial oar_as_monomial(oar_value *value, const oar_value *leaf);

// ---- Sums ----

// scale * base + offset.
typedef struct {
  oar_value *base;
  double scale, offset;
} oar_affine;

// Peels the additions of numbers, and the multiplications by them, off a value.
oar_affine oar_as_affine(oar_value *value);

enum { OAR_CUBIC_TERMS = 4 };

// Returns whether a value is a polynomial in `x` of at most degree 3. If so, stores the coefficient
// of x^i in terms[i].
bool oar_as_cubic(oar_value *value, const oar_value *x, double terms[OAR_CUBIC_TERMS]);

// ---- Reductions ----

// A reduction of `x`, such as its mean, that is shaped to broadcast against `x`.
typedef struct {
  const oar_op *op;  // NULL if the value is no such reduction.
  oar_value *x;
  unsigned axes;  // A bit for each axis of `x` that is reduced.
} oar_statistic;

// Matches a reduction of this type, under any reshapes. `shape` is the one in which it meets `x`.
oar_statistic oar_as_statistic(oar_builder *b, oar_value *value, const char *type,
                               const oar_type *shape);

// Returns whether `shape` broadcasts against `x` with size 1 on these axes, and is whole on others.
bool oar_is_reduced_shape(const oar_type *shape, const oar_type *x, unsigned axes);

#endif  // OARLOCK_PASSES_IDIOMS_ALGEBRA_H_
