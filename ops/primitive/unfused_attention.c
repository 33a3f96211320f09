// Emits softmax(q k^T * scale + mask) v, and its gradients, op by op.
#include "ops/primitive/unfused_attention.h"

#include <math.h>

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

const char *const oar_half_names[] = {"float16", "bfloat16", NULL};

bool oar_groups_heads(const oar_op *op) {
  const oar_attribute *enable_gqa = oar_op_attribute(op, "enable_gqa");
  return enable_gqa && enable_gqa->b;
}

// ---- Shapes -------------------------------------------------------------------------------------

// The size of an axis that is counted from the end.
static oar_size size_at(const oar_value *x, int axis) { return x->type.shape[x->type.rank + axis]; }

static void refuse_shapes(oar_builder *b, const oar_attention_operands *a, const char *complaint) {
  oar_fail(b, "query %s, key %s and value %s %s", oar_value_shape_phrase(a->q).text,
           oar_value_shape_phrase(a->k).text, oar_value_shape_phrase(a->v).text, complaint);
}

static bool heads_form_groups(const oar_attention_operands *a) {
  if (a->q->type.rank < 3 || a->k->type.rank < 3 || a->v->type.rank < 3) return false;
  oar_size heads = size_at(a->q, -3), key_heads = size_at(a->k, -3);
  if (oar_sizes_differ(key_heads, size_at(a->v, -3))) return false;
  if (oar_is_symbol(heads) || oar_is_symbol(key_heads)) return true;
  return key_heads ? heads % key_heads == 0 : heads == 0;
}

// Broadcasts `result` with the axes that the keys or the values share with the queries.
static bool broadcast_leading_axes(oar_builder *b, const oar_op *op, oar_type *result,
                                   oar_type operand) {
  int own_axes = oar_groups_heads(op) ? 3 : 2;
  for (int axis = operand.rank - own_axes; axis < operand.rank; axis++) operand.shape[axis] = 1;
  return oar_broadcast_shapes(b, result, &operand);
}

oar_type oar_attention_result_type(oar_builder *b, const oar_attention_operands *a) {
  if (!oar_builder_ok(b)) return (oar_type){0};
  bool are_matrices = a->q->type.rank >= 2 && a->k->type.rank >= 2 && a->v->type.rank >= 2;
  if (!are_matrices || oar_sizes_differ(size_at(a->q, -1), size_at(a->k, -1)) ||
      oar_sizes_differ(size_at(a->k, -2), size_at(a->v, -2))) {
    refuse_shapes(b, a, "are not [..., L, E], [..., S, E] and [..., S, V]");
  } else if (oar_groups_heads(a->op) && !heads_form_groups(a)) {
    refuse_shapes(b, a,
                  "are not [..., G * H, L, E], [..., H, S, E] and [..., H, S, V], as enable_gqa "
                  "requires");
  }
  if (!oar_builder_ok(b)) return (oar_type){0};

  oar_type result = a->q->type;
  result.shape[result.rank - 1] = size_at(a->v, -1);
  if (!broadcast_leading_axes(b, a->op, &result, a->k->type) ||
      !broadcast_leading_axes(b, a->op, &result, a->v->type)) {
    refuse_shapes(b, a, "do not broadcast on their leading axes; fewer key heads need enable_gqa");
  }
  return result;
}

static void require_mask_fits(oar_builder *b, const oar_value *mask, const oar_value *scores) {
  if (!mask || !scores || oar_may_broadcast(&mask->type, &scores->type)) return;
  oar_fail(b, "a mask of shape %s does not broadcast to the scores' shape, %s",
           oar_value_shape_phrase(mask).text, oar_value_shape_phrase(scores).text);
}

// ---- Matmuls ------------------------------------------------------------------------------------
//
// The queries of a group of heads become the rows of one matrix, so no key or value is repeated.

static bool has_groups(oar_builder *b, const oar_attention_operands *a) {
  return oar_builder_ok(b) && oar_groups_heads(a->op) && size_at(a->q, -3) != size_at(a->k, -3);
}

// Reshapes `x` to [..., heads, rows, its columns].
static oar_value *regrouped(oar_builder *b, oar_value *x, oar_value *heads, oar_value *rows) {
  if (!x) return NULL;
  oar_value *sizes[OAR_MAX_RANK];
  for (int axis = 0; axis < x->type.rank; axis++) sizes[axis] = oar_size_along(b, x, axis);
  sizes[x->type.rank - 3] = heads;
  sizes[x->type.rank - 2] = rows;
  return oar_reshape_from(b, x, sizes, x->type.rank);
}

// Turns a matrix for each query head into one for each key head.
static oar_value *by_key_head(oar_builder *b, const oar_attention_operands *a, oar_value *x) {
  if (!has_groups(b, a)) return x;
  oar_value *key_heads = oar_size_along(b, a->k, -3);
  oar_value *group = oar_floor_divide(b, oar_size_along(b, a->q, -3), key_heads);
  return regrouped(b, x, key_heads, oar_mul(b, group, oar_size_along(b, a->q, -2)));
}

