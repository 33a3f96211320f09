// NumPy's array manipulation routines, built from slices, broadcasts and concatenations.
#include <inttypes.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

static void flip_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  unsigned axes = oar_resolve_axes(b, op, x->type.rank);
  outputs[0] = x;
  for (int axis = 0; axis < x->type.rank; axis++) {
    if (!(axes >> axis & 1)) continue;
    outputs[0] = OAR_EMIT(b, "slice", OAR_INPUTS(outputs[0]),
                          OAR_ATTRIBUTES(OAR_INT("starts", -1), OAR_INT("ends", INT64_MIN),
                                         OAR_INT("axes", axis), OAR_INT("steps", -1)));
  }
  // A slice of a dynamic size is a new symbol. The reshape restores the original one.
  outputs[0] = oar_reshape_like(b, outputs[0], x);
}

static void flip_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_attribute *axes = oar_op_attribute(args->op, "axis");
  input_grads[0] = OAR_EMIT(b, "flip", OAR_INPUTS(args->output_grads[0]), .attributes = axes,
                            .attribute_count = axes ? 1 : 0);
}

static const oar_op_def flip_op = {
    .type = "flip",
    .summary = "Reverses the order of the elements along some axes.",
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .attributes = {{OAR_LIST_ATTRIBUTE("axis"), OAR_OPTIONAL, "The axes. By default, all."}},
    .decompose = flip_decompose,
    .vjp = flip_vjp,
};

static void stack_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value **parts = OAR_NEW(&b->graph->arena, oar_value *, op->input_count);
  if (!parts) return;
  for (size_t i = 0; i < op->input_count; i++) {
    if (!oar_shapes_may_match(&op->inputs[0]->type, &op->inputs[i]->type)) {
      oar_fail(b, "shapes %s and %s differ", oar_value_shape_phrase(op->inputs[0]).text,
               oar_value_shape_phrase(op->inputs[i]).text);
    }
    parts[i] = oar_expand_dims(b, op->inputs[i], oar_int_attribute(op, "axis"));
  }
  outputs[0] = OAR_EMIT(b, "concat", .inputs = parts, .input_count = op->input_count,
                        .attributes = op->attributes, .attribute_count = 1);
}

static const oar_op_def stack_op = {
    .type = "stack",
    .summary = "Joins tensors of one shape along a new axis.",
    .inputs = {{"parts", OAR_ANY, OAR_PORT_VARIADIC}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("axis", 0), .summary = "The position of the new axis in the result."}},
    .decompose = stack_decompose,
};

// [..., n, ...] is broadcast to [..., copies, n, ...], whose two axes are then merged.
static oar_value *tiled_along(oar_builder *b, oar_value *x, int axis, oar_value *copies) {
  x = oar_expand_dims(b, x, axis);
  if (!x) return NULL;
  oar_value *sizes[OAR_MAX_RANK];
  for (int i = 0; i < x->type.rank; i++) sizes[i] = i == axis ? copies : oar_size_along(b, x, i);
  x = OAR_EMIT(b, "broadcast_to", OAR_INPUTS(x, oar_shape_from(b, sizes, x->type.rank)));
  return OAR_EMIT(b, "flatten", OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INT("start_axis", axis), OAR_INT("end_axis", axis + 1)));
}

static void tile_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  oar_size_list reps = oar_read_sizes(b, op, "reps");
  while (x && x->type.rank < reps.count) x = oar_expand_dims(b, x, 0);
  for (int i = 0; x && i < reps.count; i++) {
    if (reps.items[i] == 1) continue;
    oar_value *copies = NULL;
    if (oar_is_symbol(reps.items[i])) {
      oar_value *all = op->inputs[1];
      copies = all->type.rank ? oar_slice_range(b, all, 0, i, i + 1) : all;
      copies = oar_reshape_like(b, copies, oar_int64(b, 0));
    } else {
      if (reps.items[i] < 0) oar_fail(b, "a number of repetitions is negative");
      copies = oar_int64(b, reps.items[i]);
    }
    x = tiled_along(b, x, x->type.rank - reps.count + i, copies);
  }
  outputs[0] = x;
}

static const oar_op_def tile_op = {
    .type = "tile",
    .summary = "Repeats the whole of x along each axis, as NumPy's tile.",
    .inputs = {{"x", OAR_ANY}, {"reps", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"result"}},
    .attributes = {{OAR_LIST_ATTRIBUTE("reps"), OAR_REQUIRED,
                    "The number of copies on each of the result's last axes."}},
    .decompose = tile_decompose,
    .widens = true,
};

