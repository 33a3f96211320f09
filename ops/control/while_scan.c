// The loops: `while`, which runs until a condition is false, and `scan`, which runs once for each
// index along an axis. A carried value is one that each iteration passes to the next.
#include <inttypes.h>

#include "framework/ir/block.h"
#include "framework/ir/builder.h"
#include "ops/control/operands.h"
#include "ops/control/vjp.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"

static size_t count_body_results(oar_builder *b, const oar_op *op) {
  size_t count = oar_block_attribute(op, "body")->results.count;
  if (!count) oar_fail(b, "the body returns nothing");
  return count;
}

static void infer_carried(oar_builder *b, oar_op *op, size_t carried) {
  const oar_subgraph *body = oar_block_attribute(op, "body");
  for (size_t i = 0; i < carried; i++) {
    op->outputs[i]->type = op->inputs[i]->type;
    if (oar_types_may_match(op->inputs[i], body->results.items[i])) continue;
    oar_fail(b, "carried value %zu starts as %s, but the body returns %s for it", i,
             oar_operand_type_phrase(op->inputs[i]).text,
             oar_operand_type_phrase(body->results.items[i]).text);
  }
}

// ---- while ----

// Sets the attribute "carried", whose default is "all the inputs". Values that the blocks capture
// are about to join the inputs, and they must not count.
static void store_carried_count(oar_builder *b, oar_op *op, size_t carried) {
  oar_attribute *attributes = oar_arena_copy(&b->graph->arena, op->attributes,
                                             oar_attribute_count(op->def), sizeof *attributes);
  if (!attributes) return;
  attributes[oar_attribute_index(op->def, "carried")] =
      (oar_attribute)OAR_INT("carried", (int64_t)carried);
  op->attributes = attributes;
}

static void while_trace(oar_builder *b, oar_op *op) {
  if (oar_int_attribute(op, "max_iterations") < 0) oar_fail(b, "max_iterations is negative");
  size_t carried = oar_read_operand_count(b, op, "carried", 1, op->input_count);
  store_carried_count(b, op, carried);
  oar_trace_blocks(
      b, op,
      (oar_block_signature){.varying = carried, .types = oar_types_of(b, op->inputs, carried)});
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
    oar_require_predicate(b, condition->results.items[0]);
    infer_carried(b, op, carried);
  }
}

static const oar_op_def while_op = {
    .type = "while",
    .summary =
        "Runs the body for as long as the condition holds. The first operands are carried: after "
        "each iteration, the body's results replace them, with the same shapes. Both blocks take "
        "all the operands as arguments. The results are the final carried values.",
    OAR_CONTROL_OPERANDS,
    OAR_CONTROL_RESULTS,
    .attributes = {OAR_BLOCK_ATTRIBUTE("condition",
                                       "The block that returns a bool scalar: whether to go on."),
                   OAR_BLOCK_ATTRIBUTE("body", "The block that returns the next carried values."),
                   {OAR_INT("max_iterations", 0), OAR_REQUIRED,
                    "The step fails if the condition still holds after this many iterations."},
                   {OAR_INT("carried", 0), OAR_OPTIONAL,
                    "How many of the first operands are carried. By default, all."}},
    .trace_blocks = while_trace,
    .count_outputs = count_body_results,
    .infer = while_infer,
    .vjp = oar_defer_vjp,
    .kind = OAR_KIND_WHILE,
};

// ---- scan ----

static oar_size scanned_length(oar_builder *b, const oar_op *op, size_t input) {
  const oar_type *type = &op->inputs[input]->type;
  return type->shape[oar_resolve_axis(b, oar_int_attribute(op, "axis"), type->rank)];
}

static void scan_trace(oar_builder *b, oar_op *op) {
  size_t carried = oar_read_operand_count(b, op, "carried", 0, op->input_count);
  size_t varying = carried + oar_read_operand_count(b, op, "scanned", 1, op->input_count - carried);
  oar_type *types = oar_types_of(b, op->inputs, varying);
  if (oar_int_attribute(op, "axis") < 0) oar_fail(b, "axis must not be negative");
  for (size_t i = carried; i < varying && oar_builder_ok(b); i++) {
    if (oar_sizes_differ(scanned_length(b, op, i), scanned_length(b, op, carried))) {
      oar_fail(b, "the scanned operands differ in length: %s and %s",
               oar_value_shape_phrase(op->inputs[carried]).text,
               oar_value_shape_phrase(op->inputs[i]).text);
    }
    // The body sees one slice, which lacks the scanned axis.
    types[i].rank--;
    for (int64_t axis = oar_int_attribute(op, "axis"); axis < types[i].rank; axis++) {
      types[i].shape[axis] = types[i].shape[axis + 1];
    }
  }
  oar_trace_blocks(b, op, (oar_block_signature){.varying = varying, .types = types});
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
    *type = (oar_type){.dtype = slice->type.dtype, .rank = slice->type.rank + 1};
    for (int axis = 0, next = 0; axis < type->rank; axis++) {
      type->shape[axis] =
          axis == along ? scanned_length(b, op, carried) : slice->type.shape[next++];
    }
  }
}

static const oar_op_def scan_op = {
    .type = "scan",
    .summary =
        "Runs the body once for each index along an axis, as JAX's scan. The operands are the "
        "carried values, then the scanned ones, then any others. The body takes them all, but gets "
        "only one slice of each scanned operand. It returns the next carried values, followed by "
        "any values to stack along the same axis. The results are the final carried values, "
        "followed by the stacked ones.",
    OAR_CONTROL_OPERANDS,
    OAR_CONTROL_RESULTS,
    .attributes = {OAR_BLOCK_ATTRIBUTE("body", "The block for one iteration."),
                   {OAR_INT("carried", 1), .summary = "The number of carried operands."},
                   {OAR_INT("scanned", 1), .summary = "The number of scanned operands."},
                   {OAR_INT("axis", 0), .summary = "The axis to scan along."},
                   {OAR_FLAG("reverse", false),
                    .summary = "Whether to start at the last index. Stacked results keep the order "
                               "of the scanned operands."}},
    .trace_blocks = scan_trace,
    .count_outputs = count_body_results,
    .infer = scan_infer,
    .vjp = oar_defer_vjp,
    .kind = OAR_KIND_SCAN,
};

OAR_FAMILY(oar_while_scan_ops, &while_op, &scan_op);
