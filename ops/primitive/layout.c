// Views that show the same elements in another shape or order: reshapes, transpose and broadcast.
// In a plan they become strides, and copy nothing unless they must.
#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/view.h"

#define RESHAPE_OP                                                    \
  .outputs = {{"result"}}, .kind = OAR_KIND_RESHAPE, .is_view = true, \
  .sharding = {.regroups = true, .linearity = OAR_LINEAR}, .reference = oar_view_reference

static void reshape_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = oar_reshape_like(b, args->output_grads[0], args->inputs[0]);
}

static void set_reshaped(oar_builder *b, oar_op *op, const oar_type *type) {
  op->outputs[0]->type = *type;
  if (oar_builder_ok(b)) oar_set_symbolic_data(b, op->outputs[0], op->inputs[0]->symbolic_data);
}

static void identity_infer(oar_builder *b, oar_op *op) {
  set_reshaped(b, op, &op->inputs[0]->type);
}

static const oar_op_def identity_op = {
    .type = "identity",
    .summary = "x, unchanged.",
    .inputs = {{"x", OAR_ANY}},
    .infer = identity_infer,
    .vjp = oar_identity_vjp,
    RESHAPE_OP,
};

static const oar_op_def stop_gradient_op = {
    .type = "stop_gradient",
    .summary =
        "x, unchanged. Differentiation treats the result as a constant, as with PyTorch's detach.",
    .inputs = {{"x", OAR_ANY}},
    .infer = identity_infer,
    .no_gradient = "that is its purpose",
    RESHAPE_OP,
};

static void reshape_infer(oar_builder *b, oar_op *op) {
  oar_symbol_table *sizes = &b->graph->sizes;
  const oar_type *from = &op->inputs[0]->type;
  const oar_type asked = oar_read_shape(b, op, from->dtype, true);
  oar_type to = asked;
  int wildcard = -1;
  for (int axis = 0; axis < to.rank; axis++) {
    if (to.shape[axis] != -1) continue;
    if (wildcard >= 0) oar_fail(b, "only one size can be -1");
    wildcard = axis;
    to.shape[axis] = 1;
  }
  oar_size count = oar_size_product(sizes, from->shape, from->rank);
  if (wildcard >= 0) {
    to.shape[wildcard] = oar_size_divide(sizes, count, oar_size_product(sizes, to.shape, to.rank));
  }
  if (oar_sizes_differ(count, oar_size_product(sizes, to.shape, to.rank))) {
    oar_fail(b, "cannot reshape %s to %s", oar_value_shape_phrase(op->inputs[0]).text,
             oar_sizes_phrase(sizes, asked.shape, asked.rank).text);
  }
  set_reshaped(b, op, &to);
}

