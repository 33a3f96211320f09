// Reductions along axes.
#include "ops/primitive/reduction.h"

#include "ops/families.h"
#include "ops/primitive/map.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/summation.h"
#include "ops/primitive/view.h"

// clang-format off
#define REDUCING(scalar_map)                                                      \
  .outputs = {{"result"}}, .kind = OAR_KIND_REDUCE, .map = OAR_MAP_##scalar_map,  \
  .is_fusible = true, .sharding.label = reduce_label, .reference = reduce_reference
// clang-format on

static oar_dtype accumulator_of(oar_dtype dtype) {
  return oar_is_half(dtype) ? OAR_FLOAT32 : oar_is_floating(dtype) ? dtype : OAR_INT64;
}

oar_dtype oar_sum_prod_dtype(const oar_op *op) {
  const oar_attribute *given = oar_op_attribute(op, "dtype");
  if (given) return oar_dtype_named(given->s);
  oar_dtype own = op->inputs[0]->type.dtype;
  return oar_is_floating(own) ? own : OAR_INT64;
}

oar_value *oar_sum_prod_terms(oar_builder *b, const oar_op *op) {
  oar_dtype dtype = oar_sum_prod_dtype(op);
  return oar_cast(b, oar_cast(b, op->inputs[0], dtype), accumulator_of(dtype));
}

size_t oar_upgrade_sum_prod(const oar_op_def *def, int version, const oar_value *x,
                            oar_attribute *attributes, size_t count, size_t capacity) {
  (void)def, (void)version, (void)capacity;
  bool is_narrow = x && (x->type.dtype == OAR_INT32 || x->type.dtype == OAR_UINT8);
  if (!is_narrow || oar_has_attribute(attributes, count, "dtype")) return count;
  attributes[count] = (oar_attribute)OAR_STRING("dtype", oar_dtype_name(x->type.dtype));
  return count + 1;
}

oar_value *oar_sum_between_casts(oar_builder *b, const oar_op *op) {
  if (op->def->kind != OAR_KIND_REDUCE || op->def->map != OAR_MAP_add) return NULL;
  oar_dtype dtype = oar_sum_prod_dtype(op);
  if (op->inputs[0]->type.dtype == dtype && accumulator_of(dtype) == dtype) return NULL;
  oar_value *inputs[] = {oar_sum_prod_terms(b, op), oar_op_input(op, 1)};
  oar_attribute attributes[2];
  size_t count = oar_copy_attributes(op, oar_attribute_count(op->def) - 1, attributes);
  oar_value *total = OAR_EMIT(b, op->def->type, .inputs = inputs, .input_count = op->input_count,
                              .attributes = attributes, .attribute_count = count);
  return oar_cast(b, total, dtype);
}

static void reduce_infer(oar_builder *b, oar_op *op) {
  const oar_type *from = &op->inputs[0]->type;
  unsigned axes = oar_resolve_axes(b, op, from->rank);
  bool keepdims = oar_flag_attribute(op, "keepdims");
  oar_type *to = &op->outputs[0]->type;
  to->dtype = op->def->map == OAR_MAP_add ? oar_sum_prod_dtype(op) : from->dtype;
  for (int axis = 0; axis < from->rank; axis++) {
    bool reduced = axes >> axis & 1;
    if (keepdims || !reduced) to->shape[to->rank++] = reduced ? 1 : from->shape[axis];
  }
}

oar_type oar_reduction_kept_type(const oar_op *op) {
  const oar_type *result = &op->outputs[0]->type;
  const oar_attribute *axes = oar_op_attribute(op, "axis");
  oar_type kept = op->inputs[0]->type;
  for (size_t i = 0; axes && i < axes->count; i++) {
    kept.shape[(axes->ints[i] + kept.rank) % kept.rank] = 1;
  }
  // With no axes, the result broadcasts to the input.
  for (int axis = 0; !axes && axis < kept.rank; axis++) {
    int from = axis - (kept.rank - result->rank);
    kept.shape[axis] = from < 0 ? 1 : result->shape[from];
  }
  return kept;
}

static int reduce_label(const oar_op *op, size_t input, int axis) {
  int rank = op->inputs[input]->type.rank;
  int result_rank = op->outputs[0]->type.rank;
  if (oar_reduction_kept_type(op).shape[axis] == 1) return oar_contracted_axis(axis);
  const oar_attribute *axes = oar_op_attribute(op, "axis");
  if (!axes || rank == result_rank) return axis - (rank - result_rank);

  // Each reduced axis before this one moves it down by one.
  int result_axis = axis;
  for (size_t i = 0; i < axes->count; i++) {
    if ((axes->ints[i] + rank) % rank < axis) result_axis--;
  }
  return result_axis;
}