oar_value *oar_attention_rounded(oar_builder *b, const oar_attention_operands *a, oar_value *x) {
  const oar_attribute *precision = oar_op_attribute(a->op, "precision");
  if (!precision || !x || x->type.dtype != OAR_FLOAT32) return x;
  return oar_cast(b, oar_cast(b, x, oar_dtype_named(precision->s)), OAR_FLOAT32);
}

static oar_value *rounded_matmul(oar_builder *b, const oar_attention_operands *a, oar_value *x,
                                 oar_value *y) {
  x = oar_attention_rounded(b, a, x);
  return oar_matmul(b, x, oar_attention_rounded(b, a, y));
}

// Emits x y, where `x` has a row for each query and `y` has the heads of the keys.
static oar_value *for_each_query(oar_builder *b, const oar_attention_operands *a, oar_value *x,
                                 oar_value *y) {
  oar_value *result = rounded_matmul(b, a, by_key_head(b, a, x), y);
  if (!has_groups(b, a)) return result;
  oar_value *heads = oar_size_along(b, a->q, -3);
  return regrouped(b, result, heads, oar_size_along(b, a->q, -2));
}

// Emits x^T y, where both have a row for each query. The sum takes in all heads of a group.
static oar_value *summed_over_queries(oar_builder *b, const oar_attention_operands *a, oar_value *x,
                                      oar_value *y) {
  x = oar_swap_axes(b, by_key_head(b, a, x), -2);
  return rounded_matmul(b, a, x, by_key_head(b, a, y));
}

// ---- Attention ----------------------------------------------------------------------------------

static oar_value *scaled(oar_builder *b, const oar_attention_operands *a, oar_value *x) {
  const oar_attribute *scale = oar_op_attribute(a->op, "scale");
  if (scale) return oar_scaled(b, x, scale->f);
  oar_value *features = oar_maximum(b, oar_size_along(b, a->k, -1), oar_int64(b, 1));
  return oar_mul(b, x, OAR_EMIT(b, "rsqrt", OAR_INPUTS(oar_cast_like(b, features, x))));
}

oar_value *oar_attention_scores(oar_builder *b, const oar_attention_operands *a) {
  return scaled(b, a, for_each_query(b, a, a->q, oar_swap_axes(b, a->k, -2)));
}

oar_value *oar_attention_probabilities(oar_builder *b, const oar_attention_operands *a) {
  oar_value *scores = oar_attention_scores(b, a);
  require_mask_fits(b, a->mask, scores);
  require_mask_fits(b, a->dropout_mask, scores);
  if (a->mask) scores = oar_add(b, scores, a->mask);
  if (oar_flag_attribute(a->op, "is_causal")) {
    oar_value *queries = oar_expand_dims(b, oar_iota(b, oar_size_along(b, a->q, -2)), -1);
    oar_value *seen = oar_greater_equal(b, queries, oar_iota(b, oar_size_along(b, a->k, -2)));
    scores = oar_where(b, seen, scores, oar_scalar_like(b, scores, -INFINITY));
  }
  return OAR_EMIT(b, "softmax", OAR_INPUTS(scores));
}

// Applies dropout's mask and scale to `x`, which is shaped like the scores.
static oar_value *dropped(oar_builder *b, const oar_attention_operands *a, oar_value *x) {
  if (!a->dropout_mask) return x;
  oar_value *keep_probability = oar_one_minus(b, a->dropout_p);
  oar_value *scale = oar_masked(b, oar_is_positive(b, keep_probability),
                                OAR_EMIT(b, "reciprocal", OAR_INPUTS(keep_probability)));
  oar_value *kept = oar_masked(b, oar_cast(b, a->dropout_mask, OAR_BOOL), x);
  return oar_where(b, oar_is_positive(b, a->dropout_p),
                   oar_mul(b, kept, oar_cast_like(b, scale, x)), x);
}

oar_value *oar_unfused_attention(oar_builder *b, const oar_attention_operands *a) {
  return for_each_query(b, a, dropped(b, a, oar_attention_probabilities(b, a)), a->v);
}

oar_value *oar_attention_score_gradient(oar_builder *b, const oar_attention_operands *a,
                                        oar_value *probabilities, oar_value *g) {
  oar_value *h = dropped(b, a, for_each_query(b, a, g, oar_swap_axes(b, a->v, -2)));
  oar_value *expected = oar_reduce(b, "sum", oar_mul(b, h, probabilities), -1);
  return oar_mul(b, probabilities, oar_sub(b, h, expected));
}

oar_value *oar_attention_operand_gradient(oar_builder *b, const oar_attention_operands *a,
                                          oar_qkv_part part, oar_value *probabilities,
                                          oar_value *score_gradient, oar_value *g) {
  if (part == OAR_VALUE) return summed_over_queries(b, a, dropped(b, a, probabilities), g);
  oar_value *ds = scaled(b, a, score_gradient);
  return part == OAR_KEY ? summed_over_queries(b, a, ds, a->q) : for_each_query(b, a, ds, a->k);
}

void oar_require_probability(oar_builder *b, const oar_op *op, const char *name) {
  double p = oar_float_attribute(op, name);
  if (!(p >= 0 && p <= 1)) oar_fail(b, "%s %s is outside [0, 1]", name, oar_number(p).text);
}
