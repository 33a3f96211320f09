// Control flow: ops that hold blocks. They keep open sizes, and so can be differentiated and saved
// as they are. What they compute is spelt out by passes/graph/unroll.c, once the sizes are bound.
#include <inttypes.h>

#include "framework/ir/block.h"
#include "ops/families.h"
#include "ops/primitive/shape_inference.h"

#define BLOCK(key, text) \
  { OAR_BLOCK(key, NULL), OAR_REQUIRED, text }
#define OPERANDS .inputs = {{"operands", OAR_ANY, OAR_PORT_VARIADIC}}
#define RESULTS .outputs = {{"results", .use = OAR_PORT_VARIADIC}}

static oar_phrase type_phrase(const oar_value *value) {
  return oar_phrasef("%s%s", oar_dtype_name(value->type.dtype), oar_value_shape_phrase(value).text);
}

static bool types_may_match(const oar_value *a, const oar_value *b) {
  return a->type.dtype == b->type.dtype && oar_shapes_may_match(&a->type, &b->type);
}

static void require_predicate(oar_builder *b, const oar_value *value) {
  if (value->type.dtype == OAR_BOOL && !value->type.rank) return;
  oar_fail(b, "the condition must be a bool scalar, not %s", type_phrase(value).text);
}

// An attribute that counts some of the `available` inputs.
static size_t count_attribute(oar_builder *b, const oar_op *op, const char *name, int64_t least,
                              size_t available) {
  const oar_attribute *given = oar_op_attribute(op, name);
  int64_t count = given ? given->i : (int64_t)available;
  if (count >= least && count <= (int64_t)available) return (size_t)count;
  oar_fail(b, "%s is %" PRId64 ", but must be between %" PRId64 " and the %zu input%s left for it",
           name, count, least, available, available == 1 ? "" : "s");
  return 0;
}

static oar_type *types_of(oar_builder *b, oar_value *const *values, size_t count) {
  oar_type *types = OAR_NEW(&b->graph->arena, oar_type, count);
  for (size_t i = 0; types && i < count; i++) types[i] = values[i]->type;
  return types;
}

static size_t count_body_results(oar_builder *b, const oar_op *op) {
  size_t count = oar_block_attribute(op, "body")->results.count;
  if (!count) oar_fail(b, "the body returns nothing");
  return count;
}

static void infer_carried(oar_builder *b, oar_op *op, size_t carried) {
  const oar_subgraph *body = oar_block_attribute(op, "body");
  for (size_t i = 0; i < carried; i++) {
    op->outputs[i]->type = op->inputs[i]->type;
    if (types_may_match(op->inputs[i], body->results.items[i])) continue;
    oar_fail(b, "carried value %zu starts as %s, but the body returns %s for it", i,
             type_phrase(op->inputs[i]).text, type_phrase(body->results.items[i]).text);
  }
}

// ---- The gradient of them all ----

static void repeat_op(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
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

// The number of turns may be open yet, so the sweep is put off: a `vjp` op holds a copy of this
// one. The passes later merge the copy with the forward computation.
static void defer_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  OAR_LIST(oar_value *) inputs = {0};
  for (size_t i = 0; i < args->output_count; i++) {
    if (args->output_grads[i]) OAR_PUSH(&b->graph->arena, inputs, args->output_grads[i]);
  }
  size_t given = inputs.count;
  for (size_t i = 0; i < args->input_count; i++) {
    if (!args->stop_gradients[i]) OAR_PUSH(&b->graph->arena, inputs, args->inputs[i]);
  }
  const oar_block body = {repeat_op, (void *)args};
  OAR_EMIT(b, "vjp", .inputs = inputs.items, .input_count = inputs.count,
           OAR_ATTRIBUTES(OAR_BLOCK("body", &body), OAR_INT("given", (int64_t)given),
                          OAR_INT("wanted", (int64_t)(inputs.count - given))));
  for (size_t i = 0, next = 0; i < args->input_count; i++) {
    if (!args->stop_gradients[i]) input_grads[i] = oar_builder_output(b, next++);
  }
}

