// The `if` op, which gives the results of one of two blocks.
#include "framework/ir/block.h"
#include "framework/ir/builder.h"
#include "ops/control/operands.h"
#include "ops/control/vjp.h"
#include "ops/primitive/schema.h"

static void if_trace(oar_builder *b, oar_op *op) {
  oar_require_predicate(b, op->inputs[0]);
  oar_trace_blocks(b, op, (oar_block_signature){.hidden = 1});
}

static size_t if_count_outputs(oar_builder *b, const oar_op *op) {
  size_t count = oar_block_attribute(op, "then_branch")->results.count;
  size_t other = oar_block_attribute(op, "else_branch")->results.count;
  if (count != other) oar_fail(b, "the branches return %zu and %zu values", count, other);
  if (!count) oar_fail(b, "the branches return nothing");
  return count;
}

static void if_infer(oar_builder *b, oar_op *op) {
  for (size_t i = 0; i < op->output_count; i++) {
    const oar_value *result = oar_block_attribute(op, "then_branch")->results.items[i];
    const oar_value *other = oar_block_attribute(op, "else_branch")->results.items[i];
    op->outputs[i]->type = result->type;
    if (oar_types_may_match(result, other)) continue;
    oar_fail(b, "result %zu is %s in one branch, and %s in the other", i,
             oar_operand_type_phrase(result).text, oar_operand_type_phrase(other).text);
  }
}

static const oar_op_def if_op = {
    .type = "if",
    .summary =
        "Gives the results of then_branch if the first operand is true, and otherwise those of "
        "else_branch. The first operand is a bool scalar. Both branches take the other operands as "
        "arguments, and must return the same types and shapes.",
    OAR_CONTROL_OPERANDS,
    OAR_CONTROL_RESULTS,
    .attributes = {OAR_BLOCK_ATTRIBUTE("then_branch", "The block for a true condition."),
                   OAR_BLOCK_ATTRIBUTE("else_branch", "The block for a false condition.")},
    .trace_blocks = if_trace,
    .count_outputs = if_count_outputs,
    .infer = if_infer,
    .vjp = oar_defer_vjp,
    .kind = OAR_KIND_IF,
};

OAR_FAMILY(oar_branch_ops, &if_op);
