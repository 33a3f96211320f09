// Reductions along axes.
#include "ops/reduction.h"

#include "ops/families.h"
#include "ops/map.h"
#include "ops/view.h"

// clang-format off
#define AXES_AND_KEEPDIMS                                                                  \
  .attributes = {                                                                          \
      {OAR_LIST_ATTRIBUTE("axis"), OAR_OPTIONAL, "The axes to reduce. By default, all."},  \
      {OAR_FLAG("keepdims", false), .summary = "Whether they stay, with size 1."}}
#define REDUCING(scalar_map)                                                      \
  .outputs = {{"result"}}, .kind = OAR_KIND_REDUCE, .map = OAR_MAP_##scalar_map,  \
  .reference = reduce_reference
// clang-format on

static void reduce_infer(oar_builder *b, oar_op *op) {
  const oar_type *from = &op->inputs[0]->type;
  unsigned axes = oar_resolve_axes(b, op, from->rank);
  bool keepdims = oar_flag_attribute(op, "keepdims");
  oar_type *to = &op->outputs[0]->type;
  to->dtype = from->dtype;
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
    terms.offset = oar_view_locate(&starts, i);
    for (int64_t j = 0; j < term_count; j++) {
      int64_t at = oar_view_locate(&terms, j);
      if (oar_is_floating(dtype)) {
        number = oar_map_floats(map, number, oar_load_float(dtype, inputs[0], at), 0);
      } else {
        integer = oar_map_ints(map, dtype, integer, oar_load_int(dtype, inputs[0], at), 0);
      }
    }
    if (oar_is_floating(dtype)) {
      oar_store_float(dtype, outputs[0], i, number);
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

// Another reduction with the op's axes and keepdims.
static oar_value *reduce_alike(oar_builder *b, const char *type, const oar_op *op, oar_value *x) {
  oar_attribute attributes[2];
  size_t count = oar_copy_attributes(op, 2, attributes);
  return OAR_EMIT(b, type, OAR_INPUTS(x), .attributes = attributes, .attribute_count = count);
}

static void sum_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *g = with_axes_kept(b, args->op, args->output_grads[0]);
  input_grads[0] = oar_broadcast_like(b, g, args->inputs[0]);
}

static const oar_op_def sum_op = {
    .type = "sum",
    .summary = "The sum along some axes.",
    .inputs = {{"x", OAR_NUMERIC}},
    AXES_AND_KEEPDIMS,
    .infer = reduce_infer,
    .vjp = sum_vjp,
    REDUCING(add),
};

static void sum_to_infer(oar_builder *b, oar_op *op) {
  const oar_value *x = op->inputs[0];
  op->outputs[0]->type = oar_shape_setting(b, op, x->type.dtype, false);
  if (oar_may_broadcast(&op->outputs[0]->type, &x->type)) return;
  oar_fail(b, "cannot sum %s to %s", oar_value_shape(x).text, oar_value_shape(op->outputs[0]).text);
}

static const oar_op_def sum_to_op = {
    .type = "sum_to",
    .summary = "Undoes a broadcast: sums along the axes that `shape` would be repeated on.",
    .inputs = {{"x", OAR_NUMERIC}, {"shape", OAR_SIZES, OAR_PORT_SETTING}},
    .attributes = {{OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED, "The result's sizes."}},
    .infer = sum_to_infer,
    .vjp = sum_vjp,
    REDUCING(add),
};

// Elements that tie share the gradient equally.
static void extremum_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  oar_value *x = args->inputs[0];
  oar_value *chosen = oar_equal(b, x, with_axes_kept(b, op, args->outputs[0]));
  oar_dtype wide = oar_is_half(x->type.dtype) ? OAR_FLOAT32 : x->type.dtype;
  oar_value *ties = reduce_alike(b, "sum", op, oar_cast(b, chosen, wide));
  oar_value *share = oar_div(b, args->output_grads[0], oar_cast(b, ties, x->type.dtype));
  input_grads[0] = oar_masked(b, chosen, with_axes_kept(b, op, share));
}

static const oar_op_def max_op = {
    .type = "max",
    .summary = "The largest element along some axes, NaN if any is, or the type's lowest of none.",
    .inputs = {{"x", OAR_ANY}},
    AXES_AND_KEEPDIMS,
    .infer = reduce_infer,
    .vjp = extremum_vjp,
    REDUCING(maximum),
};

static const oar_op_def min_op = {
    .type = "min",
    .summary =
        "The smallest element along some axes, NaN if any is, or the type's highest of none.",
    .inputs = {{"x", OAR_ANY}},
    AXES_AND_KEEPDIMS,
    .infer = reduce_infer,
    .vjp = extremum_vjp,
    REDUCING(minimum),
};

static void mean_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  oar_value *total = reduce_alike(b, "sum", op, x);
  const oar_attribute *axes = oar_op_attribute(op, "axis");
  oar_value *count =
      OAR_EMIT(b, "size", OAR_INPUTS(x), .attributes = axes, .attribute_count = axes != NULL);
  outputs[0] = oar_div(b, total, oar_cast(b, count, x->type.dtype));
}

static const oar_op_def mean_op = {
    .type = "mean",
    .summary = "The mean along some axes.",
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    AXES_AND_KEEPDIMS,
    .decompose = mean_decompose,
    .widens = true,
};

static void argmax_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  const oar_attribute *along = oar_op_attribute(op, "axis");
  int rank = x->type.rank;
  int axis = along ? oar_resolve_axis(b, along->i, rank) : 0;
  oar_value *count = along ? oar_size_along(b, x, axis) : OAR_EMIT(b, "size", OAR_INPUTS(x));
  if (count && count->contents && count->contents[0] == 0) {
    oar_fail(b, "%s has no elements to choose from", oar_value_shape(x).text);
  }
  oar_value *positions = OAR_EMIT(b, "arange", OAR_INPUTS(count));
  if (!along) positions = oar_reshape_like(b, positions, x);
  for (int later = axis + 1; along && later < rank; later++) {
    positions = oar_expand_dims(b, positions, -1);
  }
  oar_value *largest = along ? oar_reduce(b, "max", x, axis) : OAR_EMIT(b, "max", OAR_INPUTS(x));
  oar_value *is_largest = oar_equal(b, x, largest);
  oar_value *chosen = oar_or(b, is_largest, oar_not_equal(b, x, x));
  outputs[0] = reduce_alike(b, "min", op, oar_where(b, chosen, positions, count));
}

static const oar_op_def argmax_op = {
    .type = "argmax",
    .summary = "The int64 index of the first largest element. NaN counts as largest.",
    .inputs = {{"x", OAR_NUMERIC}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("axis", 0), OAR_OPTIONAL, "The axis. By default, x is flattened."},
                   {OAR_FLAG("keepdims", false), .summary = "Whether it stays, with size 1."}},
    .decompose = argmax_decompose,
    .no_gradient = "it gives integers",
};

OAR_FAMILY(oar_reduction_ops, &sum_op, &sum_to_op, &max_op, &min_op, &mean_op, &argmax_op);
