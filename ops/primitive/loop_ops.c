// The definition of `loop`, of the two ops that number its iterations for random draws, and of the
// op through which its gradient reads the residuals of some iterations.
#include "framework/ir/emit.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/loop_gradient.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

// Drops the scanned tensors and the invariants that the body does not read. A reverse loop starts
// with every residual, and needs few.
static void drop_unread_operands(oar_builder *b, oar_op *op, size_t carried, size_t varying) {
  oar_subgraph *body = (oar_subgraph *)oar_loop_body(op);
  const size_t *use_counts = oar_count_block_uses(body, &b->graph->arena);
  if (!use_counts) return;
  oar_value **operands = op->inputs + OAR_LOOP_OPERANDS, **arguments = body->arguments.items;
  size_t kept = carried;
  int64_t scanned = 0;
  for (size_t i = carried; i < body->arguments.count; i++) {
    bool is_last_operand = !kept && i == body->arguments.count - 1;
    if (!use_counts[arguments[i]->id] && !is_last_operand) continue;
    if (i < varying) scanned++;
    operands[kept] = operands[i];
    arguments[kept++] = arguments[i];
  }
  body->arguments.count = kept;
  op->input_count = OAR_LOOP_OPERANDS + kept;
  // Tracing has given the op attributes of its own.
  ((oar_attribute *)op->attributes)[OAR_LOOP_ATTRIBUTE_SCANNED].i = scanned;
}

static void loop_trace(oar_builder *b, oar_op *op) {
  const oar_loop loop = oar_loop_of(op);
  size_t varying = loop.carried.count + loop.scanned.count;
  oar_type *types = OAR_NEW(&b->graph->arena, oar_type, varying);
  if (!oar_builder_ok(b)) return;
  for (size_t i = 0; i < loop.carried.count; i++) types[i] = loop.carried.items[i]->type;
  for (size_t i = 0; i < loop.scanned.count; i++) {
    const oar_type *rows = &loop.scanned.items[i]->type;
    oar_type *row = &types[loop.carried.count + i];
    *row = (oar_type){.dtype = rows->dtype, .rank = rows->rank - 1};
    for (int axis = 0; axis < row->rank; axis++) row->shape[axis] = rows->shape[axis + 1];
  }
  // A pass may be about to remove the ops that gave the loop these traits.
  op->is_random = op->reads_mode = op->updates_state = false;
  oar_trace_blocks(
      b, op,
      (oar_block_signature){.hidden = OAR_LOOP_OPERANDS, .varying = varying, .types = types});
  if (oar_builder_ok(b)) drop_unread_operands(b, op, loop.carried.count, varying);
}

static size_t loop_count_outputs(oar_builder *b, const oar_op *op) {
  (void)b;
  return oar_loop_body(op)->results.count;
}

static void loop_infer(oar_builder *b, oar_op *op) {
  const oar_loop loop = oar_loop_of(op);
  for (size_t i = 0; i < op->output_count; i++) {
    const oar_value *result = oar_loop_body(op)->results.items[i];
    oar_type *type = &op->outputs[i]->type;
    if (i < loop.carried.count) {
      const oar_value *first = loop.carried.items[i];
      *type = first->type;
      if (result->type.dtype == type->dtype && oar_shapes_may_match(&result->type, type)) continue;
      oar_fail(b, "a carried value starts as %s%s, but the body returns %s%s for it",
               oar_dtype_name(type->dtype), oar_value_shape_phrase(first).text,
               oar_dtype_name(result->type.dtype), oar_value_shape_phrase(result).text);
    } else if (result->type.rank == OAR_MAX_RANK) {
      oar_fail(b, "a result of shape %s cannot be stacked", oar_value_shape_phrase(result).text);
    } else {
      *type = (oar_type){.dtype = result->type.dtype, .rank = result->type.rank + 1};
      type->shape[0] = loop.length;
      for (int axis = 1; axis < type->rank; axis++)
        type->shape[axis] = result->type.shape[axis - 1];
    }
  }
}

static const oar_op_def loop_op = {
    .type = "loop",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"count", OAR_SIZES, OAR_PORT_OPTIONAL}, {"operands", OAR_ANY, OAR_PORT_VARIADIC}},
    .outputs = {{"results", .use = OAR_PORT_VARIADIC}},
    .attributes = {[OAR_LOOP_ATTRIBUTE_BODY] = {OAR_BLOCK("body", NULL), OAR_REQUIRED},
                   [OAR_LOOP_ATTRIBUTE_LENGTH] = {OAR_INT("length", 0), OAR_REQUIRED},
                   [OAR_LOOP_ATTRIBUTE_CARRIED] = {OAR_INT("carried", 0)},
                   [OAR_LOOP_ATTRIBUTE_SCANNED] = {OAR_INT("scanned", 0)},
                   [OAR_LOOP_ATTRIBUTE_REVERSE] = {OAR_FLAG("reverse", false)},
                   [OAR_LOOP_ATTRIBUTE_STOPS_EARLY] = {OAR_FLAG("stops_early", false)},
                   [OAR_LOOP_ATTRIBUTE_HAS_RESIDUALS] = {OAR_FLAG("has_residuals", false)},
                   [OAR_LOOP_ATTRIBUTE_REPLAYS] = {OAR_FLAG("replays", false)}},
    .trace_blocks = loop_trace,
    .count_outputs = loop_count_outputs,
    .infer = loop_infer,
    .vjp = oar_loop_vjp,
    .vjp_skips_unused = true,
    .kind = OAR_KIND_LOOP,
};

// ---- Numbering the iterations ----

static void mark_iteration_infer(oar_builder *b, oar_op *op) { (void)b, (void)op; }

// Starts a loop's body, and says how often that body has run before in this step. The draws in the
// body take that number into their counters.
static const oar_op_def mark_iteration_op = {
    .type = "mark_iteration",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"iteration", OAR_SIZES}},
    .infer = mark_iteration_infer,
    .no_gradient = "it has no outputs",
    .kind = OAR_KIND_KEEP,
};

static void first_iteration_infer(oar_builder *b, oar_op *op) {
  (void)b;
  op->outputs[0]->type = (oar_type){.dtype = OAR_INT64};
}

static void first_iteration_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  (void)op;
  outputs[0] = oar_int64(b, 0);
}

// Starts a count of iterations. It is 0, unless an enclosing loop replaces it by where the count
// stood at the end of its own previous iteration.
static const oar_op_def first_iteration_op = {
    .type = "first_iteration",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .outputs = {{"iteration"}},
    .infer = first_iteration_infer,
    .decompose = first_iteration_decompose,
    .no_gradient = "it gives an integer",
    .is_unique = true,
};

// ---- The residuals of a range ----

static void straight_through_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  (void)b;
  outputs[0] = op->inputs[1];
}

// Gives `known`, which equals `x`, and sends its gradient to `x`. See loop_range.h.
static const oar_op_def straight_through_op = {
    .type = "straight_through",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"x", OAR_ANY}, {"known", OAR_ANY}},
    .outputs = {{"result"}},
    .decompose = straight_through_decompose,
    .vjp = oar_identity_vjp,
};

OAR_FAMILY(oar_loop_ops, &loop_op, &mark_iteration_op, &first_iteration_op, &straight_through_op);
