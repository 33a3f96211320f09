// Ops whose values are known when a plan is made: constants, sizes, ranges, and the mode.
#include <math.h>

#include "framework/ir/builder.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"

static void constant_infer(oar_builder *b, oar_op *op) {
  const oar_feed *tensor = op->attributes[0].tensor;
  oar_fail_with(b, oar_type_of_feed(tensor, &op->outputs[0]->type));
  if (tensor->dtype != OAR_INT64) return;
  // A number so low that it would be taken for a symbol is no size.
  const int64_t *numbers = tensor->data;
  for (int64_t i = 0; i < oar_min(oar_product(tensor->shape, tensor->rank), OAR_MAX_RANK); i++) {
    if (oar_is_symbol(numbers[i])) return;
  }
  oar_set_symbolic_data(b, op->outputs[0], numbers);
}

static const oar_op_def constant_op = {
    .type = "constant",
    .summary = "A fixed tensor.",
    .outputs = {{"result"}},
    .attributes = {{OAR_TENSOR("value", NULL), OAR_REQUIRED, "The tensor."}},
    .infer = constant_infer,
    .no_gradient = "it has no inputs",
    .kind = OAR_KIND_CONSTANT,
};

// Returns floor(size * factor). As in PyTorch, the product is first rounded to a double, so 100
// times 1.15 gives 114.
static oar_size scaled_size(oar_builder *b, oar_size size, double factor) {
  oar_symbol_table *sizes = &b->graph->sizes;
  if (!(factor > 0 && isfinite(factor))) {
    oar_fail(b, "factor must be positive and finite, not %s", oar_number(factor).text);
    return 0;
  }
  if (!oar_is_symbol(size)) return (oar_size)fmin((double)size * factor, (double)OAR_SIZE_LIMIT);
  return oar_size_expression(
      sizes, oar_phrasef("floor(%s * %s)", oar_symbol_text(sizes, size), oar_number(factor).text));
}

static void size_infer(oar_builder *b, oar_op *op) {
  const oar_type *type = &op->inputs[0]->type;
  unsigned axes = oar_resolve_axes(b, op, type->rank);
  oar_size size = 1;
  for (int axis = 0; axis < type->rank; axis++) {
    if (axes >> axis & 1) size = oar_size_multiply(&b->graph->sizes, size, type->shape[axis]);
  }
  const oar_attribute *factor = oar_op_attribute(op, "factor");
  if (factor) size = scaled_size(b, size, factor->f);
  op->outputs[0]->type = (oar_type){.dtype = OAR_INT64};
  oar_set_symbolic_data(b, op->outputs[0], &size);
}

static const oar_op_def size_op = {
    .type = "size",
    .summary =
        "The number of elements along some axes, as an int64 scalar. The result may be used in "
        "shapes.",
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .attributes = {{OAR_LIST_ATTRIBUTE("axis"), OAR_OPTIONAL, "The axes. By default, all."},
                   {OAR_FLOAT("factor", 1), OAR_OPTIONAL,
                    "What the number is multiplied by, before it is rounded down."}},
    .infer = size_infer,
    .no_gradient = "it reads only a shape",
    .kind = OAR_KIND_SIZE,
};

static void shape_infer(oar_builder *b, oar_op *op) {
  const oar_type *type = &op->inputs[0]->type;
  op->outputs[0]->type = (oar_type){.dtype = OAR_INT64, .rank = 1, .shape = {type->rank}};
  oar_set_symbolic_data(b, op->outputs[0], type->shape);
}

static const oar_op_def shape_op = {
    .type = "shape",
    .summary =
        "The shape of x, as an int64 vector. The result may be passed as another op's shape.",
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .infer = shape_infer,
    .no_gradient = "it reads only a shape",
    .kind = OAR_KIND_SIZE,
};

