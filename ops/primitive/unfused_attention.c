// Emits softmax(q k^T * scale + mask) v, and the gradient of its scores, op by op.
#include "ops/primitive/unfused_attention.h"

#include <math.h>

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

oar_value *oar_attention_scale(oar_builder *b, const oar_attention_operands *a, oar_value *x) {
  const oar_attribute *scale = oar_op_attribute(a->op, "scale");
  if (scale) return oar_scaled(b, x, scale->f);
  oar_value *features = oar_maximum(b, oar_size_along(b, a->k, -1), oar_int64(b, 1));
  return oar_mul(b, x, OAR_EMIT(b, "rsqrt", OAR_INPUTS(oar_cast_like(b, features, x))));
}

oar_value *oar_attention_scores(oar_builder *b, const oar_attention_operands *a) {
  return oar_attention_scale(b, a, oar_matmul(b, a->q, oar_swap_axes(b, a->k, -2)));
}

void oar_require_mask_fits(oar_builder *b, const oar_value *mask, const oar_value *scores) {
  if (!mask || !scores || oar_may_broadcast(&mask->type, &scores->type)) return;
  oar_fail(b, "a mask of shape %s does not broadcast to the scores' shape, %s",
           oar_value_shape_phrase(mask).text, oar_value_shape_phrase(scores).text);
}

oar_value *oar_attention_probabilities(oar_builder *b, const oar_attention_operands *a) {
  oar_value *scores = oar_attention_scores(b, a);
  oar_require_mask_fits(b, a->mask, scores);
  oar_require_mask_fits(b, a->dropout_mask, scores);
  if (a->mask) scores = oar_add(b, scores, a->mask);
  if (oar_flag_attribute(a->op, "is_causal")) {
    oar_value *queries = oar_expand_dims(b, oar_iota(b, oar_size_along(b, a->q, -2)), -1);
    oar_value *seen = oar_greater_equal(b, queries, oar_iota(b, oar_size_along(b, a->k, -2)));
    scores = oar_where(b, seen, scores, oar_scalar_like(b, scores, -INFINITY));
  }
  return OAR_EMIT(b, "softmax", OAR_INPUTS(scores));
}

oar_value *oar_attention_dropout(oar_builder *b, const oar_attention_operands *a, oar_value *x) {
  if (!a->dropout_mask) return x;
  oar_value *keep_probability = oar_one_minus(b, a->dropout_p);
  oar_value *scale = oar_masked(b, oar_is_positive(b, keep_probability),
                                OAR_EMIT(b, "reciprocal", OAR_INPUTS(keep_probability)));
  oar_value *kept = oar_masked(b, oar_cast(b, a->dropout_mask, OAR_BOOL), x);
  return oar_where(b, oar_is_positive(b, a->dropout_p),
                   oar_mul(b, kept, oar_cast_like(b, scale, x)), x);
}

oar_value *oar_unfused_attention(oar_builder *b, const oar_attention_operands *a) {
  return oar_matmul(b, oar_attention_dropout(b, a, oar_attention_probabilities(b, a)), a->v);
}

oar_value *oar_attention_score_gradient(oar_builder *b, const oar_attention_operands *a,
                                        oar_value *probabilities, oar_value *g) {
  oar_value *h = oar_attention_dropout(b, a, oar_matmul(b, g, oar_swap_axes(b, a->v, -2)));
  oar_value *expected = oar_reduce(b, "sum", oar_mul(b, h, probabilities), -1);
  return oar_mul(b, probabilities, oar_sub(b, h, expected));
}

oar_value *oar_unpack_qkv(oar_builder *b, oar_value *qkv, int index) {
  oar_value *part = oar_slice_range(b, qkv, -3, index, index + 1);
  return oar_swap_axes(
      b, OAR_EMIT(b, "squeeze", OAR_INPUTS(part), OAR_ATTRIBUTES(OAR_INT("axis", -3))), -3);
}

void oar_require_probability(oar_builder *b, const oar_op *op, const char *name) {
  double p = oar_float_attribute(op, name);
  if (!(p >= 0 && p <= 1)) oar_fail(b, "%s %s is outside [0, 1]", name, oar_number(p).text);
}
