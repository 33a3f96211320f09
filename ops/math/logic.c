// Comparisons and logical operators that are built from the primitive comparisons.
#include <math.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/map.h"
#include "ops/primitive/schema.h"

static void less_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  outputs[0] = oar_greater(b, op->inputs[1], op->inputs[0]);
}

static const oar_op_def less_op = {
    .type = "less",
    .summary = "x < y.",
    OAR_COMPARISON_OP,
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
    OAR_COMPARISON_OP,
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

OAR_FAMILY(oar_logic_ops, &less_op, &less_equal_op, &logical_and_op, &logical_or_op,
           &logical_not_op, &isfinite_op);
