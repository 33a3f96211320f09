// Reads products, affine functions, polynomials and reductions out of a graph.
#include "passes/idioms/algebra.h"

#include <math.h>
#include <string.h>

#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "passes/graph/match.h"
#include "passes/graph/views.h"

// No idiom is more than this many ops deep, and the limit keeps each attempt cheap.
enum { MAX_DEPTH = 6 };

bool oar_is_result_of(const oar_value *value, const char *type) {
  return oar_is_built_in(value->op, type);
}

oar_value *oar_reshaped_from(const oar_value *value) {
  const oar_op_def *def = value->op->def;
  bool is_plain = def->kind == OAR_KIND_RESHAPE && !def->no_gradient && !def->recomputes;
  return is_plain ? value->op->inputs[0] : NULL;
}

static bool is_no_op(const oar_value *value) {
  oar_op_kind kind = value->op->def->kind;
  if (kind != OAR_KIND_CAST && kind != OAR_KIND_BROADCAST && !oar_reshaped_from(value))
    return false;
  const oar_type *from = &value->op->inputs[0]->type;
  return from->dtype == value->type.dtype && oar_same_shape(from, &value->type);
}

oar_value *oar_under_no_ops(oar_value *value) {
  while (is_no_op(value)) value = value->op->inputs[0];
  return value;
}

bool oar_is_number(const oar_value *value, double *number) {
  value = oar_under_views(value);
  oar_dtype dtype = value->type.dtype;
  if (value->op->def->kind == OAR_KIND_CAST && oar_is_floating(dtype)) {
    if (!oar_is_number(value->op->inputs[0], number)) return false;
    double rounded;
    oar_store_float(dtype, &rounded, 0, *number);
    *number = oar_load_float(dtype, &rounded, 0);
    return true;
  }
  const void *data = oar_known_data(value);
  int64_t count = data ? oar_element_count(&value->type) : 0;
  if (count > 0) *number = oar_load_float(dtype, data, 0);
  for (int64_t i = 1; i < count; i++) {
    if (oar_load_float(dtype, data, i) != *number) return false;
  }
  return count > 0;
}

bool oar_is_near(double literal, double exact, oar_dtype dtype) {
  return fabs(literal - exact) <= fabs(exact) * (dtype == OAR_FLOAT64 ? 1e-15 : 5e-7);
}

// ---- Products ----

// Returns the power to which the op that gives a value raises its first input, or else 0.
static double exponent_of(const oar_value *value) {
  static const struct {
    const char *type;
    double exponent;
  } powers[] = {{"square", 2}, {"sqrt", 0.5}, {"rsqrt", -0.5}, {"reciprocal", -1}};
  for (size_t i = 0; i < OAR_COUNT(powers); i++) {
    if (oar_is_result_of(value, powers[i].type)) return powers[i].exponent;
  }
  double exponent;
  bool is_power =
      oar_is_result_of(value, "power") && oar_is_number(value->op->inputs[1], &exponent);
  return is_power && isfinite(exponent) ? exponent : 0;
}

// Returns false if the monomial has no room for another factor.
static bool add_factor(oar_monomial *monomial, oar_value *base, double exponent) {
  for (int i = 0; i < monomial->count; i++) {
    oar_factor *factor = &monomial->factors[i];
    // x / x does not cancel, since it is not 1 everywhere.
    if (factor->base != base || factor->exponent * exponent < 0) continue;
    factor->exponent += exponent;
    return true;
  }
  if (monomial->count == OAR_COUNT(monomial->factors)) return false;
  monomial->factors[monomial->count++] = (oar_factor){.base = base, .exponent = exponent};
  return true;
}

static bool multiply_by(oar_monomial *monomial, oar_value *value, double exponent,
                        const oar_value *leaf, int depth);

// Multiplies by the operands of the op that gives a value. Returns false if that is no product.
static bool multiply_by_operands(oar_monomial *monomial, const oar_value *value, double exponent,
                                 const oar_value *leaf, int depth) {
  oar_value *const *inputs = value->op->inputs;
  bool divides = oar_is_result_of(value, "divide");
  if (divides || oar_is_result_of(value, "multiply")) {
    return multiply_by(monomial, inputs[0], exponent, leaf, depth) &&
           multiply_by(monomial, inputs[1], divides ? -exponent : exponent, leaf, depth);
  }
  if (oar_is_result_of(value, "scale") && oar_float_attribute(value->op, "bias") == 0) {
    monomial->coefficient *= pow(oar_float_attribute(value->op, "factor"), exponent);
  } else if (oar_is_result_of(value, "negative")) {
    monomial->coefficient *= pow(-1, exponent);
  } else if (value->op->def->kind != OAR_KIND_BROADCAST) {
    exponent *= exponent_of(value);
  }
  return exponent != 0 && multiply_by(monomial, inputs[0], exponent, leaf, depth);
}

// Multiplies by value^exponent, as several factors if possible.
static bool multiply_by(oar_monomial *monomial, oar_value *value, double exponent,
                        const oar_value *leaf, int depth) {
  value = oar_under_no_ops(value);
  double number;
  if (value != leaf && oar_is_number(value, &number)) {
    monomial->coefficient *= pow(number, exponent);
    return true;
  }
  // A root does not distribute over a product: sqrt(x * x) is not x.
  bool may_expand = value != leaf && depth < MAX_DEPTH && exponent == trunc(exponent);
  oar_monomial expanded = *monomial;
  if (may_expand && multiply_by_operands(&expanded, value, exponent, leaf, depth + 1)) {
    *monomial = expanded;
    return true;
  }
  return add_factor(monomial, value, exponent);
}

