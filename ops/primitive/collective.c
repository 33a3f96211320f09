// The collective that the partitioner puts between replicas, and the optimization barrier.
#include "framework/ir/builder.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"

static size_t one_for_each_input(oar_builder *b, const oar_op *op) {
  (void)b;
  return op->input_count;
}

static void infer_like_inputs(oar_builder *b, oar_op *op) {
  oar_require_one_dtype(b, op, 0, op->input_count);
  for (size_t i = 0; i < op->input_count; i++) op->outputs[i]->type = op->inputs[i]->type;
}

// Sums each input over the replicas, all in one message.
static const oar_op_def all_reduce_op = {
    .type = "all_reduce",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"terms", OAR_NUMERIC, OAR_PORT_VARIADIC}},
    .outputs = {{"sums", .use = OAR_PORT_VARIADIC}},
    .count_outputs = one_for_each_input,
    .infer = infer_like_inputs,
    .no_gradient = "it comes after differentiation",
    .kind = OAR_KIND_ALL_REDUCE,
    .is_unique = true,
};

// An optimization barrier. It keeps a recomputed value from being merged with its original.
static const oar_op_def fence_op = {
    .type = "fence",
    .visibility = OAR_VISIBILITY_STORED,
    .summary = "x, unchanged, as a value that no pass merges with another or fuses across.",
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .infer = infer_like_inputs,
    .vjp = oar_identity_vjp,
    .kind = OAR_KIND_FENCE,
    .is_unique = true,
    .sharding = {.label = oar_label_elementwise},
};

OAR_FAMILY(oar_collective_ops, &all_reduce_op, &fence_op);
