// Attention that is spelt as dropout(softmax(masks(scale * q k'))) v, with any number of scalings,
// added masks and masked fills, in any order.
#include <math.h>

#include "framework/ir/emit.h"
#include "ops/primitive/causal_mask.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "passes/idioms/algebra.h"
#include "passes/idioms/heads.h"
#include "passes/idioms/idioms.h"

// ---- From the dot products to the softmax -------------------------------------------------------

// A mask that is added to the scores, or else a condition under which they are replaced by `fill`.
typedef struct {
  oar_value *value;
  bool fills, true_hides;
  double fill;
  double scale;  // What it is multiplied by afterwards.
} mask_step;

typedef struct {
  const oar_op *dot_products;
  double scale;
  int count;
  mask_step masks[4];  // The last to be applied comes first.
} spelt_scores;

static bool read_scores(oar_value *value, spelt_scores *s);

// Whether a mask leaves scores in their shape. It may give dynamic lengths other names or numbers.
static bool keeps_shape(oar_type scores, const oar_type *masked) {
  for (int axis = (int)oar_max(scores.rank - 2, 0); axis < scores.rank; axis++) {
    if (oar_is_symbol(scores.shape[axis])) scores.shape[axis] = masked->shape[axis];
  }
  return oar_same_shape(&scores, masked);
}

// Goes on at `inner`, which a mask turns into `value`. Changes nothing if that leads to no matmul.
static bool read_masked(const oar_value *value, oar_value *inner, mask_step mask, spelt_scores *s) {
  if (s->count == OAR_COUNT(s->masks) || !keeps_shape(inner->type, &value->type)) return false;
  spelt_scores longer = *s;
  mask.scale *= s->scale;
  longer.masks[longer.count++] = mask;
  if (!read_scores(inner, &longer)) return false;
  *s = longer;
  return true;
}

static bool read_scores(oar_value *value, spelt_scores *s) {
  const oar_affine affine = oar_as_affine(value);
  if (affine.offset != 0 || !oar_same_shape(&affine.base->type, &value->type)) return false;
  s->scale *= affine.scale;
  value = affine.base;
  oar_value *const *x = value->op->inputs;
  if (oar_is_result_of(value, "matmul")) {
    s->dot_products = value->op;
    return true;
  }
  if (oar_is_result_of(value, "subtract")) {
    return read_masked(value, x[0], (mask_step){.value = x[1], .scale = -1}, s);
  }
  bool adds = oar_is_result_of(value, "add");
  if (!adds && !oar_is_result_of(value, "where")) return false;
  for (int side = 0; side < 2; side++) {
    mask_step mask = {
        .value = x[adds ? 1 - side : 0], .fills = !adds, .true_hides = side, .scale = 1};
    if (!adds && !oar_is_number(x[2 - side], &mask.fill)) continue;
    if (read_masked(value, x[adds ? side : 1 + side], mask, s)) return true;
  }
  return false;
}

static bool is_finite_fill(const mask_step *mask) { return mask->fills && isfinite(mask->fill); }

// A fill must hide its keys. With a finite one, a query that sees no key attends to the hidden ones
// whatever their scores, and an added mask would leave it open which queries those are.
static bool can_add_masks(const spelt_scores *s) {
  for (int i = 0; i < s->count; i++) {
    const mask_step *mask = &s->masks[i];
    if (mask->fills && !(mask->fill * mask->scale <= OAR_HIDING_TERM)) return false;
    if (is_finite_fill(mask) != is_finite_fill(&s->masks[0])) return false;
  }
  return isfinite(s->scale);
}

// Sets the mask to what the steps make of scores that are all 0.
static void add_masks(oar_builder *b, const spelt_scores *s, oar_spelt_attention *a) {
  oar_value *zero = s->count ? oar_scalar_like(b, a->q, 0) : NULL;
  for (int i = s->count; i-- > 0;) {
    const mask_step *mask = &s->masks[i];
    if (mask->fills) {
      oar_value *fill = oar_scalar_like(b, a->q, mask->fill * mask->scale);
      oar_value *seen = a->mask ? a->mask : zero;
      a->mask =
          oar_where(b, mask->value, mask->true_hides ? fill : seen, mask->true_hides ? seen : fill);
    } else {
      oar_value *term = mask->scale == 1 ? mask->value : oar_scaled(b, mask->value, mask->scale);
      a->mask = a->mask ? oar_add(b, a->mask, term) : term;
    }
  }
  if (!a->mask || !is_finite_fill(&s->masks[0])) return;
  // Zeros in place of a query that sees no key give it the scores of 0, and no gradient.
  oar_value *largest = a->mask->type.rank ? oar_reduce(b, "max", a->mask, -1) : a->mask;
  a->q = oar_masked(b, oar_equal(b, largest, zero), a->q);
}