oar_monomial oar_as_monomial(oar_value *value, const oar_value *leaf) {
  oar_monomial monomial = {.coefficient = 1};
  multiply_by(&monomial, value, 1, leaf, 0);
  return monomial;
}

// ---- Sums ----

// Writes the op that gives a value as an affine function of one input. The base is NULL if it is no
// such function.
static oar_affine as_affine_op(const oar_value *value) {
  oar_value *const *inputs = value->op->inputs;
  if (oar_is_result_of(value, "negative")) return (oar_affine){.base = inputs[0], .scale = -1};
  if (oar_is_result_of(value, "scale")) {
    return (oar_affine){.base = inputs[0],
                        .scale = oar_float_attribute(value->op, "factor"),
                        .offset = oar_float_attribute(value->op, "bias")};
  }
  if (value->op->def->kind != OAR_KIND_MAP || value->op->input_count != 2) return (oar_affine){0};
  double number;
  bool is_second = oar_is_number(inputs[1], &number);
  if (!is_second && !oar_is_number(inputs[0], &number)) return (oar_affine){0};
  oar_value *base = inputs[is_second ? 0 : 1];
  double sign = is_second ? 1 : -1;
  if (oar_is_result_of(value, "multiply")) return (oar_affine){.base = base, .scale = number};
  if (oar_is_result_of(value, "divide") && is_second) {
    return (oar_affine){.base = base, .scale = 1 / number};
  }
  if (oar_is_result_of(value, "add")) {
    return (oar_affine){.base = base, .scale = 1, .offset = number};
  }
  if (oar_is_result_of(value, "subtract")) {
    return (oar_affine){.base = base, .scale = sign, .offset = -sign * number};
  }
  return (oar_affine){0};
}

oar_affine oar_as_affine(oar_value *value) {
  oar_affine whole = {.base = oar_under_no_ops(value), .scale = 1};
  for (int depth = 0; depth < MAX_DEPTH; depth++) {
    const oar_affine step = as_affine_op(whole.base);
    if (!step.base) break;
    whole.base = oar_under_no_ops(step.base);
    whole.offset += whole.scale * step.offset;
    whole.scale *= step.scale;
  }
  return whole;
}

// Returns false if the product's degree is too high. `product` may be an operand.
static bool multiply_cubics(const double *a, const double *b, double *product) {
  double terms[2 * OAR_CUBIC_TERMS] = {0};
  for (int i = 0; i < OAR_CUBIC_TERMS; i++) {
    for (int j = 0; j < OAR_CUBIC_TERMS; j++) terms[i + j] += a[i] * b[j];
  }
  for (int i = OAR_CUBIC_TERMS; i < 2 * OAR_CUBIC_TERMS; i++) {
    if (terms[i] != 0) return false;
  }
  memcpy(product, terms, OAR_CUBIC_TERMS * sizeof *terms);
  return true;
}

static bool as_cubic(oar_value *value, const oar_value *x, double *terms, int depth) {
  value = oar_under_no_ops(value);
  memset(terms, 0, OAR_CUBIC_TERMS * sizeof *terms);
  if (value == x) terms[1] = 1;
  if (value == x || oar_is_number(value, &terms[0])) return true;
  if (depth == 2 * MAX_DEPTH) return false;

  oar_value *const *inputs = value->op->inputs;
  const oar_affine affine = as_affine_op(value);
  if (affine.base) {
    if (!as_cubic(affine.base, x, terms, depth + 1)) return false;
    for (int i = 0; i < OAR_CUBIC_TERMS; i++) terms[i] *= affine.scale;
    terms[0] += affine.offset;
    return true;
  }
  if (exponent_of(value) == 2) {
    return as_cubic(inputs[0], x, terms, depth + 1) && multiply_cubics(terms, terms, terms);
  }
  bool adds = oar_is_result_of(value, "add");
  if (!adds && !oar_is_result_of(value, "multiply")) return false;
  double other[OAR_CUBIC_TERMS];
  if (!as_cubic(inputs[0], x, terms, depth + 1)) return false;
  if (!as_cubic(inputs[1], x, other, depth + 1)) return false;
  if (!adds) return multiply_cubics(terms, other, terms);
  for (int i = 0; i < OAR_CUBIC_TERMS; i++) terms[i] += other[i];
  return true;
}

bool oar_as_cubic(oar_value *value, const oar_value *x, double terms[OAR_CUBIC_TERMS]) {
  return as_cubic(value, x, terms, 0);
}

// ---- Reductions ----

bool oar_is_reduced_shape(const oar_type *shape, const oar_type *x, unsigned axes) {
  int missing = x->rank - shape->rank;
  for (int axis = 0; axis < x->rank && missing >= 0; axis++) {
    oar_size size = axis < missing ? 1 : shape->shape[axis - missing];
    if (size != (axes >> axis & 1 ? 1 : x->shape[axis])) return false;
  }
  return missing >= 0;
}

oar_statistic oar_as_statistic(oar_builder *b, oar_value *value, const char *type,
                               const oar_type *shape) {
  for (value = oar_under_no_ops(value); oar_reshaped_from(value);) {
    value = oar_under_no_ops(oar_reshaped_from(value));
  }
  if (!oar_is_result_of(value, type)) return (oar_statistic){0};
  oar_value *x = oar_under_no_ops(value->op->inputs[0]);
  unsigned axes = oar_resolve_axes(b, value->op, x->type.rank);
  bool fits = x->type.dtype == shape->dtype && oar_is_reduced_shape(shape, &x->type, axes);
  return fits ? (oar_statistic){.op = value->op, .x = x, .axes = axes} : (oar_statistic){0};
}
