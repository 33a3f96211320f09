// Sinks the work that only stacked results need out of a static loop, and does it for all
// iterations at once. The gradient of an RNN's input becomes one matmul, and so does an output
// layer in the body. The loop stacks the operands of that work instead.
//
// An op is sunk if it gains from batching, or if all its operands have stacks anyway. The ops that
// depend on it go with it.
#include "passes/graph/effects.h"
#include "passes/loops/batching.h"
#include "passes/loops/loop_editor.h"
#include "passes/loops/passes.h"

// No sunk value may be larger than this many times what the loop scans and stacks anyway, and nor
// may all the new stacks together.
enum { MAX_GROWTH = 2 };

// Finds the values whose ops must stay: those that a carried value or an effect needs, those that
// cannot be batched, and whatever these need in turn.
static bool *find_pinned(const oar_loop_editor *e, size_t max_bytes) {
  bool *is_pinned = OAR_NEW(e->scratch, bool, e->body->value_count);
  if (!is_pinned) return NULL;
  for (size_t i = 0; i < e->loop.carried.count; i++) is_pinned[oar_body_result(e, i)->id] = true;
  OAR_EACH (item, e->body->ops) {
    const oar_op *op = *item;
    if (oar_is_effect(op)) continue;
    const oar_value *value = op->outputs[0];
    bool is_too_large = !op->def->is_view && oar_byte_count(&value->type) > max_bytes;
    if (is_too_large || !oar_can_batch(op, e->varies)) is_pinned[value->id] = true;
  }
  oar_mark_needed_in_body(e, is_pinned);
  return is_pinned;
}

static bool should_sink(const oar_loop_editor *e, const oar_op *op) {
  bool are_all_stacked = true;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input || !e->varies[input->id]) continue;
    if (e->placements[input->id] == OAR_SUNK) return true;
    are_all_stacked &= oar_has_stack(e, oar_stack_source(e, input));
  }
  // A view is free where it is, unless it is stacked.
  if (op->def->is_view && !e->needs_stack[op->outputs[0]->id]) return false;
  return are_all_stacked || oar_gains_from_batching(op, e->varies, e->context->target);
}

// Returns the bytes that one iteration must stack for the op, and did not before.
static size_t sink_op(oar_loop_editor *e, const oar_op *op) {
  size_t bytes = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input || !e->varies[input->id]) continue;
    const oar_value *source = oar_stack_source(e, input);
    if (!oar_has_stack(e, source)) bytes += oar_byte_count(&source->type);
    oar_request_stack(e, input);
  }
  e->placements[op->outputs[0]->id] = OAR_SUNK;
  e->needs_stack[op->outputs[0]->id] = true;
  return bytes;
}

static bool sink_results(oar_loop_editor *e, oar_value **outputs) {
  if (!oar_loop_is_static(&e->loop)) return false;
  size_t max_bytes = MAX_GROWTH * oar_stacked_row_bytes(e), new_bytes = 0;
  const bool *is_pinned = find_pinned(e, max_bytes);
  if (!is_pinned) return false;
  bool has_found = false;
  OAR_EACH (item, e->body->ops) {
    const oar_op *op = *item;
    if (oar_is_effect(op)) continue;
    size_t id = op->outputs[0]->id;
    if (is_pinned[id] || !e->varies[id] || !should_sink(e, op)) continue;
    new_bytes += sink_op(e, op);
    has_found = true;
  }
  if (!has_found || new_bytes > max_bytes) return false;
  oar_apply_edits(e, outputs);
  return true;
}

oar_error *oar_sink_results_pass(oar_graph **graph, const oar_pass_context *context) {
  return oar_rewrite_loops(*graph, context, sink_results);
}
