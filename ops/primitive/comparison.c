// The primitive comparisons, and `where`, which selects by their results.
#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/map.h"
#include "ops/primitive/schema.h"

static const oar_op_def equal_op = {OAR_MAP_OP(equal), .summary = "x == y.", OAR_COMPARISON_OP};
static const oar_op_def not_equal_op = {OAR_MAP_OP(not_equal), .summary = "x != y.",
                                        OAR_COMPARISON_OP};
static const oar_op_def greater_op = {OAR_MAP_OP(greater), .summary = "x > y.", OAR_COMPARISON_OP};
static const oar_op_def greater_equal_op = {OAR_MAP_OP(greater_equal), .summary = "x >= y.",
                                            OAR_COMPARISON_OP};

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

OAR_FAMILY(oar_comparison_ops, &equal_op, &not_equal_op, &greater_op, &greater_equal_op, &where_op);
