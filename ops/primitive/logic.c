// Comparisons, logic, selection and casts.
#include <math.h>

#include "ops/families.h"
#include "ops/primitive/map.h"
#include "ops/primitive/sharding.h"

#define COMPARED \
  .inputs = {{"x", OAR_ANY}, {"y", OAR_ANY}}, .no_gradient = "it gives bools", .compares = true

static const oar_op_def equal_op = {OAR_MAP_OP(equal), .summary = "x == y.", COMPARED};
static const oar_op_def not_equal_op = {OAR_MAP_OP(not_equal), .summary = "x != y.", COMPARED};
static const oar_op_def greater_op = {OAR_MAP_OP(greater), .summary = "x > y.", COMPARED};
static const oar_op_def greater_equal_op = {OAR_MAP_OP(greater_equal), .summary = "x >= y.",
                                            COMPARED};

static void less_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = oar_greater(b, op->inputs[1], op->inputs[0]);
}

static const oar_op_def less_op = {
    .type = "less",
    .summary = "x < y.",
    COMPARED,
    .outputs = {{"result"}},
    .decompose = less_decompose,
    .widens = true,
};

static void less_equal_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = oar_greater_equal(b, op->inputs[1], op->inputs[0]);
}

static const oar_op_def less_equal_op = {
    .type = "less_equal",
    .summary = "x <= y.",
    COMPARED,
    .outputs = {{"result"}},
    .decompose = less_equal_decompose,
    .widens = true,
};

static void logical_and_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = OAR_EMIT(b, "minimum", OAR_INPUTS(op->inputs[0], op->inputs[1]));
}

static const oar_op_def logical_and_op = {
    .type = "logical_and",
    .summary = "Whether both x and y are true.",
    .inputs = {{"x", OAR_BOOLEAN}, {"y", OAR_BOOLEAN}},
    .outputs = {{"result"}},
    .decompose = logical_and_decompose,
    .no_gradient = "it gives bools",
};

static void logical_or_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = oar_maximum(b, op->inputs[0], op->inputs[1]);
}

static const oar_op_def logical_or_op = {
    .type = "logical_or",
    .summary = "Whether x or y is true.",
    .inputs = {{"x", OAR_BOOLEAN}, {"y", OAR_BOOLEAN}},
    .outputs = {{"result"}},
    .decompose = logical_or_decompose,
    .no_gradient = "it gives bools",
};

static void logical_not_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = oar_equal(b, op->inputs[0], oar_scalar(b, OAR_BOOL, 0));
}

static const oar_op_def logical_not_op = {
    .type = "logical_not",
    .summary = "Whether x is false.",
    .inputs = {{"x", OAR_BOOLEAN}},
    .outputs = {{"result"}},
    .decompose = logical_not_decompose,
    .no_gradient = "it gives bools",
};

static void isfinite_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *infinity = oar_scalar_like(b, op->inputs[0], INFINITY);
  outputs[0] = oar_greater(b, infinity, OAR_EMIT(b, "abs", OAR_INPUTS(op->inputs[0])));
}

static const oar_op_def isfinite_op = {
    .type = "isfinite",
    .summary = "Whether each element is neither infinite nor NaN.",
    .inputs = {{"x", OAR_FLOATING}},
    .outputs = {{"result"}},
    .decompose = isfinite_decompose,
    .no_gradient = "it gives bools",
};

static void where_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *condition = args->inputs[0];
  oar_value *g = args->output_grads[0];
  oar_value *zero = oar_scalar_like(b, g, 0);
  if (!args->stop_gradients[1]) input_grads[1] = oar_where(b, condition, g, zero);
  if (!args->stop_gradients[2]) input_grads[2] = oar_where(b, condition, zero, g);
}

static const oar_op_def where_op = {
    OAR_MAP_OP(where),
    .summary = "x where the condition holds, and y elsewhere.",
    .inputs = {{"condition", OAR_BOOLEAN}, {"x", OAR_ANY}, {"y", OAR_ANY}},
    .vjp = where_vjp,
};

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
        "Converts to another element type. A float becomes an integer by rounding toward zero and "
        "saturating, and NaN becomes 0. Integers wrap. Whatever is not 0 is true.",
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .attributes = {{OAR_STRING("dtype", ""), OAR_REQUIRED, "The result's type.", oar_dtype_choices},
                   {OAR_FLAG("weak", false),
                    .summary = "Marks a literal of a half type: arithmetic on the result, which is "
                               "in float32, reads x unrounded."}},
    .infer = cast_infer,
    .vjp = cast_vjp,
    .kind = OAR_KIND_CAST,
    .is_fusible = true,
    .sharding = {.label = oar_label_elementwise},
    .reference = cast_reference,
};

OAR_FAMILY(oar_logic_ops, &equal_op, &not_equal_op, &greater_op, &greater_equal_op, &less_op,
           &less_equal_op, &logical_and_op, &logical_or_op, &logical_not_op, &isfinite_op,
           &where_op, &cast_op);
