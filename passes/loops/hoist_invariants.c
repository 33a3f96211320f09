// Loop-invariant code motion. What is the same in every iteration is computed once, before the
// loop. If the loop may not run at all, the loop editor guards that work with the same condition.
//
// Constants and views stay in the body, where they cost nothing. So does cheap arithmetic whose
// result is larger than what it reads, such as a causal mask: in the body it is never in memory.
#include "ops/primitive/map.h"
#include "passes/graph/effects.h"
#include "passes/graph/views.h"
#include "passes/loops/loop_editor.h"
#include "passes/loops/passes.h"

// A guard costs about as much as computing this many elements.
enum { MIN_GUARDED_ELEMENTS = 1024 };

static bool is_cheap_arithmetic(const oar_op *op) {
  oar_op_kind kind = op->def->kind;
  if (kind == OAR_KIND_MAP) return !oar_map_is_transcendental((oar_map)op->def->map);
  return kind == OAR_KIND_CAST || kind == OAR_KIND_ARANGE;
}

// Whether an invariant op is better left in the body. `footprints` has, by id, how many elements of
// memory each earlier value is made from.
static bool should_stay(const oar_loop_editor *e, const oar_op *op, double *footprints) {
  const oar_value *result = op->outputs[0];
  double elements = (double)oar_element_count(&result->type), read = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]) read += footprints[op->inputs[i]->id];
  }
  bool stays = is_cheap_arithmetic(op) && elements > read;
  if (op->def->is_view) {
    oar_view view = oar_view_in_body(e, op->inputs[0]);
    stays = oar_view_through(op, &view);  // Otherwise it is a copy.
  }
  for (size_t i = 0; i < op->output_count; i++) {
    double own = (double)oar_element_count(&op->outputs[i]->type);
    footprints[op->outputs[i]->id] = stays && read < own ? read : own;
  }
  return stays || op->def->kind == OAR_KIND_CONSTANT;
}

static bool hoist_invariants(oar_loop_editor *e, oar_value **outputs) {
  double *footprints = OAR_NEW(e->scratch, double, e->body->value_count), hoisted = 0;
  if (!footprints || e->loop.length < 2) return false;
  OAR_EACH (argument, e->body->arguments) {
    const oar_value *outer = e->invariants[(*argument)->id];
    if (!outer) continue;
    footprints[(*argument)->id] = (double)oar_min(oar_element_count(&outer->type),
                                                  oar_element_count(&oar_under_views(outer)->type));
  }
  OAR_EACH (item, e->body->ops) {
    const oar_op *op = *item;
    if (oar_is_effect(op) || e->varies[op->outputs[0]->id]) continue;
    if (should_stay(e, op, footprints)) continue;
    for (size_t i = 0; i < op->output_count; i++) {
      e->placements[op->outputs[i]->id] = OAR_HOISTED;
      hoisted += footprints[op->outputs[i]->id];
    }
    // A reduction's work is in its input.
    if (op->input_count && op->inputs[0]) hoisted += footprints[op->inputs[0]->id];
  }
  if (hoisted < (oar_loop_is_static(&e->loop) ? 1 : MIN_GUARDED_ELEMENTS)) return false;
  oar_apply_edits(e, outputs);
  return true;
}

oar_error *oar_hoist_invariants_pass(oar_graph **graph, const oar_pass_context *context) {
  return oar_rewrite_loops(*graph, context, hoist_invariants);
}