static oar_value *triangle(oar_builder *b, const oar_op *op, bool lower) {
  oar_value *x = op->inputs[0];
  if (x->type.rank < 2)
    return oar_fail(b, "a tensor of shape %s is not a matrix", oar_value_shape_phrase(x).text);
  oar_value *rows = OAR_EMIT(b, "arange", OAR_INPUTS(oar_size_along(b, x, -2)));
  oar_value *columns = OAR_EMIT(b, "arange", OAR_INPUTS(oar_size_along(b, x, -1)));
  oar_value *k = oar_int64(b, oar_saturated_size(oar_int_attribute(op, "k")));
  oar_value *diagonal = oar_expand_dims(b, oar_add(b, rows, k), -1);
  oar_value *is_kept =
      lower ? oar_greater_equal(b, diagonal, columns) : oar_greater_equal(b, columns, diagonal);
  return oar_masked(b, is_kept, x);
}

// clang-format off
#define TRIANGLE_OP                                    \
  .inputs = {{"x", OAR_ANY}}, .outputs = {{"result"}}, \
  .attributes = {{OAR_INT("k", 0), .summary = "How far diagonal k lies above the main diagonal."}}
// clang-format on

static void tril_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = triangle(b, op, true);
}

static const oar_op_def tril_op = {
    .type = "tril",
    .summary =
        "The lower triangle of the matrices on the last two axes. Elements above diagonal k become "
        "0.",
    TRIANGLE_OP,
    .decompose = tril_decompose,
};

static void triu_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = triangle(b, op, false);
}

static const oar_op_def triu_op = {
    .type = "triu",
    .summary =
        "The upper triangle of the matrices on the last two axes. Elements below diagonal k become "
        "0.",
    TRIANGLE_OP,
    .decompose = triu_decompose,
};

static void full_like_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  oar_value *element = oar_attribute_scalar(b, x, oar_op_attribute(op, "fill_value"));
  outputs[0] = oar_broadcast_like(b, element, x);
}

static const oar_op_def full_like_op = {
    .type = "full_like",
    .summary = "A tensor with the shape and type of x, filled with one number.",
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .attributes = {{OAR_FLOAT("fill_value", 0), OAR_REQUIRED, "The number.",
                    .keeps_integers = true}},
    .decompose = full_like_decompose,
    .no_gradient = "it reads only a shape",
};

static size_t split_count_outputs(oar_builder *b, const oar_op *op) {
  const oar_attribute *sections = oar_op_attribute(op, "sections");
  const oar_attribute *indices = oar_op_attribute(op, "indices");
  if (!sections == !indices) oar_fail(b, "set either sections or indices");
  if (sections && sections->i < 1) oar_fail(b, "sections must be at least 1");
  for (size_t i = 0; indices && i < indices->count; i++) {
    int64_t previous = i ? indices->ints[i - 1] : 0;
    if (indices->ints[i] < previous) oar_fail(b, "indices must ascend from 0");
  }
  if (sections) return (size_t)sections->i;
  return indices ? indices->count + 1 : 0;
}

static void split_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[0];
  int axis = oar_resolve_axis(b, oar_int_attribute(op, "axis"), x->type.rank);
  int64_t count = (int64_t)op->output_count;
  const oar_attribute *indices = oar_op_attribute(op, "indices");
  if (!indices && !oar_is_symbol(x->type.shape[axis]) && x->type.shape[axis] % count) {
    oar_fail(b, "axis %d of %s does not split into %" PRId64 " equal parts", axis,
             oar_value_shape_phrase(x).text, count);
  }
  oar_value *size = oar_size_along(b, x, axis);
  oar_value *part_size = OAR_EMIT(b, "floor_divide", OAR_INPUTS(size, oar_int64(b, count)));
  oar_value *start = oar_int64(b, 0);
  for (int64_t i = 0; i < count; i++) {
    oar_value *end = size;
    if (i + 1 < count) {
      end = indices ? oar_int64(b, indices->ints[i]) : oar_add(b, start, part_size);
    }
    outputs[i] = oar_slice_between(b, x, axis, start, end);
    start = end;
  }
}

static void split_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] =
      OAR_EMIT(b, "concat", .inputs = args->output_grads, .input_count = args->output_count,
               .attributes = oar_op_attribute(args->op, "axis"), .attribute_count = 1);
}

static const oar_op_def split_op = {
    .type = "split",
    .summary = "Cuts a tensor into consecutive parts along an axis.",
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"parts", .use = OAR_PORT_VARIADIC}},
    .attributes = {{OAR_INT("sections", 0), OAR_OPTIONAL, "The number of equal parts."},
                   {OAR_INT("axis", 0), .summary = "The axis to cut."},
                   {OAR_LIST_ATTRIBUTE("indices"), OAR_OPTIONAL,
                    "The indices to cut at, in ascending order. Set either this or sections."}},
    .count_outputs = split_count_outputs,
    .decompose = split_decompose,
    .vjp = split_vjp,
};

OAR_FAMILY(oar_manipulation_ops, &flip_op, &stack_op, &tile_op, &tril_op, &triu_op, &full_like_op,
           &split_op);
