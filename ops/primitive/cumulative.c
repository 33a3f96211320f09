// cumsum and cumprod: inclusive prefix sums and products along an axis.
#include "ops/primitive/cumulative.h"

#include <math.h>

#include "framework/ir/emit.h"
#include "ops/primitive/map.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/summation.h"

// clang-format off
#define CUMULATIVE_OP(scalar_map)                                                             \
  OAR_SUM_PROD_VERSION, .inputs = {{"x", OAR_ANY}}, .outputs = {{"result"}},                  \
  .attributes = {{OAR_INT("axis", 0), OAR_OPTIONAL, "The axis. By default, x is flattened."}, \
                 {OAR_FLAG("reverse", false), .summary = "Whether to start from the end."},   \
                 OAR_SUM_PROD_DTYPE},                                                         \
  .infer = cumulative_infer, .kind = OAR_KIND_CUMULATIVE, .map = OAR_MAP_##scalar_map,        \
  .sharding = {.label = cumulative_label}, .legalize = cumulative_legalize,                   \
  .reference = cumulative_reference
// clang-format on

static int cumulative_label(const oar_op *op, size_t input, int axis) {
  (void)input;
  bool runs_along_it = !oar_op_attribute(op, "axis") || axis == oar_axis_attribute(op);
  return runs_along_it ? OAR_AXIS_MIXED : axis;
}

static void cumulative_infer(oar_builder *b, oar_op *op) {
  const oar_attribute *axis = oar_op_attribute(op, "axis");
  oar_type type = op->inputs[0]->type;
  if (axis) {
    oar_resolve_axis(b, axis->i, type.rank);
  } else {
    oar_size count = oar_size_product(&b->graph->sizes, type.shape, type.rank);
    type = (oar_type){.rank = 1, .shape = {count}};
  }
  type.dtype = oar_sum_prod_dtype(op);
  op->outputs[0]->type = type;
}

// Returns the axis of the result that the op runs along. Without an axis, the result is a vector.
static int result_axis(const oar_op *op) {
  const oar_attribute *axis = oar_op_attribute(op, "axis");
  int rank = op->outputs[0]->type.rank;
  return axis ? (int)(axis->i + rank) % rank : 0;
}

oar_axis_extents oar_cumulative_axis(const oar_op *op) {
  return oar_extents_around(&op->outputs[0]->type, result_axis(op));
}

// Replaces `count` elements, from `at` on and `stride` apart, by their running sum or product.
static void run_along(oar_map map, oar_dtype dtype, void *x, int64_t at, int64_t stride,
                      int64_t count) {
  oar_accumulator sum = {0};
  double product = 1;
  int64_t integer = map == OAR_MAP_multiply ? 1 : 0;
  for (int64_t i = 0; i < count; i++, at += stride) {
    if (!oar_is_floating(dtype)) {
      integer = oar_map_ints(map, OAR_INT64, integer, oar_load_int(dtype, x, at), 0);
      oar_store_int(dtype, x, at, integer);
    } else if (map == OAR_MAP_multiply) {
      product *= oar_load_float(dtype, x, at);
      oar_store_float(dtype, x, at, product);
    } else {
      oar_accumulate(&sum, oar_load_float(dtype, x, at));
      oar_store_float(dtype, x, at, oar_accumulated(&sum));
    }
  }
}

static void cumulative_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                                 oar_fault *fault) {
  (void)fault;
  const oar_type *type = &op->outputs[0]->type;
  const oar_axis_extents x = oar_cumulative_axis(op);
  bool reverse = oar_flag_attribute(op, "reverse");
  oar_cast_elements(op->inputs[0]->type.dtype, inputs[0], type->dtype, outputs[0],
                    oar_element_count(type));
  for (int64_t line = 0; x.size && line < x.outer * x.inner; line++) {
    int64_t row = line / x.inner * x.size + (reverse ? x.size - 1 : 0);
    int64_t first = row * x.inner + line % x.inner;
    int64_t stride = reverse ? -x.inner : x.inner;
    run_along((oar_map)op->def->map, type->dtype, outputs[0], first, stride, x.size);
  }
}

oar_value *oar_emit_cumulative(oar_builder *b, const char *type, oar_value *x, int axis,
                               bool reverse) {
  return OAR_EMIT(b, type, OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INT("axis", axis), OAR_FLAG("reverse", reverse)));
}

