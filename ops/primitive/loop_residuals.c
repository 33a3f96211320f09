// Copies a loop's body, and stacks each varying value that is better stored than computed again.
#include "ops/primitive/loop_residuals.h"

#include "framework/ir/emit.h"
#include "ops/primitive/loop.h"

// Whether an op's rows are better stored than computed again, if it is a loop.
static bool has_rows_worth_stacking(const oar_op *op) {
  if (!oar_is_loop(op)) return true;
  // The rows of an inner `while` would take room for its limit in every outer iteration.
  const oar_loop inner = oar_loop_of(op);
  if (inner.length != 1) return oar_loop_is_static(&inner);
  // A branch runs again if any of its rows has no axis to spare. Stacking the others would make
  // that happen at every level of a long chain of else-ifs, and not once in several.
  for (size_t i = inner.carried.count; i < op->output_count; i++) {
    if (op->outputs[i]->type.rank == OAR_MAX_RANK) return false;
  }
  return true;
}

// Gives oar_output() the copies of those of an op's outputs that are better stored than computed
// again.
static void stack_outputs(oar_builder *b, const oar_op *op, oar_value *const *copies) {
  if (op->def->is_view) return;
  size_t count = has_rows_worth_stacking(op) ? op->output_count : oar_loop_of(op).carried.count;
  for (size_t i = 0; i < count; i++) {
    const oar_value *value = op->outputs[i];
    if (!value->symbolic_data && value->type.rank < OAR_MAX_RANK) oar_output(b, copies[value->id]);
  }
}

static bool reads_any(const oar_op *op, const bool *values) {
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && values[op->inputs[i]->id]) return true;
  }
  return false;
}

static void build_body_with_residuals(oar_builder *b, oar_value *const *arguments, size_t count,
                                      void *user) {
  (void)count;
  const oar_op *op = user;
  const oar_loop loop = oar_loop_of(op);
  const oar_subgraph *body = oar_loop_body(op);
  bool *varies = OAR_NEW(&b->graph->arena, bool, body->value_count);
  oar_value **copies = oar_clone_block(b, body, arguments, NULL);
  if (!copies) return;
  OAR_EACH (result, body->results) oar_output(b, copies[(*result)->id]);

  // A carried value cannot be recomputed, so it is flattened if it has no axis to spare.
  for (size_t i = 0; i < loop.carried.count; i++) {
    oar_value *carried = arguments[i];
    if (carried->type.rank == OAR_MAX_RANK) {
      carried = OAR_EMIT(b, "reshape", OAR_INPUTS(carried), OAR_ATTRIBUTES(OAR_INT("shape", -1)));
    }
    oar_output(b, carried);
  }
  for (size_t i = 0; i < loop.carried.count + loop.scanned.count; i++) {
    varies[body->arguments.items[i]->id] = true;
  }
  OAR_EACH (item, body->ops) {
    const oar_op *part = *item;
    if (!reads_any(part, varies)) continue;
    for (size_t i = 0; i < part->output_count; i++) varies[part->outputs[i]->id] = true;
    stack_outputs(b, part, copies);
  }
}

oar_value *const *oar_emit_loop_with_residuals(oar_builder *b, const oar_op *op) {
  oar_loop loop = oar_loop_of(op);
  loop.has_residuals = true;
  return oar_emit_loop(b, &loop, build_body_with_residuals, (void *)op);
}
