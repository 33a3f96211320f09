// Slices whose start is data: a gather and a scatter at consecutive indices.
#include <inttypes.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

// Returns the indices of the slice of `size` elements that starts at `start`, along the op's axis.
// The step fails if the slice does not fit.
static oar_value *slice_indices(oar_builder *b, const oar_op *op, oar_value *start,
                                oar_value *size) {
  oar_value *x = op->inputs[0];
  int axis = oar_resolve_axis(b, oar_int_attribute(op, "axis"), x->type.rank);
  if (start->type.rank) {
    oar_fail(b, "start must be a scalar, but has shape %s", oar_value_shape_phrase(start).text);
  }
  oar_value *length = oar_size_along(b, x, axis);
  if (!oar_builder_ok(b)) return NULL;
  oar_size count = size->symbolic_data[0];
  if (!oar_is_symbol(count) && oar_is_known_below(length, count)) {
    return oar_fail(b, "a slice of size %" PRId64 " does not fit in an axis of length %" PRId64,
                    count, x->type.shape[axis]);
  }

  start = oar_cast(b, start, OAR_INT64);
  oar_value *zero = oar_int64(b, 0);
  oar_value *offset = oar_where(b, oar_greater(b, zero, start), length, zero);
  oar_value *first = oar_add(b, start, offset);
  oar_value *fits = oar_and(b, oar_greater_equal(b, first, zero),
                            oar_greater_equal(b, oar_sub(b, length, size), first));
  const oar_phrase complaint =
      oar_phrasef("does not fit a slice of size %s in an axis of length {limit}",
                  oar_size_phrase(&b->graph->sizes, count).text);
  start = OAR_EMIT(
      b, "check", OAR_INPUTS(start, fits, length),
      OAR_ATTRIBUTES(OAR_STRING("subject", "start"), OAR_STRING("complaint", complaint.text)));
  return oar_add(b, oar_add(b, start, offset), OAR_EMIT(b, "arange", OAR_INPUTS(size)));
}

static void dynamic_slice_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const oar_size_list sizes = oar_read_sizes(b, op, "size");
  oar_value *size = op->inputs[2];
  if (size && size->type.rank) oar_fail(b, "size must be a scalar");
  if (!oar_is_symbol(sizes.items[0]) && sizes.items[0] < 0) oar_fail(b, "size is negative");
  if (!size) size = oar_int64(b, sizes.items[0]);
  oar_value *indices = slice_indices(b, op, op->inputs[1], size);
  outputs[0] = OAR_EMIT(b, "gather", OAR_INPUTS(op->inputs[0], indices),
                        .attributes = oar_op_attribute(op, "axis"), .attribute_count = 1);
}

static const oar_op_def dynamic_slice_op = {
    .type = "dynamic_slice",
    .summary =
        "x[start:start + size] along an axis, where the scalar start may be computed in the step. "
        "A negative start counts from the end. A slice that does not fit fails the step.",
    .inputs = {{"x", OAR_ANY}, {"start", OAR_INTEGER}, {"size", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("size", 0), OAR_REQUIRED, "The length of the slice."},
                   {OAR_INT("axis", 0), .summary = "The axis to slice."}},
    .decompose = dynamic_slice_decompose,
};

enum { X, UPDATE, START };

static void dynamic_update_slice_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = op->inputs[X], *update = op->inputs[UPDATE];
  int axis = oar_resolve_axis(b, oar_int_attribute(op, "axis"), x->type.rank);
  oar_require_one_dtype(b, op, X, UPDATE + 1);
  oar_type expected = x->type;
  expected.shape[axis] = update->type.shape[axis];
  if (!oar_shapes_may_match(&expected, &update->type)) {
    oar_fail(b, "x has shape %s and the update has %s, but they may differ only on axis %d",
             oar_value_shape_phrase(x).text, oar_value_shape_phrase(update).text, axis);
  }
  oar_value *indices = slice_indices(b, op, op->inputs[START], oar_size_along(b, update, axis));
  outputs[0] = OAR_EMIT(b, "scatter", OAR_INPUTS(x, indices, update), .attributes = op->attributes,
                        .attribute_count = 1);
}

// No index repeats, so this is cheaper than the gradient of a scatter.
static void dynamic_update_slice_vjp(oar_builder *b, const oar_vjp_args *args,
                                     oar_value **input_grads) {
  oar_value *gradient = args->output_grads[0];
  oar_value *update = args->inputs[UPDATE], *start = args->inputs[START];
  if (!args->stop_gradients[X]) {
    input_grads[X] = OAR_EMIT(b, "dynamic_update_slice",
                              OAR_INPUTS(gradient, oar_full_like(b, update, 0), start),
                              .attributes = args->op->attributes, .attribute_count = 1);
  }
  if (args->stop_gradients[UPDATE]) return;
  oar_value *size = oar_size_along(b, update, oar_int_attribute(args->op, "axis"));
  input_grads[UPDATE] = OAR_EMIT(b, "dynamic_slice", OAR_INPUTS(gradient, start, size),
                                 .attributes = args->op->attributes, .attribute_count = 1);
}

static const oar_op_def dynamic_update_slice_op = {
    .type = "dynamic_update_slice",
    .summary =
        "x with the update written over the slice that begins at the scalar start, along an axis. "
        "The update has the shape of x on the other axes. A negative start counts from the end. A "
        "slice that does not fit fails the step.",
    .inputs = {{"x", OAR_ANY}, {"update", OAR_ANY}, {"start", OAR_INTEGER}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("axis", 0), .summary = "The axis to slice."}},
    .decompose = dynamic_update_slice_decompose,
    .vjp = dynamic_update_slice_vjp,
};

OAR_FAMILY(oar_dynamic_slice_ops, &dynamic_slice_op, &dynamic_update_slice_op);
