// Dropout. One decomposition serves training and inference: it computes both results and selects by
// is_training, which a pass later turns into a constant.
#include "ops/nn/dropout.h"

#include "framework/ir/emit.h"
#include "ops/math/distribution.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"

enum { X, P };

static const char *const modes[] = {"upscale_in_train", "downscale_in_infer", "downgrade_in_infer",
                                    NULL};

static oar_value *is_active(oar_builder *b, const oar_op *op) {
  const oar_attribute *forced = oar_op_attribute(op, "training");
  return forced ? oar_scalar(b, OAR_BOOL, forced->b) : OAR_EMIT(b, "is_training", .input_count = 0);
}

// Emits p as a float64 scalar, checked to lie in [0, 1].
static oar_value *probability(oar_builder *b, const oar_op *op) {
  oar_value *p = op->inputs[P];
  if (p && p->type.rank) oar_fail(b, "p must be a scalar");
  p = p ? oar_stop_gradient(b, p) : oar_scalar(b, OAR_FLOAT64, oar_float_attribute(op, "p"));
  return oar_checked_probability(b, oar_cast(b, p, OAR_FLOAT64));
}

// Emits the mask's shape: the input's sizes on the listed axes, and 1 elsewhere.
static oar_value *mask_shape(oar_builder *b, const oar_op *op) {
  oar_value *x = op->inputs[X];
  unsigned axes = oar_resolve_axes(b, op, x->type.rank);
  if (axes == (1u << x->type.rank) - 1) return oar_shape_of(b, x);
  oar_value *sizes[OAR_MAX_RANK];
  for (int axis = 0; axis < x->type.rank; axis++) {
    oar_value *size = axes >> axis & 1 ? oar_size_along(b, x, axis) : oar_int64(b, 1);
    sizes[axis] = oar_expand_dims(b, size, 0);
  }
  return OAR_EMIT(b, "concat", .inputs = sizes, .input_count = (size_t)x->type.rank);
}

oar_value *oar_dropout_full_mask(oar_builder *b, const oar_op *op, oar_dtype dtype) {
  oar_value *one = oar_scalar(b, dtype, 1);
  return OAR_EMIT(b, "broadcast_to", OAR_INPUTS(one, mask_shape(b, op)));
}

static bool upscales(const oar_op *op) { return oar_attribute_is(op, "mode", "upscale_in_train"); }

static oar_value *keep_probability(oar_builder *b, const oar_op *op) {
  return oar_sub(b, oar_scalar(b, OAR_FLOAT64, 1), probability(b, op));
}

// Multiplies `x` by a float64 scalar. A half type is multiplied in float32.
static oar_value *multiply_widened(oar_builder *b, oar_value *x, oar_value *factor) {
  oar_dtype wide = oar_is_half(x->type.dtype) ? OAR_FLOAT32 : x->type.dtype;
  return oar_cast(b, oar_mul(b, oar_cast(b, x, wide), oar_cast(b, factor, wide)), x->type.dtype);
}

static oar_value *scale(oar_builder *b, oar_value *x, double factor) {
  return OAR_EMIT(b, "scale", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_FLOAT("factor", factor)));
}

oar_value *oar_dropout_in_inference(oar_builder *b, const oar_op *op, oar_value *x) {
  if (upscales(op)) return x;
  if (op->inputs[P]) return multiply_widened(b, x, keep_probability(b, op));
  return scale(b, x, 1 - oar_float_attribute(op, "p"));
}

// Emits x / (1 - p). At p = 1 this gives zeros, so that no infinity reaches a gradient.
static oar_value *upscaled(oar_builder *b, const oar_op *op, oar_value *x) {
  double p = oar_float_attribute(op, "p");
  if (!op->inputs[P]) return scale(b, x, p < 1 ? 1 / (1 - p) : 0);
  oar_value *keep_p = keep_probability(b, op);
  oar_value *any_kept = oar_greater(b, keep_p, oar_scalar(b, OAR_FLOAT64, 0));
  return multiply_widened(
      b, x, oar_masked(b, any_kept, oar_div(b, oar_scalar(b, OAR_FLOAT64, 1), keep_p)));
}

// Dropout is linear in x, so this is both the op and its gradient.
static oar_value *apply_mask(oar_builder *b, const oar_op *op, oar_value *x, oar_value *kept) {
  oar_value *trained = oar_masked(b, kept, upscales(op) ? upscaled(b, op, x) : x);
  oar_value *inferred = oar_dropout_in_inference(b, op, x);
  return oar_where(b, is_active(b, op), trained, inferred);
}

static void dropout_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *p = oar_cast(b, probability(b, op), OAR_FLOAT32);
  oar_value *kept = oar_greater_equal(b, oar_uniform_for(b, op, mask_shape(b, op)), p);
  outputs[0] = apply_mask(b, op, op->inputs[X], kept);
  // The inference mask does not take its shape from the draw, so that inference needs no draw.
  oar_value *all = oar_dropout_full_mask(b, op, OAR_BOOL);
  outputs[1] = oar_cast(b, oar_where(b, is_active(b, op), kept, all), OAR_UINT8);
}

static void dropout_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *kept = oar_cast(b, args->outputs[1], OAR_BOOL);
  input_grads[X] = apply_mask(b, args->op, args->output_grads[0], kept);
}

static const oar_op_def dropout_op = {
    .type = "dropout",
    .summary =
        "In training, sets each element to 0 with probability p. The mode upscale_in_train divides "
        "the other elements by 1 - p, and changes nothing in inference. The mode "
        "downscale_in_infer instead multiplies by 1 - p in inference. The uint8 mask is 1 where x "
        "is kept, and is all ones in inference.",
    .inputs = {{"x", OAR_FLOATING}, {"p", OAR_FLOATING, OAR_PORT_ATTRIBUTE}, OAR_SEED_INPUT},
    .outputs = {{"result"}, {"mask", .use = OAR_PORT_OPTIONAL}},
    .attributes = {{OAR_FLOAT("p", 0.5), .summary = "The probability of dropping an element."},
                   {OAR_STRING("mode", "upscale_in_train"),
                    .summary = "Whether the scaling happens in training or in inference.",
                    .choices = modes},
                   {OAR_LIST_ATTRIBUTE("axis"), OAR_OPTIONAL,
                    "The axes along which the mask varies. By default, all."},
                   OAR_SEED_ATTRIBUTE,
                   {OAR_FLAG("training", false), OAR_OPTIONAL,
                    "If set, turns dropping on or off in both training and inference."},
                   OAR_GENERATOR_ATTRIBUTE},
    .decompose = dropout_decompose,
    .vjp = dropout_vjp,
};

OAR_FAMILY(oar_dropout_ops, &dropout_op);
