// The `vjp` op, which stands for the gradient of a block until the block is lowered.
#include "ops/control/vjp.h"

#include "framework/ir/block.h"
#include "ops/control/operands.h"
#include "ops/primitive/schema.h"

// Builds the block of a `vjp` op: a copy of the op that is being differentiated. The block's
// arguments are the inputs that need gradients, and its results are the outputs that have them.
static void build_forward_copy(oar_builder *b, oar_value *const *arguments, size_t count,
                               void *user) {
  (void)count;
  const oar_vjp_args *args = user;
  oar_op *copy = oar_pending_copy(b, args->op, args->inputs);
  for (size_t i = 0; copy && i < args->input_count; i++) {
    if (!args->stop_gradients[i]) copy->inputs[i] = *arguments++;
  }
  oar_value *const *outputs = oar_op_add(b, copy);
  for (size_t i = 0; outputs && i < args->output_count; i++) {
    if (args->output_grads[i]) oar_output(b, outputs[i]);
  }
}

void oar_defer_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  OAR_LIST(oar_value *) inputs = {0};
  for (size_t i = 0; i < args->output_count; i++) {
    if (args->output_grads[i]) OAR_PUSH(&b->graph->arena, inputs, args->output_grads[i]);
  }
  size_t given = inputs.count;
  for (size_t i = 0; i < args->input_count; i++) {
    if (!args->stop_gradients[i]) OAR_PUSH(&b->graph->arena, inputs, args->inputs[i]);
  }
  const oar_block body = {.build = build_forward_copy, .user = (void *)args};
  OAR_EMIT(b, "vjp", .inputs = inputs.items, .input_count = inputs.count,
           OAR_ATTRIBUTES(OAR_BLOCK("body", &body), OAR_INT("given", (int64_t)given),
                          OAR_INT("wanted", (int64_t)(inputs.count - given))));
  for (size_t i = 0, next = 0; i < args->input_count; i++) {
    if (!args->stop_gradients[i]) input_grads[i] = oar_builder_output(b, next++);
  }
}

static void vjp_trace(oar_builder *b, oar_op *op) {
  size_t given = oar_read_operand_count(b, op, "given", 1, op->input_count);
  size_t wanted = oar_read_operand_count(b, op, "wanted", 1, op->input_count - given);
  for (size_t i = 0; i < given + wanted; i++) {
    if (oar_is_floating(op->inputs[i]->type.dtype)) continue;
    oar_fail(b, "input %zu is %s, and only floating values have gradients", i,
             oar_operand_type_phrase(op->inputs[i]).text);
  }
  const oar_block_signature signature = {
      .hidden = given, .varying = wanted, .types = oar_types_of(b, op->inputs + given, wanted)};
  oar_trace_blocks(b, op, signature);
}

static size_t vjp_count_outputs(oar_builder *b, const oar_op *op) {
  (void)b;
  return (size_t)oar_int_attribute(op, "wanted");
}

static void vjp_infer(oar_builder *b, oar_op *op) {
  const oar_subgraph *body = oar_block_attribute(op, "body");
  size_t given = (size_t)oar_int_attribute(op, "given");
  if (body->results.count != given) {
    oar_fail(b, "is given %zu gradients, but the body has %zu results", given, body->results.count);
  }
  for (size_t i = 0; i < given && oar_builder_ok(b); i++) {
    if (oar_types_may_match(op->inputs[i], body->results.items[i])) continue;
    oar_fail(b, "result %zu is %s, but its gradient is %s", i,
             oar_operand_type_phrase(body->results.items[i]).text,
             oar_operand_type_phrase(op->inputs[i]).text);
  }
  for (size_t i = 0; i < op->output_count; i++) op->outputs[i]->type = op->inputs[given + i]->type;
}

static const oar_op_def vjp_op = {
    .type = "vjp",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The gradients of a block's first arguments. The operands are the gradients of the block's "
        "results, followed by the block's arguments. The gradient of if, while and scan is this "
        "op.",
    OAR_CONTROL_OPERANDS,
    OAR_CONTROL_RESULTS,
    .attributes = {OAR_BLOCK_ATTRIBUTE("body", "What to differentiate."),
                   {OAR_INT("given", 1), .summary = "The number of the block's results."},
                   {OAR_INT("wanted", 1),
                    .summary = "The number of arguments that get a gradient."}},
    .trace_blocks = vjp_trace,
    .count_outputs = vjp_count_outputs,
    .infer = vjp_infer,
    .vjp = oar_defer_vjp,
    .kind = OAR_KIND_VJP,
};

OAR_FAMILY(oar_vjp_ops, &vjp_op);
