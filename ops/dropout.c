// Dropout.
#include "ops/families.h"
#include "ops/rules.h"

enum { X, P, SEED };

static const char *const modes[] = {"upscale_in_train", "downscale_in_infer", "downgrade_in_infer",
                                    NULL};

static oar_value *is_active(oar_builder *b, const oar_op *op) {
  const oar_attribute *forced = oar_op_attribute(op, "training");
  return forced ? oar_scalar(b, OAR_BOOL, forced->b) : OAR_EMIT(b, "is_training", .input_count = 0);
}

// p, as a float64 scalar within [0, 1].
static oar_value *probability(oar_builder *b, const oar_op *op) {
  if (!op->inputs[P]) {
    double p = oar_float_attribute(op, "p");
    if (!(p >= 0 && p <= 1)) oar_fail(b, "p %s is outside [0, 1]", oar_number(p).text);
    return oar_scalar(b, OAR_FLOAT64, p);
  }
  if (op->inputs[P]->type.rank) oar_fail(b, "p must be a scalar");
  oar_value *p = oar_cast(b, oar_stop_gradient(b, op->inputs[P]), OAR_FLOAT64);
  oar_value *from_zero = oar_greater_equal(b, p, oar_scalar(b, OAR_FLOAT64, 0));
  oar_value *to_one = oar_greater_equal(b, oar_scalar(b, OAR_FLOAT64, 1), p);
  return oar_check(b, p, oar_and(b, from_zero, to_one), "p", "is outside [0, 1]");
}

// The input's sizes on the listed axes, and 1 elsewhere.
static oar_value *mask_shape(oar_builder *b, const oar_op *op) {
  oar_value *x = op->inputs[X];
  if (!oar_op_attribute(op, "axis") || !x->type.rank) return oar_shape_of(b, x);
  unsigned axes = oar_resolve_axes(b, op, x->type.rank);
  oar_value *sizes[OAR_MAX_RANK];
  for (int axis = 0; axis < x->type.rank; axis++) {
    oar_value *size = axes >> axis & 1 ? oar_size_along(b, x, axis) : oar_int64(b, 1);
    sizes[axis] = oar_expand_dims(b, size, 0);
  }
  return OAR_EMIT(b, "concat", .inputs = sizes, .input_count = (size_t)x->type.rank);
}

// uniform >= float32(p), where uniform = (word >> 8) / 2^24. Multiplied through by 2^24, which is
// exact, that compares integers.
static oar_value *draw_kept(oar_builder *b, const oar_op *op, oar_value *p) {
  oar_attribute source[2] = {*oar_op_attribute(op, "generator")};
  const oar_attribute *seed = oar_op_attribute(op, "seed");
  if (seed) source[1] = *seed;
  oar_value *key = OAR_EMIT(b, "draw", OAR_INPUTS(op->inputs[SEED]), .attributes = source,
                            .attribute_count = seed ? 2 : 1);
  oar_value *stream = oar_builder_output(b, 1);
  oar_value *words = OAR_EMIT(b, "random_bits", OAR_INPUTS(key, stream, mask_shape(b, op)));
  oar_value *fractions =
      OAR_EMIT(b, "shift_right_logical", OAR_INPUTS(words, oar_scalar(b, OAR_INT32, 8)));

  oar_value *negated = oar_scaled(b, oar_cast(b, p, OAR_FLOAT32), -0x1p24);
  oar_value *ceiling = oar_neg(b, OAR_EMIT(b, "floor", OAR_INPUTS(negated)));
  return oar_greater_equal(b, fractions, oar_cast(b, ceiling, OAR_INT32));
}

// Dropout is linear in x, so this is both the op and its gradient.
static oar_value *apply_mask(oar_builder *b, const oar_op *op, oar_value *x, oar_value *kept) {
  oar_dtype dtype = x->type.dtype;
  oar_dtype wide = oar_is_half(dtype) ? OAR_FLOAT32 : dtype;
  oar_value *one = oar_scalar(b, OAR_FLOAT64, 1);
  oar_value *share = oar_sub(b, one, probability(b, op));
  oar_value *trained = oar_cast(b, x, wide);
  oar_value *inferred = x;
  if (oar_attribute_is(op, "mode", "upscale_in_train")) {
    oar_value *any_kept = oar_greater(b, share, oar_scalar(b, OAR_FLOAT64, 0));
    oar_value *factor = oar_masked(b, any_kept, oar_div(b, one, share));
    trained = oar_mul(b, trained, oar_cast(b, factor, wide));
  } else {
    inferred = oar_cast(b, oar_mul(b, trained, oar_cast(b, share, wide)), dtype);
  }
  trained = oar_cast(b, oar_masked(b, kept, trained), dtype);
  return oar_where(b, is_active(b, op), trained, inferred);
}

static void dropout_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *kept = draw_kept(b, op, probability(b, op));
  outputs[0] = apply_mask(b, op, op->inputs[X], kept);
  // Shaped without the draw, so that the inference form is rid of that.
  oar_value *one = oar_scalar(b, OAR_BOOL, 1);
  oar_value *all = OAR_EMIT(b, "broadcast_to", OAR_INPUTS(one, mask_shape(b, op)));
  outputs[1] = oar_cast(b, oar_where(b, is_active(b, op), kept, all), OAR_UINT8);
}

static void dropout_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *kept = oar_cast(b, args->outputs[1], OAR_BOOL);
  input_grads[X] = apply_mask(b, args->op, args->output_grads[0], kept);
}

static const oar_op_def dropout_op = {
    .type = "dropout",
    .summary =
        "In training, sets each element to 0 with probability p. upscale_in_train divides the rest "
        "by 1 - p, and changes nothing in inference; downscale_in_infer multiplies by 1 - p in "
        "inference instead. The uint8 mask is 1 where x is kept, and all ones in inference.",
    .inputs = {{"x", OAR_FLOATING},
               {"p", OAR_FLOATING, OAR_PORT_SETTING},
               {"seed", OAR_SIZES, OAR_PORT_SETTING}},
    .outputs = {{"result"}, {"mask", .use = OAR_PORT_OPTIONAL}},
    .attributes = {{OAR_FLOAT("p", 0.5), .summary = "The probability of dropping an element."},
                   {OAR_STRING("mode", "upscale_in_train"), .summary = "Which form is scaled.",
                    .choices = modes},
                   {OAR_LIST_ATTRIBUTE("axis"), OAR_OPTIONAL,
                    "The axes along which the mask varies. By default, all."},
                   {OAR_INT("seed", 0), OAR_OPTIONAL, "Gives the same mask at every step."},
                   {OAR_FLAG("training", false), OAR_OPTIONAL,
                    "Forces dropping on or off in both forms."},
                   {OAR_STRING("generator", ""), .summary = "A named generator to draw from."}},
    .decompose = dropout_decompose,
    .vjp = dropout_vjp,
};

OAR_FAMILY(oar_dropout_ops, &dropout_op);
