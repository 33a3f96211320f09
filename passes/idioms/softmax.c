// Softmax and log-softmax, with or without the subtraction of the largest score.
#include <strings.h>

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "passes/idioms/algebra.h"
#include "passes/idioms/idioms.h"

// Returns x for x - max(x) along these axes, and any other value as it is. A softmax does not
// depend on the shift, so it does not matter whether that has a gradient.
static oar_value *unshifted(oar_builder *b, oar_value *scores, unsigned axes) {
  if (!oar_is_result_of(scores, "subtract")) return scores;
  oar_value *x = oar_under_no_ops(scores->op->inputs[0]);
  oar_value *shift = scores->op->inputs[1];
  const oar_type *shape = &shift->type;
  while (shift->op->def->kind == OAR_KIND_RESHAPE) shift = shift->op->inputs[0];
  const oar_statistic largest = oar_as_statistic(b, shift, "max", shape);
  return largest.x == x && largest.axes == axes ? x : scores;
}

// Emits the op `type` in place of the matched op, if `axes` is a single axis.
static oar_value *along_one_axis(oar_builder *b, const oar_match *m, const char *type,
                                 oar_value *scores, unsigned axes) {
  bool is_one_axis = axes && !(axes & (axes - 1));
  if (!is_one_axis || !oar_same_shape(&scores->type, &m->op->outputs[0]->type)) return NULL;
  return OAR_EMIT(b, type, OAR_INPUTS(unshifted(b, scores, axes)),
                  OAR_ATTRIBUTES(OAR_INT("axis", ffs((int)axes) - 1)));
}

// Returns x for exp(x), and NULL for any other value, or for NULL.
static oar_value *exponent_in(const oar_value *value) {
  return value && oar_is_result_of(value, "exp") ? oar_under_no_ops(value->op->inputs[0]) : NULL;
}

// exp(x) / sum(exp(x)).
oar_value *oar_softmax_idiom(oar_builder *b, const oar_match *m) {
  const oar_monomial product = oar_as_monomial(m->op->outputs[0], NULL);
  if (product.count != 2 || product.coefficient != 1) return NULL;
  int first = product.factors[0].exponent == 1 ? 0 : 1;
  const oar_factor above = product.factors[first], below = product.factors[1 - first];
  oar_value *scores = exponent_in(above.base);
  if (!scores || above.exponent != 1 || below.exponent != -1) return NULL;
  const oar_statistic total = oar_as_statistic(b, below.base, "sum", &below.base->type);
  return exponent_in(total.x) == scores ? along_one_axis(b, m, "softmax", scores, total.axes)
                                        : NULL;
}

// x - logsumexp(x), or x - log(sum(exp(x))).
oar_value *oar_log_softmax_idiom(oar_builder *b, const oar_match *m) {
  oar_value *scores = oar_under_no_ops(m->x);
  oar_value *logarithm = oar_under_no_ops(m->y);
  oar_statistic total = oar_as_statistic(b, logarithm, "logsumexp", &m->y->type);
  if (oar_is_result_of(logarithm, "log")) {
    total = oar_as_statistic(b, logarithm->op->inputs[0], "sum", &m->y->type);
    total.x = exponent_in(total.x);
  }
  return total.x == scores ? along_one_axis(b, m, "log_softmax", scores, total.axes) : NULL;
}

oar_value *oar_log_of_softmax_idiom(oar_builder *b, const oar_match *m) {
  const oar_value *probabilities = oar_under_no_ops(m->x);
  if (!oar_is_result_of(probabilities, "softmax")) return NULL;
  const oar_op *softmax = probabilities->op;
  return OAR_EMIT(b, "log_softmax", OAR_INPUTS(softmax->inputs[0]),
                  OAR_ATTRIBUTES(*oar_op_attribute(softmax, "axis")));
}