// ---- From the softmax to the weights ------------------------------------------------------------

// Looks through where(isnan(x), 0, x). Exporters add that for queries that see no key, for which
// Oarlock's softmax gives zeros by itself.
static oar_value *under_nan_guard(oar_value *value) {
  if (!oar_is_result_of(value, "where")) return value;
  oar_value *const *x = value->op->inputs;
  const oar_op *test = x[0]->op;
  double fill;
  bool is_guard = oar_is_result_of(x[0], "not_equal") && test->inputs[0] == x[2] &&
                  test->inputs[1] == x[2] && oar_is_number(x[1], &fill) && fill == 0 &&
                  oar_same_shape(&x[2]->type, &value->type);
  return is_guard ? oar_under_no_ops(x[2]) : value;
}

static bool is_plain_dropout(const oar_value *value) {
  return oar_is_result_of(value, "dropout") && !value->op->inputs[1] &&
         oar_attribute_is(value->op, "mode", "upscale_in_train");
}

// The dropout op stays, for its mask alone, so the same probabilities are dropped as before.
static void add_dropout(oar_builder *b, const oar_op *dropout, oar_spelt_attention *a) {
  const oar_attribute *forced = oar_op_attribute(dropout, "training");
  double p = oar_float_attribute(dropout, "p");
  if (p == 0 || (forced && !forced->b)) return;
  a->kept = dropout->outputs[1];
  a->dropout_p = oar_scalar(b, OAR_FLOAT64, p);
  if (forced) return;
  a->dropout_p = oar_masked(b, OAR_EMIT(b, "is_training", .input_count = 0), a->dropout_p);
}

// Whether a tensor's matrices are those of the scores, one for one. A matrix that many share is
// more likely a layer's weight, whose gradient one matmul gives best.
static bool has_own_matrices(const oar_value *x, const oar_value *scores) {
  return x->type.rank == scores->type.rank && x->type.rank >= 2;
}

// ---- The idioms ---------------------------------------------------------------------------------

oar_value *oar_attention_idiom(oar_builder *b, const oar_match *m) {
  oar_value *weights = oar_under_no_ops(m->x);
  const oar_op *dropout = is_plain_dropout(weights) ? weights->op : NULL;
  if (dropout) weights = oar_under_no_ops(dropout->inputs[0]);
  weights = under_nan_guard(weights);
  if (!oar_is_result_of(weights, "softmax") || weights->type.dtype != OAR_FLOAT32) return NULL;
  int64_t axis = oar_int_attribute(weights->op, "axis");
  if (axis != -1 && axis != weights->type.rank - 1) return NULL;

  spelt_scores s = {.scale = 1};
  if (!read_scores(weights->op->inputs[0], &s) || !can_add_masks(&s)) return NULL;
  oar_value *q = s.dot_products->inputs[0], *k = s.dot_products->inputs[1];
  bool are_heads = has_own_matrices(q, weights) && has_own_matrices(k, weights) &&
                   has_own_matrices(m->y, weights);
  if (!are_heads) return NULL;

  oar_spelt_attention a = {.q = q, .k = oar_swap_axes(b, k, -2), .v = m->y, .scale = s.scale};
  add_masks(b, &s, &a);
  if (dropout) add_dropout(b, dropout, &a);
  return oar_emit_fused_attention(b, &a);
}

// The op is fused as it is, but may gain from how its operands were made.
oar_value *oar_attention_heads_idiom(oar_builder *b, const oar_match *m) {
  oar_value *const *x = m->op->inputs;
  const oar_attribute *scale = oar_op_attribute(m->op, "scale");
  oar_size features = x[0]->type.shape[x[0]->type.rank - 1];
  oar_spelt_attention a = {
      .q = x[0], .k = x[1], .v = x[2], .is_causal = oar_flag_attribute(m->op, "is_causal")};
  if (features < 1 || !oar_heads_have_structure(b, &a)) return NULL;
  a.scale = scale ? scale->f : 1 / sqrt((double)features);

  oar_value *unpacked = NULL;
  oar_emit_decomposition(b, m->op, &unpacked);
  if (!oar_builder_ok(b) || !oar_is_result_of(unpacked, "unpacked_attention")) return NULL;
  const oar_op *op = unpacked->op;
  double p = oar_float_attribute(op, "dropout_p");
  a.mask = op->inputs[3];
  a.kept = op->inputs[4];
  a.dropout_p = op->inputs[5] || p == 0 ? op->inputs[5] : oar_scalar(b, OAR_FLOAT64, p);
  return oar_emit_fused_attention(b, &a);
}