// Puts casts around an op whose element types no kernel has.
static oar_value *cumulative_legalize(oar_builder *b, const oar_op *op) {
  oar_value *x = oar_sum_prod_terms(b, op), *result = op->outputs[0];
  if (x == op->inputs[0] && x->type.dtype == result->type.dtype) return NULL;
  x = oar_emit_cumulative(b, op->def->type, oar_reshape_like(b, x, result), result_axis(op),
                          oar_flag_attribute(op, "reverse"));
  return oar_cast_like(b, x, result);
}

static void cumsum_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *x = args->inputs[0];
  oar_value *sums = oar_emit_cumulative(b, "cumsum", args->output_grads[0], result_axis(args->op),
                                        !oar_flag_attribute(args->op, "reverse"));
  input_grads[0] = oar_reshape_like(b, oar_cast_like(b, sums, x), x);
}

static const oar_op_def cumsum_op = {
    .type = "cumsum",
    .summary = "The cumulative sum along an axis: each element plus all those before it.",
    CUMULATIVE_OP(add),
    .vjp = cumsum_vjp,
};

// Shifts `x` along an axis: element i is x[i + distance], or `fill` where that is out of range.
static oar_value *shifted(oar_builder *b, oar_value *x, int axis, int64_t distance, double fill) {
  oar_value *head = oar_slice_range(b, x, axis, 0, distance);
  oar_value *tail = oar_slice_range(b, x, axis, distance, OAR_MAX_ELEMENTS);
  if (distance > 0) {
    head = oar_full_like(b, head, fill);
  } else {
    tail = oar_full_like(b, tail, fill);
  }
  return oar_reshape_like(b, oar_concat_pair(b, tail, head, axis), x);
}

// Returns `x`, but with 0 wherever it is infinite and `other` is 0.
static oar_value *mask_infinity_against_zero(oar_builder *b, oar_value *x, oar_value *other) {
  oar_value *is_infinite = oar_equal(b, oar_abs(b, x), oar_scalar_like(b, x, INFINITY));
  oar_value *meets_zero = oar_equal(b, other, oar_scalar_like(b, other, 0));
  return oar_masked(b, oar_not(b, oar_and(b, is_infinite, meets_zero)), x);
}

// Multiplies two partial products. A zero in one gives 0 even if the other has overflowed.
static oar_value *multiply_zero_wins(oar_builder *b, oar_value *x, oar_value *y) {
  return oar_mul(b, mask_infinity_against_zero(b, x, y), mask_infinity_against_zero(b, y, x));
}

// The gradient of x[i] is the product of the elements before it, times s[i], where
// s[i] = g[i] + x[i + 1] * s[i + 1]. Nothing is divided, so elements that are zero get their
// gradients too.
//
// The recurrence is solved by a Hillis-Steele scan, in which each round doubles the run that s
// covers. A round that reaches beyond the axis changes nothing, so a dynamic size takes as many
// rounds as the longest possible axis would.
static void cumprod_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  int axis = result_axis(args->op);
  bool reverse = oar_flag_attribute(args->op, "reverse");
  int64_t next = reverse ? -1 : 1;
  oar_size size = args->op->outputs[0]->type.shape[axis];
  oar_value *s = oar_cast(b, args->output_grads[0], OAR_FLOAT64);
  oar_value *x = oar_cast(b, oar_reshape_like(b, args->inputs[0], s), OAR_FLOAT64);
  oar_value *factors = shifted(b, x, axis, next, 0);
  int64_t longest = oar_is_symbol(size) ? OAR_MAX_ELEMENTS : size;
  for (int64_t distance = 1; distance < longest; distance *= 2) {
    s = oar_add(b, s, multiply_zero_wins(b, factors, shifted(b, s, axis, next * distance, 0)));
    factors = multiply_zero_wins(b, factors, shifted(b, factors, axis, next * distance, 0));
  }
  oar_value *before =
      shifted(b, oar_emit_cumulative(b, "cumprod", x, axis, reverse), axis, -next, 1);
  oar_value *gradient = oar_cast_like(b, multiply_zero_wins(b, before, s), args->inputs[0]);
  input_grads[0] = oar_reshape_like(b, gradient, args->inputs[0]);
}

static const oar_op_def cumprod_op = {
    .type = "cumprod",
    .summary = "The cumulative product along an axis: each element times all those before it.",
    CUMULATIVE_OP(multiply),
    .vjp = cumprod_vjp,
};

OAR_FAMILY(oar_cumulative_ops, &cumsum_op, &cumprod_op);
