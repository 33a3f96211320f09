// The `recompute` op, which marks a region for activation checkpointing. It only returns its first
// operands: framework/autodiff/recompute.h does the work.
#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/control/operands.h"
#include "ops/primitive/schema.h"

static size_t recompute_count_outputs(oar_builder *b, const oar_op *op) {
  return oar_read_operand_count(b, op, "results", 1, op->input_count);
}

static void recompute_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  for (size_t i = 0; i < op->output_count; i++) outputs[i] = oar_identity(b, op->inputs[i]);
}

static void recompute_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  (void)b;
  for (size_t i = 0; i < args->output_count; i++) input_grads[i] = args->output_grads[i];
}

static const oar_op_def recompute_op = {
    .type = "recompute",
    .summary =
        "Marks a region for activation checkpointing, and returns its first operands unchanged. "
        "Those are the region's results, and the other operands are its inputs. The backward pass "
        "stores no value from within the region. It computes them again, with the same dropout "
        "masks.",
    OAR_CONTROL_OPERANDS,
    OAR_CONTROL_RESULTS,
    .attributes = {{OAR_INT("results", 1), .summary = "The number of operands to return."}},
    .count_outputs = recompute_count_outputs,
    .decompose = recompute_decompose,
    .vjp = recompute_vjp,
    .vjp_skips_unused = true,
    .recomputes = true,
};

OAR_FAMILY(oar_recompute_ops, &recompute_op);