static void reduce_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                             oar_fault *fault) {
  (void)fault;
  oar_map map = (oar_map)op->def->map;
  const oar_type kept = oar_reduction_kept_type(op);
  oar_dtype dtype = kept.dtype;
  // `starts` visits the first term of each result, and `terms` the rest from there.
  oar_view starts = oar_view_dense(&op->inputs[0]->type);
  oar_view terms = starts;
  for (int axis = 0; axis < kept.rank; axis++) {
    starts.shape[axis] = kept.shape[axis];
    if (kept.shape[axis] != 1) terms.shape[axis] = 1;
  }
  int64_t term_count = oar_product(terms.shape, terms.rank);
  for (int64_t i = 0; i < oar_element_count(&kept); i++) {
    oar_store_float(dtype, outputs[0], i, oar_map_identity(map, dtype));
    double number = oar_load_float(dtype, outputs[0], i);
    int64_t integer = oar_load_int(dtype, outputs[0], i);
    oar_accumulator sum = {0};
    terms.offset = oar_view_locate(&starts, i);
    for (int64_t j = 0; j < term_count; j++) {
      int64_t at = oar_view_locate(&terms, j);
      if (oar_is_floating(dtype) && map == OAR_MAP_add) {
        oar_accumulate(&sum, oar_load_float(dtype, inputs[0], at));
      } else if (oar_is_floating(dtype)) {
        number = oar_map_floats(map, number, oar_load_float(dtype, inputs[0], at), 0);
      } else {
        integer = oar_map_ints(map, dtype, integer, oar_load_int(dtype, inputs[0], at), 0);
      }
    }
    if (oar_is_floating(dtype)) {
      oar_store_float(dtype, outputs[0], i, map == OAR_MAP_add ? oar_accumulated(&sum) : number);
    } else {
      oar_store_int(dtype, outputs[0], i, integer);
    }
  }
}

// Gives a value shaped like the op's result its reduced axes back, so that it broadcasts.
static oar_value *with_axes_kept(oar_builder *b, const oar_op *op, oar_value *value) {
  const oar_attribute *axes = oar_op_attribute(op, "axis");
  if (!axes || oar_flag_attribute(op, "keepdims")) return value;
  return OAR_EMIT(b, "expand_dims", OAR_INPUTS(value), .attributes = axes, .attribute_count = 1);
}

oar_value *oar_reduce_like_op(oar_builder *b, const char *type, const oar_op *op, oar_value *x) {
  oar_attribute attributes[2];
  size_t count = oar_copy_attributes(op, 2, attributes);
  return OAR_EMIT(b, type, OAR_INPUTS(x), .attributes = attributes, .attribute_count = count);
}

static void sum_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *g = with_axes_kept(b, args->op, args->output_grads[0]);
  input_grads[0] = oar_broadcast_like(b, oar_cast_like(b, g, args->inputs[0]), args->inputs[0]);
}

static const oar_op_def sum_op = {
    .type = "sum",
    .summary = "The sum along some axes.",
    OAR_SUM_PROD_VERSION,
    .inputs = {{"x", OAR_ANY}},
    .attributes = {OAR_AXES_AND_KEEPDIMS, OAR_SUM_PROD_DTYPE},
    .infer = reduce_infer,
    .vjp = sum_vjp,
    REDUCING(add),
    .sharding.linearity = OAR_LINEAR,
};

static void sum_to_infer(oar_builder *b, oar_op *op) {
  const oar_value *x = op->inputs[0];
  op->outputs[0]->type = oar_read_shape(b, op, oar_sum_prod_dtype(op), false);
  if (oar_may_broadcast(&op->outputs[0]->type, &x->type)) return;
  oar_fail(b, "cannot sum %s to %s", oar_value_shape_phrase(x).text,
           oar_value_shape_phrase(op->outputs[0]).text);
}

