// Hoists the work that depends only on scanned rows and invariants out of a static loop, and does
// it for all iterations at once. An RNN's input projection becomes one matmul, and an embedding one
// gather. The loop then scans the results.
//
// The ops that gain from batching take along the ops that they depend on, and the elementwise ops
// that can fuse after them. Other elementwise ops stay, since in the body they cost no memory.
#include "passes/graph/effects.h"
#include "passes/loops/batching.h"
#include "passes/loops/loop_editor.h"
#include "passes/loops/passes.h"

// No hoisted value may be larger than this many times what the loop scans and stacks anyway, and
// nor may all the new stacks together. It lets an LSTM that stacks only its output hoist its gates.
enum { MAX_GROWTH = 4 };

static bool is_hoisted(const oar_loop_editor *e, const oar_value *value) {
  return e->placements[value->id] == OAR_HOISTED;
}

// Whether an op can run before the loop. `can_hoist` has the answer for the earlier values.
static bool can_hoist_op(const oar_loop_editor *e, const oar_op *op, const bool *can_hoist,
                         size_t max_bytes) {
  if (oar_is_effect(op) || !e->varies[op->outputs[0]->id]) return false;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (input && e->varies[input->id] && !can_hoist[input->id]) return false;
  }
  if (!op->def->is_view && oar_byte_count(&op->outputs[0]->type) > max_bytes) return false;
  return oar_can_batch(op, e->varies);
}

// Whether an op is elementwise, and its result can take the place of its hoisted inputs.
static bool fuses_after_hoisted(const oar_loop_editor *e, const oar_op *op) {
  if (op->def->kind != OAR_KIND_MAP && op->def->kind != OAR_KIND_CAST) return false;
  size_t freed_bytes = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (is_hoisted(e, input) && e->use_counts[input->id] == 1) {
      freed_bytes += oar_byte_count(&input->type);
    }
  }
  return oar_byte_count(&op->outputs[0]->type) <= freed_bytes;
}

// Returns whether it has found anything to hoist.
static bool hoist_profitable_ops(oar_loop_editor *e, size_t max_bytes) {
  bool *can_hoist = OAR_NEW(e->scratch, bool, e->body->value_count);
  if (!can_hoist) return false;
  OAR_EACH (argument, e->body->arguments) {
    can_hoist[(*argument)->id] = e->stacks[(*argument)->id] != NULL;
  }
  bool has_found = false;
  OAR_EACH (item, e->body->ops) {
    const oar_op *op = *item;
    if (!can_hoist_op(e, op, can_hoist, max_bytes)) continue;
    can_hoist[op->outputs[0]->id] = true;
    if (!oar_gains_from_batching(op, e->varies, e->context->target) && !fuses_after_hoisted(e, op))
      continue;
    e->placements[op->outputs[0]->id] = OAR_HOISTED;
    has_found = true;
  }
  return has_found;
}

static void hoist_their_inputs(oar_loop_editor *e) {
  for (size_t index = e->body->ops.count; index-- > 0;) {
    const oar_op *op = e->body->ops.items[index];
    if (oar_is_effect(op) || !is_hoisted(e, op->outputs[0])) continue;
    for (size_t i = 0; i < op->input_count; i++) {
      const oar_value *input = op->inputs[i];
      if (!input || !e->varies[input->id] || e->is_argument[input->id]) continue;
      e->placements[input->id] = OAR_HOISTED;
    }
  }
}

// The bytes of one row of each hoisted value that the body still reads, and did not stack before.
static size_t new_row_bytes(const oar_loop_editor *e) {
  bool *needed = OAR_NEW(e->scratch, bool, e->body->value_count);
  if (!needed) return SIZE_MAX;
  OAR_EACH (result, e->body->results) needed[(*result)->id] = true;
  oar_mark_needed_in_body(e, needed);
  size_t bytes = 0;
  OAR_EACH (op, e->body->ops) {
    if (oar_is_effect(*op) || (*op)->def->is_view) continue;
    const oar_value *value = (*op)->outputs[0];
    if (!is_hoisted(e, value) || !needed[value->id] || e->needs_stack[value->id]) continue;
    bytes += oar_byte_count(&value->type);
  }
  return bytes;
}

static bool hoist_rows(oar_loop_editor *e, oar_value **outputs) {
  if (!oar_loop_is_static(&e->loop)) return false;
  size_t max_bytes = MAX_GROWTH * oar_stacked_row_bytes(e);
  if (!hoist_profitable_ops(e, max_bytes)) return false;
  hoist_their_inputs(e);
  if (new_row_bytes(e) > max_bytes) return false;
  oar_apply_edits(e, outputs);
  return true;
}

oar_error *oar_hoist_rows_pass(oar_graph **graph, const oar_pass_context *context) {
  return oar_rewrite_loops(*graph, context, hoist_rows);
}