static void vjp_trace(oar_builder *b, oar_op *op) {
  size_t given = count_attribute(b, op, "given", 1, op->input_count);
  size_t wanted = count_attribute(b, op, "wanted", 1, op->input_count - given);
  for (size_t i = 0; i < given + wanted; i++) {
    if (oar_is_floating(op->inputs[i]->type.dtype)) continue;
    oar_fail(b, "input %zu is %s, and only floating values have gradients", i,
             type_phrase(op->inputs[i]).text);
  }
  oar_trace_blocks(b, op,
                   (oar_block_signature){given, wanted, types_of(b, op->inputs + given, wanted)});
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
    if (types_may_match(op->inputs[i], body->results.items[i])) continue;
    oar_fail(b, "result %zu is %s, but its gradient is %s", i,
             type_phrase(body->results.items[i]).text, type_phrase(op->inputs[i]).text);
  }
  for (size_t i = 0; i < op->output_count; i++) op->outputs[i]->type = op->inputs[given + i]->type;
}

static const oar_op_def vjp_op = {
    .type = "vjp",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "The gradients of a block's first arguments. The operands are the gradients of its "
        "results, and then its arguments. This is what the gradient of if, while and scan is.",
    OPERANDS,
    RESULTS,
    .attributes = {BLOCK("body", "What to differentiate."),
                   {OAR_INT("given", 1), .summary = "The number of the block's results."},
                   {OAR_INT("wanted", 1), .summary = "The number of arguments to return one for."}},
    .trace_blocks = vjp_trace,
    .count_outputs = vjp_count_outputs,
    .infer = vjp_infer,
    .vjp = defer_vjp,
    .kind = OAR_KIND_VJP,
};

// ---- if ----

static void if_trace(oar_builder *b, oar_op *op) {
  require_predicate(b, op->inputs[0]);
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
    if (types_may_match(result, other)) continue;
    oar_fail(b, "result %zu is %s in one branch, and %s in the other", i, type_phrase(result).text,
             type_phrase(other).text);
  }
}

static const oar_op_def if_op = {
    .type = "if",
    .summary =
        "The results of then_branch if the first operand, a bool scalar, is true, and otherwise "
        "those of else_branch. Both take the other operands, and return the same types and shapes.",
    OPERANDS,
    RESULTS,
    .attributes = {BLOCK("then_branch", "For true."), BLOCK("else_branch", "For false.")},
    .trace_blocks = if_trace,
    .count_outputs = if_count_outputs,
    .infer = if_infer,
    .vjp = defer_vjp,
    .kind = OAR_KIND_IF,
};

// ---- while ----

// Captured values will join the inputs, after which "all of them" would mean something else.
static void fix_carried(oar_builder *b, oar_op *op, size_t carried) {
  oar_attribute *attributes = oar_arena_copy(&b->graph->arena, op->attributes,
                                             oar_attribute_count(op->def), sizeof *attributes);
  if (!attributes) return;
  attributes[oar_attribute_index(op->def, "carried")] =
      (oar_attribute)OAR_INT("carried", (int64_t)carried);
  op->attributes = attributes;
}

static void while_trace(oar_builder *b, oar_op *op) {
  if (oar_int_attribute(op, "max_iterations") < 0) oar_fail(b, "max_iterations is negative");
  size_t carried = count_attribute(b, op, "carried", 1, op->input_count);
  fix_carried(b, op, carried);
  oar_trace_blocks(b, op, (oar_block_signature){0, carried, types_of(b, op->inputs, carried)});
}

static void while_infer(oar_builder *b, oar_op *op) {
  const oar_subgraph *condition = oar_block_attribute(op, "condition");
  size_t carried = (size_t)oar_int_attribute(op, "carried");
  if (condition->results.count != 1) {
    oar_fail(b, "the condition returns %zu values, not one", condition->results.count);
  } else if (op->output_count != carried) {
    oar_fail(b, "carries %zu value%s, but the body returns %zu", carried, carried == 1 ? "" : "s",
             op->output_count);
  } else {
    require_predicate(b, condition->results.items[0]);
    infer_carried(b, op, carried);
  }
}

static const oar_op_def while_op = {
    .type = "while",
    .summary =
        "Replaces the carried operands by the body's results for as long as the condition holds, "
        "and returns them. Both blocks take all the operands. Carried values keep their shapes.",
    OPERANDS,
    RESULTS,
    .attributes = {BLOCK("condition", "Returns a bool scalar."),
                   BLOCK("body", "Returns the next carried values."),
                   {OAR_INT("max_iterations", 0), OAR_REQUIRED,
                    "The step fails if the condition still holds after this many turns."},
                   {OAR_INT("carried", 0), OAR_OPTIONAL,
                    "How many of the first operands are carried. By default, all."}},
    .trace_blocks = while_trace,
    .count_outputs = count_body_results,
    .infer = while_infer,
    .vjp = defer_vjp,
    .kind = OAR_KIND_WHILE,
};