static const oar_op_def sum_to_op = {
    .type = "sum_to",
    .summary = "Undoes a broadcast: sums along the axes that `shape` would be repeated on.",
    OAR_SUM_PROD_VERSION,
    .inputs = {{"x", OAR_ANY}, {"shape", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .attributes = {{OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED, "The result's sizes."},
                   OAR_SUM_PROD_DTYPE},
    .infer = sum_to_infer,
    .vjp = sum_vjp,
    REDUCING(add),
    .sharding.resize = oar_resize_shape,
    .sharding.linearity = OAR_LINEAR,
};

// Elements that tie share the gradient equally.
static void extremum_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  oar_value *x = args->inputs[0];
  oar_value *chosen = oar_equal(b, x, with_axes_kept(b, op, args->outputs[0]));
  oar_value *ties = oar_reduce_like_op(b, "sum", op, oar_cast_like(b, chosen, x));
  oar_value *share = oar_div(b, args->output_grads[0], ties);
  input_grads[0] = oar_masked(b, chosen, with_axes_kept(b, op, share));
}

static const oar_op_def max_op = {
    .type = "max",
    .summary = "The largest element along some axes, NaN if any is, or the type's lowest of none.",
    .inputs = {{"x", OAR_ANY}},
    .attributes = {OAR_AXES_AND_KEEPDIMS},
    .infer = reduce_infer,
    .vjp = extremum_vjp,
    REDUCING(maximum),
};

static const oar_op_def min_op = {
    .type = "min",
    .summary =
        "The smallest element along some axes, NaN if any is, or the type's highest of none.",
    .inputs = {{"x", OAR_ANY}},
    .attributes = {OAR_AXES_AND_KEEPDIMS},
    .infer = reduce_infer,
    .vjp = extremum_vjp,
    REDUCING(minimum),
};

// The number of elements that go into each result, in the type of x.
static oar_value *term_count(oar_builder *b, const oar_op *op) {
  const oar_attribute *axes = oar_op_attribute(op, "axis");
  oar_value *count = OAR_EMIT(b, "size", OAR_INPUTS(op->inputs[0]), .attributes = axes,
                              .attribute_count = axes != NULL);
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
#define SPREAD                                                       \
  .inputs = {{"x", OAR_FLOATING}}, .outputs = {{"result"}},          \
  .attributes = {OAR_AXES_AND_KEEPDIMS,                              \
                 {OAR_INT("ddof", 0), .summary = "The divisor is the number of terms less this."}}
// clang-format on

// The mean is taken out first, so that nothing cancels.
static void var_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *deviation = oar_subtract_mean(b, op->inputs[0], oar_op_attribute(op, "axis"));
  oar_value *total = oar_reduce_like_op(b, "sum", op, oar_mul(b, deviation, deviation));
  oar_value *freedom = oar_add_scalar(b, term_count(b, op), -(double)oar_int_attribute(op, "ddof"));
  outputs[0] = oar_div(b, total, OAR_EMIT(b, "relu", OAR_INPUTS(freedom)));
}

static const oar_op_def var_op = {
    .type = "var",
    .summary = "The variance along some axes. With ddof 1 it is unbiased, as PyTorch's is.",
    SPREAD,
    .decompose = var_decompose,
    .widens = true,
};

// The root is kept from 0, where its slope is infinite.
static void std_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *variance;
  var_decompose(b, op, &variance);
  oar_value *varies = oar_not_equal(b, variance, oar_scalar_like(b, variance, 0));
  oar_value *safe = oar_where(b, varies, variance, oar_scalar_like(b, variance, 1));
  outputs[0] = oar_masked(b, varies, oar_sqrt(b, safe));
}

static const oar_op_def std_op = {
    .type = "std",
    .summary = "The square root of var. Where that is 0, so is the gradient.",
    SPREAD,
    .decompose = std_decompose,
    .widens = true,
};

// Where the largest element is infinite or NaN it is the result, and no gradient flows.
static void logsumexp_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  oar_value *largest = oar_stop_gradient(b, oar_reduce_like_op(b, "max", op, x));
  oar_value *finite = OAR_EMIT(b, "isfinite", OAR_INPUTS(largest));
  oar_value *shifted = oar_sub(b, x, with_axes_kept(b, op, largest));
  shifted = oar_masked(b, with_axes_kept(b, op, finite), shifted);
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

// The index of the first element that is the "max" or the "min", or is NaN.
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
#define LOCATING                                                                                 \
  .inputs = {{"x", OAR_NUMERIC}}, .outputs = {{"result"}}, .no_gradient = "it gives integers",   \
  .attributes = {{OAR_INT("axis", 0), OAR_OPTIONAL, "The axis. By default, x is flattened."},    \
                 {OAR_FLAG("keepdims", false), .summary = "Whether it stays, with size 1."}}
// clang-format on

static void argmax_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = first_extremum(b, op, "max");
}

static const oar_op_def argmax_op = {
    .type = "argmax",
    .summary = "The int64 index of the first largest element. NaN counts as largest.",
    LOCATING,
    .decompose = argmax_decompose,
};

static void argmin_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = first_extremum(b, op, "min");
}

static const oar_op_def argmin_op = {
    .type = "argmin",
    .summary = "The int64 index of the first smallest element. NaN counts as smallest.",
    LOCATING,
    .decompose = argmin_decompose,
};

OAR_FAMILY(oar_reduction_ops, &sum_op, &sum_to_op, &max_op, &min_op, &mean_op, &var_op, &std_op,
           &logsumexp_op, &argmax_op, &argmin_op);
