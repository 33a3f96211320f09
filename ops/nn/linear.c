// The linear (fully connected) layer.
#include <math.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "framework/ir/parameter.h"
#include "ops/primitive/matmul.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

static void linear_add_parameters(oar_builder *b, oar_op *op) {
  const oar_type *x = &op->inputs[0]->type;
  const oar_value *weight = op->inputs[1];
  const oar_attribute *units = oar_op_attribute(op, "units");
  if (!x->rank) oar_fail(b, "the input is a scalar, with no axis of features");
  if (!weight && !units) oar_fail(b, "set attribute \"units\", or pass a weight");
  if (units && units->i < 0) oar_fail(b, "units is negative");
  if (weight && weight->type.rank != 2) {
    oar_fail(b, "the weight must be [units, features], not %s",
             oar_value_shape_phrase(weight).text);
  }
  if (!oar_builder_ok(b) || (!weight && !units)) return;

  oar_size features = weight ? weight->type.shape[1] : x->shape[x->rank - 1];
  oar_size outputs = weight ? weight->type.shape[0] : units->i;
  // This is PyTorch's default initialisation.
  double bound = features > 0 ? 1 / sqrt((double)features) : 0;
  const oar_initializer uniform = {
      .size = sizeof uniform, .type = OAR_INIT_UNIFORM, .low = -bound, .high = bound};
  oar_layer_parameter(
      b, op, 1, &(oar_type){.dtype = x->dtype, .rank = 2, .shape = {outputs, features}}, &uniform);
  if (oar_flag_attribute(op, "bias")) {
    oar_layer_parameter(b, op, 2, &(oar_type){.dtype = x->dtype, .rank = 1, .shape = {outputs}},
                        &uniform);
  }
}

static void linear_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *weight = op->inputs[1];
  oar_value *bias = op->inputs[2];
  const oar_attribute *units = oar_op_attribute(op, "units");
  if (units && oar_sizes_differ(units->i, weight->type.shape[0])) {
    oar_fail(b, "units does not match the weight, of shape %s",
             oar_value_shape_phrase(weight).text);
  }
  if (bias && !oar_shapes_may_match(&bias->type,
                                    &(oar_type){.rank = 1, .shape = {weight->type.shape[0]}})) {
    oar_fail(b, "a bias of shape %s does not match a weight of shape %s",
             oar_value_shape_phrase(bias).text, oar_value_shape_phrase(weight).text);
  }
  outputs[0] = oar_matmul(b, op->inputs[0], oar_swap_axes(b, weight, -2));
  if (bias) outputs[0] = oar_add(b, outputs[0], bias);
}

// The weight's gradient is computed in the weight's own layout, with no transpose after it.
static void linear_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *g = args->output_grads[0];
  input_grads[2] = g;
  if (!args->stop_gradients[0]) input_grads[0] = oar_matmul(b, g, args->inputs[1]);
  if (!args->stop_gradients[1]) input_grads[1] = oar_sum_outer_products(b, g, args->inputs[0]);
}

static const oar_op_def linear_op = {
    .type = "linear",
    .summary =
        "A fully connected layer on the last axis: x @ weight^T + bias. It creates NAME.weight, "
        "[units, features], and NAME.bias, unless they are passed in.",
    .inputs = {{"x", OAR_FLOATING},
               {"weight", OAR_FLOATING, OAR_PORT_OPTIONAL},
               {"bias", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("units", 0), OAR_OPTIONAL, "The size of the result's last axis."},
                   {OAR_FLAG("bias", true), .summary = "Whether to create a bias."}},
    .add_parameters = linear_add_parameters,
    .decompose = linear_decompose,
    .widens = true,
    .vjp = linear_vjp,
};

OAR_FAMILY(oar_linear_ops, &linear_op);