static const oar_op_def reshape_op = {
    .type = "reshape",
    .summary = "The same elements, in row-major order, in another shape.",
    .inputs = {{"x", OAR_ANY}, {"shape", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .attributes = {{OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED,
                    "The new sizes. One may be -1, and is then inferred from the others."}},
    .infer = reshape_infer,
    .vjp = reshape_vjp,
    RESHAPE_OP,
};

static void flatten_infer(oar_builder *b, oar_op *op) {
  const oar_type *from = &op->inputs[0]->type;
  int64_t start = oar_int_attribute(op, "start_axis");
  // A vector has no axes after the first, and flattens to a column.
  int first = start == from->rank ? from->rank : oar_resolve_axis(b, start, from->rank);
  int end = oar_resolve_axis(b, oar_int_attribute(op, "end_axis"), from->rank) + 1;
  if (end <= first && end < from->rank) oar_fail(b, "end_axis lies before start_axis");
  if (first == OAR_MAX_RANK) oar_fail(b, "the result would have more than %d axes", OAR_MAX_RANK);
  if (!oar_builder_ok(b)) return;
  oar_type to = *from;
  to.shape[first] = oar_size_product(&b->graph->sizes, from->shape + first, end - first);
  to.rank = first + 1;
  for (int axis = end; axis < from->rank; axis++) to.shape[to.rank++] = from->shape[axis];
  set_reshaped(b, op, &to);
}

static const oar_op_def flatten_op = {
    .type = "flatten",
    .summary = "Merges consecutive axes into one. By default, it merges all axes but the first.",
    .inputs = {{"x", OAR_ANY}},
    .attributes = {{OAR_INT("start_axis", 1), .summary = "The first axis to merge."},
                   {OAR_INT("end_axis", -1), .summary = "The last axis to merge."}},
    .infer = flatten_infer,
    .vjp = reshape_vjp,
    RESHAPE_OP,
};

static void expand_dims_infer(oar_builder *b, oar_op *op) {
  const oar_type *from = &op->inputs[0]->type;
  size_t rank = (size_t)from->rank + oar_op_attribute(op, "axis")->count;
  if (rank > OAR_MAX_RANK) {
    oar_fail(b, "the result would have more than %d axes", OAR_MAX_RANK);
    return;
  }
  oar_type to = {.dtype = from->dtype, .rank = (int)rank};
  unsigned added = oar_resolve_axes(b, op, to.rank);
  for (int axis = 0, next = 0; axis < to.rank; axis++) {
    bool is_added = added >> axis & 1;
    to.shape[axis] = is_added ? 1 : from->shape[next++];
  }
  set_reshaped(b, op, &to);
}

static const oar_op_def expand_dims_op = {
    .type = "expand_dims",
    .summary = "Inserts axes of size 1.",
    .inputs = {{"x", OAR_ANY}},
    .attributes = {{OAR_LIST_ATTRIBUTE("axis"), OAR_REQUIRED,
                    "The positions of the new axes in the result."}},
    .infer = expand_dims_infer,
    .vjp = reshape_vjp,
    RESHAPE_OP,
};

static void squeeze_infer(oar_builder *b, oar_op *op) {
  const oar_type *from = &op->inputs[0]->type;
  unsigned removed = oar_resolve_axes(b, op, from->rank);
  oar_type to = {.dtype = from->dtype};
  for (int axis = 0; axis < from->rank; axis++) {
    if (!(removed >> axis & 1)) {
      to.shape[to.rank++] = from->shape[axis];
    } else if (oar_sizes_differ(from->shape[axis], 1)) {
      oar_fail(b, "axis %d of %s is not of size 1", axis,
               oar_value_shape_phrase(op->inputs[0]).text);
    }
  }
  set_reshaped(b, op, &to);
}

static const oar_op_def squeeze_op = {
    .type = "squeeze",
    .summary = "Removes axes of size 1.",
    .inputs = {{"x", OAR_ANY}},
    .attributes = {{OAR_LIST_ATTRIBUTE("axis"), OAR_REQUIRED, "The axes to remove."}},
    .infer = squeeze_infer,
    .vjp = reshape_vjp,
    RESHAPE_OP,
};

static void transpose_infer(oar_builder *b, oar_op *op) {
  const oar_type *from = &op->inputs[0]->type;
  const oar_attribute *axes = oar_op_attribute(op, "axes");
  unsigned seen = 0;
  for (size_t i = 0; axes && i < axes->count; i++) {
    seen |= 1u << oar_resolve_axis(b, axes->ints[i], from->rank);
  }
  if (axes && (axes->count != (size_t)from->rank || seen != (1u << from->rank) - 1)) {
    oar_fail(b, "axes must list each axis of %s once", oar_value_shape_phrase(op->inputs[0]).text);
  }
  if (!oar_builder_ok(b)) return;
  int order[OAR_MAX_RANK];
  oar_transpose_order(op, order);
  oar_type *to = &op->outputs[0]->type;
  *to = *from;
  for (int axis = 0; axis < from->rank; axis++) to->shape[axis] = from->shape[order[axis]];
}

static void transpose_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  int order[OAR_MAX_RANK];
  int64_t inverse[OAR_MAX_RANK];
  int rank = args->inputs[0]->type.rank;
  oar_transpose_order(args->op, order);
  for (int axis = 0; axis < rank; axis++) inverse[order[axis]] = axis;
  input_grads[0] = OAR_EMIT(b, "transpose", OAR_INPUTS(args->output_grads[0]),
                            OAR_ATTRIBUTES(OAR_INTS("axes", inverse, (size_t)rank)));
}

static int transpose_label(const oar_op *op, size_t input, int axis) {
  (void)input;
  int order[OAR_MAX_RANK] = {0};
  oar_transpose_order(op, order);
  int result_axis = 0;
  while (order[result_axis] != axis) result_axis++;
  return result_axis;
}

static const oar_op_def transpose_op = {
    .type = "transpose",
    .summary = "Reorders the axes.",
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .attributes = {{OAR_LIST_ATTRIBUTE("axes"), OAR_OPTIONAL,
                    "For each axis of the result, the axis of x that it comes from. By default, "
                    "the axes are reversed."}},
    .infer = transpose_infer,
    .vjp = transpose_vjp,
    .kind = OAR_KIND_TRANSPOSE,
    .is_view = true,
    .sharding = {.label = transpose_label, .linearity = OAR_LINEAR},
    .reference = oar_view_reference,
};

static void broadcast_to_infer(oar_builder *b, oar_op *op) {
  const oar_value *x = op->inputs[0];
  op->outputs[0]->type = oar_read_shape(b, op, x->type.dtype, false);
  if (oar_may_broadcast(&x->type, &op->outputs[0]->type)) return;
  oar_fail(b, "cannot broadcast %s to %s", oar_value_shape_phrase(x).text,
           oar_value_shape_phrase(op->outputs[0]).text);
}

static const oar_op_def broadcast_to_op = {
    .type = "broadcast_to",
    .summary = "Repeats x along new leading axes and along its axes of size 1.",
    .inputs = {{"x", OAR_ANY}, {"shape", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"result"}},
    .attributes = {{OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED, "The result's sizes."}},
    .infer = broadcast_to_infer,
    .vjp = oar_identity_vjp,
    .kind = OAR_KIND_BROADCAST,
    .is_view = true,
    .sharding = {.label = oar_label_elementwise, .resize = oar_resize_shape},
    .reference = oar_view_reference,
};

OAR_FAMILY(oar_layout_ops, &identity_op, &stop_gradient_op, &reshape_op, &flatten_op,
           &expand_dims_op, &squeeze_op, &transpose_op, &broadcast_to_op);