// ---- scan ----

static oar_size scanned_length(oar_builder *b, const oar_op *op, size_t input) {
  const oar_type *type = &op->inputs[input]->type;
  return type->shape[oar_resolve_axis(b, oar_int_attribute(op, "axis"), type->rank)];
}

static void scan_trace(oar_builder *b, oar_op *op) {
  size_t carried = count_attribute(b, op, "carried", 0, op->input_count);
  size_t varying = carried + count_attribute(b, op, "scanned", 1, op->input_count - carried);
  oar_type *types = types_of(b, op->inputs, varying);
  if (oar_int_attribute(op, "axis") < 0) oar_fail(b, "axis must not be negative");
  for (size_t i = carried; i < varying && oar_builder_ok(b); i++) {
    if (oar_sizes_differ(scanned_length(b, op, i), scanned_length(b, op, carried))) {
      oar_fail(b, "the scanned operands differ in length: %s and %s",
               oar_value_shape_phrase(op->inputs[carried]).text,
               oar_value_shape_phrase(op->inputs[i]).text);
    }
    types[i].rank--;
    for (int64_t axis = oar_int_attribute(op, "axis"); axis < types[i].rank; axis++) {
      types[i].shape[axis] = types[i].shape[axis + 1];
    }
  }
  oar_trace_blocks(b, op, (oar_block_signature){0, varying, types});
}

static void scan_infer(oar_builder *b, oar_op *op) {
  size_t carried = (size_t)oar_int_attribute(op, "carried");
  int64_t along = oar_int_attribute(op, "axis");
  if (op->output_count < carried) {
    oar_fail(b, "carries %zu values, but the body returns %zu", carried, op->output_count);
    return;
  }
  infer_carried(b, op, carried);
  for (size_t i = carried; i < op->output_count; i++) {
    const oar_value *slice = oar_block_attribute(op, "body")->results.items[i];
    if (slice->type.rank < along || slice->type.rank == OAR_MAX_RANK) {
      oar_fail(b, "a result of shape %s cannot be stacked along axis %" PRId64,
               oar_value_shape_phrase(slice).text, along);
      return;
    }
    oar_type *type = &op->outputs[i]->type;
    *type = (oar_type){slice->type.dtype, slice->type.rank + 1};
    for (int axis = 0, next = 0; axis < type->rank; axis++) {
      type->shape[axis] =
          axis == along ? scanned_length(b, op, carried) : slice->type.shape[next++];
    }
  }
}

static const oar_op_def scan_op = {
    .type = "scan",
    .summary =
        "Runs the body once for each index along an axis. The operands are the carried values, "
        "those that are scanned, and any others. The body takes them all, with one slice of each "
        "that is scanned. It returns the next carried values, and then any that are to be stacked "
        "along the same axis. The results are the last of the former, and the stacks.",
    OPERANDS,
    RESULTS,
    .attributes = {BLOCK("body", "One turn."),
                   {OAR_INT("carried", 1), .summary = "The number of carried operands."},
                   {OAR_INT("scanned", 1), .summary = "The number of scanned operands."},
                   {OAR_INT("axis", 0), .summary = "The axis to go along."},
                   {OAR_FLAG("reverse", false),
                    .summary = "Starts at the last index. The stacks keep the operands' order."}},
    .trace_blocks = scan_trace,
    .count_outputs = count_body_results,
    .infer = scan_infer,
    .vjp = defer_vjp,
    .kind = OAR_KIND_SCAN,
};

// ---- recompute ----

static size_t recompute_count_outputs(oar_builder *b, const oar_op *op) {
  return count_attribute(b, op, "results", 1, op->input_count);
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
        "The first operands, unchanged. The others are what those were computed from. The backward "
        "pass keeps nothing that lies between the two, and computes it again, with the same masks.",
    OPERANDS,
    RESULTS,
    .attributes = {{OAR_INT("results", 1), .summary = "The number of operands to return."}},
    .count_outputs = recompute_count_outputs,
    .decompose = recompute_decompose,
    .vjp = recompute_vjp,
    .recomputes = true,
};

OAR_FAMILY(oar_control_ops, &if_op, &while_op, &scan_op, &vjp_op, &recompute_op);
