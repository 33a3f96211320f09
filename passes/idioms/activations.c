// Elementwise idioms: the activations that multiply x by a gate, and powers that need no `power`.
#include <math.h>

#include "framework/ir/emit.h"
#include "passes/idioms/algebra.h"
#include "passes/idioms/idioms.h"

// coefficient * x * (offset + function(argument))^exponent, where the argument is a cubic in x.
typedef struct {
  const char *type, *approximate;
  double coefficient, offset, exponent;
  const char *function;
  double argument[OAR_CUBIC_TERMS];
} gated_activation;

#define SQRT_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)

static const gated_activation activations[] = {
    {"gelu", "none", 0.5, 1, 1, "erf", {0, M_SQRT1_2}},
    {"gelu", "tanh", 0.5, 1, 1, "tanh", {0, SQRT_2_OVER_PI, 0, 0.044715 * SQRT_2_OVER_PI}},
    {"silu", NULL, 1, 0, 1, "sigmoid", {0, 1}},
    {"silu", NULL, 1, 1, -1, "exp", {0, -1}},
};

// Returns whether coefficient * x * gate is this activation of x.
static bool is_activation(const gated_activation *known, double coefficient, const oar_value *x,
                          oar_factor gate) {
  const oar_affine affine = oar_as_affine(gate.base);
  double argument[OAR_CUBIC_TERMS];
  if (gate.exponent != known->exponent || !oar_is_result_of(affine.base, known->function)) {
    return false;
  }
  if (!oar_as_cubic(affine.base->op->inputs[0], x, argument)) return false;
  oar_dtype dtype = x->type.dtype;
  for (int i = 0; i < OAR_CUBIC_TERMS; i++) {
    if (!oar_is_near(argument[i], known->argument[i], dtype)) return false;
  }
  return oar_is_near(affine.offset / affine.scale, known->offset, dtype) &&
         oar_is_near(coefficient * pow(affine.scale, gate.exponent), known->coefficient, dtype);
}

// Returns `y` as an activation of `x`, or NULL if it is none.
static oar_value *activation_of(oar_builder *b, oar_value *y, oar_value *x) {
  const oar_monomial product = oar_as_monomial(y, x);
  if (product.count != 2 || !oar_same_shape(&x->type, &y->type)) return NULL;
  int gate = product.factors[0].base == x ? 1 : 0;
  if (product.factors[1 - gate].base != x || product.factors[1 - gate].exponent != 1) return NULL;
  for (const gated_activation *known = activations; known < activations + OAR_COUNT(activations);
       known++) {
    if (!is_activation(known, product.coefficient, x, product.factors[gate])) continue;
    const oar_attribute approximate = OAR_STRING("approximate", known->approximate);
    return OAR_EMIT(b, known->type, OAR_INPUTS(x), .attributes = &approximate,
                    .attribute_count = known->approximate ? 1 : 0);
  }
  return NULL;
}

// Tries each value that `part` is computed from, up to `depth` ops back, as the activation's input.
static oar_value *find_activation(oar_builder *b, oar_value *y, const oar_value *part, int depth) {
  bool is_arithmetic = part->op->def->kind == OAR_KIND_MAP || oar_is_result_of(part, "scale");
  for (size_t i = 0; is_arithmetic && depth > 0 && i < part->op->input_count; i++) {
    oar_value *x = oar_under_no_ops(part->op->inputs[i]);
    oar_value *found = activation_of(b, y, x);
    if (!found) found = find_activation(b, y, x, depth - 1);
    if (found) return found;
  }
  return NULL;
}

oar_value *oar_gated_activation_idiom(oar_builder *b, const oar_match *m) {
  return find_activation(b, m->op->outputs[0], m->op->outputs[0], 2);
}

// Multiplications and roots are many times as fast as `power`, in the gradient too. As in PyTorch,
// the power 0.5 of -inf is then NaN.
oar_value *oar_small_power_idiom(oar_builder *b, const oar_match *m) {
  double exponent;
  oar_value *x = m->x;
  if (!oar_is_number(m->y, &exponent) || !oar_same_shape(&x->type, &m->op->outputs[0]->type)) {
    return NULL;
  }
  if (exponent == 0.5) return oar_sqrt(b, x);
  if (exponent == -0.5) return OAR_EMIT(b, "rsqrt", OAR_INPUTS(x));
  if (exponent == -1) return OAR_EMIT(b, "reciprocal", OAR_INPUTS(x));
  if (exponent != 3 && exponent != 4) return NULL;
  oar_value *square = oar_mul(b, x, x);
  return oar_mul(b, square, exponent == 3 ? x : square);
}
