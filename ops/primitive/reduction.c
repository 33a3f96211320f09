// The primitive reductions along axes: sum, sum_to, max and min.
#include "ops/primitive/reduction.h"

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/map.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/summation.h"
#include "ops/primitive/view.h"

// clang-format off
#define REDUCTION_OP(scalar_map)                                                 \
  .outputs = {{"result"}}, .kind = OAR_KIND_REDUCE, .map = OAR_MAP_##scalar_map, \
  .is_fusible = true, .widens_vjp = true, .accumulates = true,                   \
  .sharding.label = reduce_label, .reference = reduce_reference
// clang-format on

static oar_dtype accumulation_dtype(oar_dtype dtype) {
  if (oar_is_half(dtype)) return OAR_FLOAT32;
  return oar_is_floating(dtype) ? dtype : OAR_INT64;
}

oar_dtype oar_sum_prod_dtype(const oar_op *op) {
  const oar_attribute *given = oar_op_attribute(op, "dtype");
  if (given) return oar_dtype_named(given->s);
  oar_dtype input_dtype = op->inputs[0]->type.dtype;
  return oar_is_floating(input_dtype) ? input_dtype : OAR_INT64;
}

oar_value *oar_sum_prod_terms(oar_builder *b, const oar_op *op) {
  oar_dtype dtype = oar_sum_prod_dtype(op);
  return oar_cast(b, oar_cast(b, op->inputs[0], dtype), accumulation_dtype(dtype));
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
  if (op->inputs[0]->type.dtype == dtype && accumulation_dtype(dtype) == dtype) return NULL;
  oar_value *inputs[] = {oar_sum_prod_terms(b, op), oar_op_input(op, 1)};
  oar_attribute attributes[2];  // All but "dtype", which comes last.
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
  // Without an "axis" attribute, as in sum_to, the result's shape shows which axes are reduced.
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

oar_value *oar_restore_reduced_axes(oar_builder *b, const oar_op *op, oar_value *value) {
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
  oar_value *g = oar_restore_reduced_axes(b, args->op, args->output_grads[0]);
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
    REDUCTION_OP(add),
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
    .summary =
        "Sums x down to `shape`, which undoes a broadcast. The sum runs along the axes on which "
        "`shape` would be repeated to match x.",
    OAR_SUM_PROD_VERSION,
    .inputs = {{"x", OAR_ANY}, {"shape", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .attributes = {{OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED, "The result's sizes."},
                   OAR_SUM_PROD_DTYPE},
    .infer = sum_to_infer,
    .vjp = sum_vjp,
    REDUCTION_OP(add),
    .sharding.resize = oar_resize_shape,
    .sharding.linearity = OAR_LINEAR,
};

// Elements that tie share the gradient equally.
static void extremum_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op *op = args->op;
  oar_value *x = args->inputs[0];
  oar_value *chosen = oar_equal(b, x, oar_restore_reduced_axes(b, op, args->outputs[0]));
  oar_value *ties = oar_reduce_like_op(b, "sum", op, oar_cast_like(b, chosen, x));
  oar_value *per_tie = oar_div(b, args->output_grads[0], ties);
  input_grads[0] = oar_masked(b, chosen, oar_restore_reduced_axes(b, op, per_tie));
}

static const oar_op_def max_op = {
    .type = "max",
    .summary =
        "The largest element along some axes. It is NaN if any element is, and the type's lowest "
        "value if there are no elements.",
    .inputs = {{"x", OAR_ANY}},
    .attributes = {OAR_AXES_AND_KEEPDIMS},
    .infer = reduce_infer,
    .vjp = extremum_vjp,
    REDUCTION_OP(maximum),
};

static const oar_op_def min_op = {
    .type = "min",
    .summary =
        "The smallest element along some axes. It is NaN if any element is, and the type's highest "
        "value if there are no elements.",
    .inputs = {{"x", OAR_ANY}},
    .attributes = {OAR_AXES_AND_KEEPDIMS},
    .infer = reduce_infer,
    .vjp = extremum_vjp,
    REDUCTION_OP(minimum),
};

OAR_FAMILY(oar_reduction_ops, &sum_op, &sum_to_op, &max_op, &min_op);
