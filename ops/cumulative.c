// Running sums and products along an axis.
#include "ops/families.h"
#include "ops/formulas.h"
#include "ops/reduction.h"

// clang-format off
#define RUNNING                                                                           \
  .inputs = {{"x", OAR_NUMERIC}}, .outputs = {{"result"}},                                \
  .attributes = {{OAR_INT("axis", 0), OAR_OPTIONAL, "The axis. By default, x is flattened."}, \
                 {OAR_FLAG("reverse", false), .summary = "Whether to start from the end."}}
// clang-format on

static oar_value *join(oar_builder *b, oar_value *first, oar_value *second, int axis) {
  return OAR_EMIT(b, "concat", OAR_INPUTS(first, second), OAR_ATTRIBUTES(OAR_INT("axis", axis)));
}

static oar_value *running_input(oar_builder *b, const oar_op *op, int *axis) {
  oar_value *x = op->inputs[0];
  const oar_attribute *along = oar_op_attribute(op, "axis");
  *axis = along ? oar_resolve_axis(b, along->i, x->type.rank) : 0;
  return along ? x : OAR_EMIT(b, "reshape", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_INT("shape", -1)));
}

static void running_shape(oar_builder *b, const oar_op *op, oar_value **outputs) {
  int axis;
  outputs[0] = oar_identity(b, running_input(b, op, &axis));
}

static void running_infer(oar_builder *b, oar_op *op) {
  oar_infer_by(b, op, running_shape);
  op->outputs[0]->contents = NULL;
}

// Each round combines elements that are `reach` apart, which doubles the run that each one covers.
// A round that reaches beyond the axis changes nothing, so an open size takes the most it may need.
static oar_value *by_doubling(oar_builder *b, const oar_op *op, const char *combine) {
  int axis;
  oar_value *x = running_input(b, op, &axis);
  if (!oar_builder_ok(b)) return NULL;
  const int64_t end = OAR_MAX_ELEMENTS;
  int64_t size = oar_is_symbol(x->type.shape[axis]) ? end : x->type.shape[axis];
  for (int64_t reach = 1; reach < size; reach *= 2) {
    oar_value *earlier = oar_range_of(b, x, axis, 0, -reach);
    oar_value *later = oar_range_of(b, x, axis, reach, end);
    oar_value *both = OAR_EMIT(b, combine, OAR_INPUTS(earlier, later));
    oar_value *next = oar_flag_attribute(op, "reverse")
                          ? join(b, both, oar_range_of(b, x, axis, -reach, end), axis)
                          : join(b, oar_range_of(b, x, axis, 0, reach), both, axis);
    x = oar_reshape_like(b, next, x);
  }
  return x;
}

static void cumsum_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = by_doubling(b, op, "add");
}

static void cumsum_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_attribute *along = oar_op_attribute(args->op, "axis");
  oar_value *sums =
      OAR_EMIT(b, "cumsum", OAR_INPUTS(args->output_grads[0]),
               OAR_ATTRIBUTES(OAR_INT("axis", along ? along->i : 0),
                              OAR_FLAG("reverse", !oar_flag_attribute(args->op, "reverse"))));
  input_grads[0] = oar_reshape_like(b, sums, args->inputs[0]);
}

static const oar_op_def cumsum_op = {
    .type = "cumsum",
    .summary = "The sum of each element and those before it on an axis.",
    RUNNING,
    .infer = running_infer,
    .decompose = cumsum_decompose,
    .widens = true,
    .vjp = cumsum_vjp,
};

static void cumprod_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = by_doubling(b, op, "multiply");
}

static const oar_op_def cumprod_op = {
    .type = "cumprod",
    .summary = "The product of each element and those before it on an axis.",
    RUNNING,
    .infer = running_infer,
    .decompose = cumprod_decompose,
    .widens = true,
};

// The last of the running products that start from 1. With no division, zeros have gradients too.
static void prod_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  int rank = x->type.rank;
  unsigned axes = oar_resolve_axes(b, op, rank);
  for (int axis = 0; axis < rank; axis++) {
    if (!(axes >> axis & 1)) continue;
    oar_value *ones = oar_full_like(b, oar_reduce(b, "sum", x, axis), 1);
    oar_value *running = OAR_EMIT(b, "cumprod", OAR_INPUTS(join(b, ones, x, axis)),
                                  OAR_ATTRIBUTES(OAR_INT("axis", axis)));
    x = oar_reshape_like(b, oar_range_of(b, running, axis, -1, OAR_MAX_ELEMENTS), ones);
  }
  outputs[0] = oar_reshape_like(b, x, oar_reduce_alike(b, "sum", op, op->inputs[0]));
}

static const oar_op_def prod_op = {
    .type = "prod",
    .summary = "The product along some axes.",
    .inputs = {{"x", OAR_NUMERIC}},
    .outputs = {{"result"}},
    .attributes = {OAR_AXES_AND_KEEPDIMS},
    .decompose = prod_decompose,
    .widens = true,
};

OAR_FAMILY(oar_cumulative_ops, &cumsum_op, &cumprod_op, &prod_op);
