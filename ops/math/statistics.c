// Statistics along axes: mean, variance, logsumexp, argmax and argmin.
#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/math/stable_reductions.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

// Emits the number of elements that go into each result, in the type of x.
static oar_value *term_count(oar_builder *b, const oar_op *op) {
  const oar_attribute *axes = oar_op_attribute(op, "axis");
  oar_value *count = OAR_EMIT(b, "size", OAR_INPUTS(op->inputs[0]), .attributes = axes,
                              .attribute_count = axes ? 1 : 0);
  return oar_cast_like(b, count, op->inputs[0]);
}

static void mean_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *total = oar_reduce_like_op(b, "sum", op, op->inputs[0]);
  outputs[0] = oar_div(b, total, term_count(b, op));
}

static const oar_op_def mean_op = {
    .type = "mean",
    .summary = "The mean along some axes.",
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    .attributes = {OAR_AXES_AND_KEEPDIMS},
    .decompose = mean_decompose,
    .widens = true,
};

// clang-format off
#define VARIANCE_OP                                         \
  .inputs = {{"x", OAR_FLOATING}}, .outputs = {{"result"}}, \
  .attributes = {OAR_AXES_AND_KEEPDIMS,                     \
                 {OAR_INT("ddof", 0), .summary = "The divisor is the number of terms minus this."}}
// clang-format on

// The mean is subtracted before squaring, which avoids catastrophic cancellation.
static void var_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *deviation = oar_subtract_mean(b, op->inputs[0], oar_op_attribute(op, "axis"));
  oar_value *total = oar_reduce_like_op(b, "sum", op, oar_mul(b, deviation, deviation));
  oar_value *degrees_of_freedom =
      oar_add_scalar(b, term_count(b, op), -(double)oar_int_attribute(op, "ddof"));
  outputs[0] = oar_div(b, total, OAR_EMIT(b, "relu", OAR_INPUTS(degrees_of_freedom)));
}

static const oar_op_def var_op = {
    .type = "var",
    .summary = "The variance along some axes. With ddof 1 it is unbiased, as PyTorch's is.",
    VARIANCE_OP,
    .decompose = var_decompose,
    .widens = true,
};

// The square root never sees a variance of 0, where its derivative is infinite.
static void std_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *variance;
  var_decompose(b, op, &variance);
  oar_value *varies = oar_not_equal(b, variance, oar_scalar_like(b, variance, 0));
  oar_value *safe = oar_where(b, varies, variance, oar_scalar_like(b, variance, 1));
  outputs[0] = oar_masked(b, varies, oar_sqrt(b, safe));
}

static const oar_op_def std_op = {
    .type = "std",
    .summary =
        "The standard deviation along some axes, which is the square root of var. Where it is 0, "
        "its gradient is 0.",
    VARIANCE_OP,
    .decompose = std_decompose,
    .widens = true,
};

// Where the largest element is infinite or NaN it is the result, and no gradient flows.
static void logsumexp_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  oar_value *largest = oar_stop_gradient(b, oar_reduce_like_op(b, "max", op, x));
  oar_value *finite = OAR_EMIT(b, "isfinite", OAR_INPUTS(largest));
  oar_value *shifted = oar_sub(b, x, oar_restore_reduced_axes(b, op, largest));
  shifted = oar_masked(b, oar_restore_reduced_axes(b, op, finite), shifted);
  oar_value *excess = oar_sum_exp_minus_one(b, shifted, oar_op_attribute(op, "axis"));
  oar_value *logarithm = OAR_EMIT(b, "log1p", OAR_INPUTS(excess));
  outputs[0] = oar_add(b, largest, oar_reshape_like(b, logarithm, largest));
}

static const oar_op_def logsumexp_op = {
    .type = "logsumexp",
    .summary = "log(sum(exp(x))) along some axes, computed without overflow.",
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    .attributes = {OAR_AXES_AND_KEEPDIMS},
    .decompose = logsumexp_decompose,
    .widens = true,
};

// Emits the index of the first element that is the extremum or is NaN. `type` is "max" or "min".
// That index is the minimum over the positions of all such elements.
static oar_value *first_extremum(oar_builder *b, const oar_op *op, const char *type) {
  oar_value *x = op->inputs[0];
  const oar_attribute *along = oar_op_attribute(op, "axis");
  int rank = x->type.rank;
  int axis = along ? oar_resolve_axis(b, along->i, rank) : 0;
  oar_value *count = along ? oar_size_along(b, x, axis) : OAR_EMIT(b, "size", OAR_INPUTS(x));
  if (count && count->symbolic_data && count->symbolic_data[0] == 0) {
    oar_fail(b, "%s has no elements to choose from", oar_value_shape_phrase(x).text);
  }
  oar_value *positions = OAR_EMIT(b, "arange", OAR_INPUTS(count));
  if (!along) positions = oar_reshape_like(b, positions, x);
  for (int later = axis + 1; along && later < rank; later++) {
    positions = oar_expand_dims(b, positions, -1);
  }
  oar_value *best = along ? oar_reduce(b, type, x, axis) : OAR_EMIT(b, type, OAR_INPUTS(x));
  oar_value *is_best = oar_equal(b, x, best);
  oar_value *chosen = oar_or(b, is_best, oar_not_equal(b, x, x));
  return oar_reduce_like_op(b, "min", op, oar_where(b, chosen, positions, count));
}

// clang-format off
#define ARG_EXTREMUM_OP                                                                        \
  .inputs = {{"x", OAR_NUMERIC}}, .outputs = {{"result"}}, .no_gradient = "it gives integers", \
  .attributes = {{OAR_INT("axis", 0), OAR_OPTIONAL, "The axis. By default, x is flattened."},  \
                 {OAR_FLAG("keepdims", false), .summary = "Whether the axis stays, with size 1."}}
// clang-format on

static void argmax_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = first_extremum(b, op, "max");
}

static const oar_op_def argmax_op = {
    .type = "argmax",
    .summary = "The int64 index of the first largest element. NaN counts as largest.",
    ARG_EXTREMUM_OP,
    .decompose = argmax_decompose,
};

static void argmin_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = first_extremum(b, op, "min");
}

static const oar_op_def argmin_op = {
    .type = "argmin",
    .summary = "The int64 index of the first smallest element. NaN counts as smallest.",
    ARG_EXTREMUM_OP,
    .decompose = argmin_decompose,
};

OAR_FAMILY(oar_statistics_ops, &mean_op, &var_op, &std_op, &logsumexp_op, &argmax_op, &argmin_op);
