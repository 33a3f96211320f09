// Removes the copying that a loop's signature causes, of which gradients leave much:
//
// - A carried value that the body passes through is an invariant.
// - So is a scanned tensor whose rows are one broadcast row, as the gradient of a sum is.
// - A tensor is scanned only once, and a value is stacked only once.
// - The stack of a scanned row is the scanned tensor, and that of an invariant is a broadcast.
#include "ops/primitive/shorthands.h"
#include "passes/graph/views.h"
#include "passes/loops/loop_editor.h"
#include "passes/loops/passes.h"

static void make_invariant(oar_loop_editor *e, const oar_value *argument, oar_value *value) {
  e->varies[argument->id] = false;
  e->invariants[argument->id] = value;
}

static bool find_passed_through(oar_loop_editor *e) {
  bool has_found = false;
  for (size_t i = 0; i < e->loop.carried.count; i++) {
    if (oar_stays_carried(e, i)) continue;
    make_invariant(e, oar_body_argument(e, i), e->loop.carried.items[i]);
    has_found = true;
  }
  return has_found;
}

// Returns the row of a tensor that repeats it along its first axis, or else NULL.
static oar_value *repeated_row(oar_builder *b, oar_value *rows) {
  const oar_type *type = &rows->type;
  if (type->shape[0] < 2 || !oar_element_count(type) || oar_view_in_graph(rows).strides[0])
    return NULL;
  return oar_reshape_to(b, oar_slice_range(b, rows, 0, 0, 1), type->rank - 1, type->shape + 1);
}

static bool find_redundant_scans(oar_loop_editor *e) {
  const oar_value_span scanned = e->loop.scanned;
  size_t first = e->loop.carried.count;
  bool has_found = false;
  for (size_t i = 0; i < scanned.count; i++) {
    const oar_value *argument = oar_body_argument(e, first + i);
    size_t earliest = 0;
    while (scanned.items[earliest] != scanned.items[i]) earliest++;
    oar_value *row = earliest == i ? repeated_row(e->b, scanned.items[i]) : NULL;
    if (row) make_invariant(e, argument, row);
    if (earliest < i) e->replacements[argument->id] = oar_body_argument(e, first + earliest);
    has_found |= row || earliest < i;
  }
  return has_found;
}

static bool has_redundant_stacks(const oar_loop_editor *e) {
  bool *is_stacked = OAR_NEW(e->scratch, bool, e->body->value_count);
  for (size_t i = e->loop.carried.count; is_stacked && i < e->body->results.count; i++) {
    size_t id = oar_body_result(e, i)->id;
    if (is_stacked[id] || e->stacks[id] || e->invariants[id]) return true;
    if (!e->varies[id] && oar_loop_is_static(&e->loop)) return true;
    is_stacked[id] = true;
  }
  return false;
}

static bool canonicalize(oar_loop_editor *e, oar_value **outputs) {
  bool has_changed = find_passed_through(e);
  has_changed |= find_redundant_scans(e);
  if (!has_changed && !has_redundant_stacks(e)) return false;
  oar_apply_edits(e, outputs);
  return true;
}

oar_error *oar_canonicalize_loops_pass(oar_graph **graph, const oar_pass_context *context) {
  return oar_rewrite_loops(*graph, context, canonicalize);
}
