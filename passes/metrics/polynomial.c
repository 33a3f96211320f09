// Arithmetic on polynomials, term by term. Like terms are not collected.
#include "passes/metrics/polynomial.h"

#include "framework/ir/emit.h"
#include "ops/primitive/shorthands.h"

bool oar_polynomial_append(oar_polynomial *p, oar_value *coefficient, oar_value *per_sample) {
  if (p->count == OAR_MAX_POLYNOMIAL_TERMS || !coefficient || !per_sample) return false;
  p->terms[p->count++] =
      (oar_polynomial_term){.coefficient = coefficient, .per_sample = per_sample};
  return true;
}

static oar_value *one(oar_builder *b) { return oar_scalar(b, OAR_FLOAT64, 1); }

bool oar_polynomial_multiply(oar_polynomial_builders b, const oar_polynomial *x,
                             const oar_polynomial *y, oar_polynomial *result) {
  for (int i = 0; i < x->count; i++) {
    for (int j = 0; j < y->count; j++) {
      const oar_polynomial_term *left = &x->terms[i];
      const oar_polynomial_term *right = &y->terms[j];
      oar_value *coefficient = oar_mul(b.formula, left->coefficient, right->coefficient);
      oar_value *per_sample = oar_mul(b.step, left->per_sample, right->per_sample);
      if (!oar_polynomial_append(result, coefficient, per_sample)) return false;
    }
  }
  return true;
}

bool oar_polynomial_divide(oar_polynomial_builders b, const oar_polynomial *x,
                           const oar_polynomial *y, oar_polynomial *result) {
  if (y->count != 1) return false;
  oar_polynomial reciprocal = {.count = 1};
  reciprocal.terms[0].coefficient = oar_div(b.formula, one(b.formula), y->terms[0].coefficient);
  reciprocal.terms[0].per_sample = oar_div(b.step, one(b.step), y->terms[0].per_sample);
  return oar_polynomial_multiply(b, x, &reciprocal, result);
}

bool oar_polynomial_add(oar_polynomial_builders b, const oar_polynomial *x, const oar_polynomial *y,
                        bool negates_y, oar_polynomial *result) {
  *result = *x;
  for (int i = 0; i < y->count; i++) {
    oar_value *coefficient = y->terms[i].coefficient;
    if (negates_y) coefficient = oar_neg(b.formula, coefficient);
    if (!oar_polynomial_append(result, coefficient, y->terms[i].per_sample)) return false;
  }
  return true;
}