// Returns the length of a range whose bounds are attributes. They may be any int64, so this avoids
// the arithmetic on sizes, which saturates.
static oar_size arange_length(const oar_op *op) {
  const oar_attribute *stop = oar_op_attribute(op, "stop");
  int64_t start = oar_int_attribute(op, "start"), step = oar_int_attribute(op, "step");
  int64_t from = stop ? start : 0, to = stop ? stop->i : start;
  if (step > 0 ? to <= from : to >= from) return 0;
  uint64_t span = step > 0 ? (uint64_t)to - (uint64_t)from : (uint64_t)from - (uint64_t)to;
  uint64_t stride = step > 0 ? (uint64_t)step : -(uint64_t)step;
  uint64_t length = (span - 1) / stride + 1;
  return length < OAR_SIZE_LIMIT ? (oar_size)length : OAR_SIZE_LIMIT;
}

static void arange_infer(oar_builder *b, oar_op *op) {
  oar_symbol_table *sizes = &b->graph->sizes;
  oar_size_list start = oar_read_sizes(b, op, "start");
  oar_size_list stop = oar_read_sizes(b, op, "stop");
  int64_t step = oar_saturated_size(oar_int_attribute(op, "step"));
  if (start.count != 1 || stop.count > 1) oar_fail(b, "start and stop must be scalars");
  if (!step) oar_fail(b, "step must not be 0");
  if (!oar_builder_ok(b)) return;
  if (!op->inputs[0] && !op->inputs[1]) {
    op->outputs[0]->type = (oar_type){.dtype = OAR_INT64, .rank = 1, .shape = {arange_length(op)}};
    return;
  }

  oar_size from = stop.count ? start.items[0] : 0;
  oar_size to = stop.count ? stop.items[0] : start.items[0];
  oar_size span =
      step > 0 ? oar_size_subtract(sizes, to, from) : oar_size_subtract(sizes, from, to);
  int64_t stride = step > 0 ? step : -step;
  oar_size count = oar_size_divide(sizes, oar_size_add(sizes, span, stride - 1), stride);
  op->outputs[0]->type = (oar_type){
      .dtype = OAR_INT64, .rank = 1, .shape = {oar_is_symbol(count) ? count : oar_max(count, 0)}};
}

static void arange_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                             oar_fault *fault) {
  (void)inputs, (void)fault;
  uint64_t start = oar_op_attribute(op, "stop") ? (uint64_t)oar_int_attribute(op, "start") : 0;
  uint64_t step = (uint64_t)oar_int_attribute(op, "step");
  uint64_t *result = outputs[0];
  for (int64_t i = 0; i < op->outputs[0]->type.shape[0]; i++) {
    result[i] = start + (uint64_t)i * step;
  }
}

static const oar_op_def arange_op = {
    .type = "arange",
    .summary =
        "The int64 numbers from start up to stop, as Python's range. Given only one bound, they "
        "run from 0 up to it.",
    .inputs = {{"start", OAR_SIZES, OAR_PORT_ATTRIBUTE}, {"stop", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("start", 0), OAR_REQUIRED, "The first number."},
                   {OAR_INT("stop", 0), OAR_OPTIONAL, "The bound, which is excluded."},
                   {OAR_INT("step", 1), .summary = "The distance between numbers."}},
    .infer = arange_infer,
    .no_gradient = "it gives integers",
    .kind = OAR_KIND_ARANGE,
    .is_fusible = true,
    .reference = arange_reference,
};

static void is_training_infer(oar_builder *b, oar_op *op) {
  (void)b;
  op->outputs[0]->type = (oar_type){.dtype = OAR_BOOL};
  op->reads_mode = true;
}

static const oar_op_def is_training_op = {
    .type = "is_training",
    .summary =
        "A bool scalar that is true in a training step and false in inference. If it is given a "
        "layer's parameters, it is also false while that layer is frozen. A layer is frozen if no "
        "optimizer trains its weight or its bias. A layer that has neither is frozen if every "
        "optimizer has a frozen group that matches its running statistic.",
    .inputs = {{"weight", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"bias", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"statistic", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .outputs = {{"result"}},
    .infer = is_training_infer,
    .no_gradient = "it gives bools",
    .kind = OAR_KIND_IS_TRAINING,
};

OAR_FAMILY(oar_constants_ops, &constant_op, &size_op, &shape_op, &arange_op, &is_training_op);
