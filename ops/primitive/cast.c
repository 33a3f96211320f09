// The conversion between element types.
#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/sharding.h"

static void cast_infer(oar_builder *b, oar_op *op) {
  op->outputs[0]->type = op->inputs[0]->type;
  op->outputs[0]->type.dtype = oar_dtype_named(oar_op_attribute(op, "dtype")->s);
  oar_set_symbolic_data(b, op->outputs[0], op->inputs[0]->symbolic_data);
}

static void cast_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                           oar_fault *fault) {
  (void)fault;
  const oar_type *type = &op->outputs[0]->type;
  oar_cast_elements(op->inputs[0]->type.dtype, inputs[0], type->dtype, outputs[0],
                    oar_element_count(type));
}

static void cast_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = oar_cast(b, args->output_grads[0], args->inputs[0]->type.dtype);
}

static const oar_op_def cast_op = {
    .type = "cast",
    .summary =
        "Converts x to another element type. A float becomes an integer by rounding toward zero "
        "and saturating, and NaN becomes 0. An integer that does not fit another integer type "
        "wraps. As a bool, anything but 0 is true.",
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .attributes = {{OAR_STRING("dtype", ""), OAR_REQUIRED, "The result's type.", oar_dtype_choices},
                   {OAR_FLAG("weak", false),
                    .summary =
                        "Marks a literal that is cast to a half type. Arithmetic on half types "
                        "runs in float32, and then reads the literal x without rounding it."}},
    .infer = cast_infer,
    .vjp = cast_vjp,
    .kind = OAR_KIND_CAST,
    .is_fusible = true,
    .sharding = {.label = oar_label_elementwise},
    .reference = cast_reference,
};

OAR_FAMILY(oar_cast_ops, &cast_op);
