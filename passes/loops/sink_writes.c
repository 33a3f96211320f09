// Sinks a scatter into a state out of a static loop that does not read the state, as when a rollout
// fills a replay buffer:
//
//     for t: s = scatter(s, i[t], u[t])   ->   s = scatter(s, i, u)
//
// A loop cannot write state, so it would work on a copy. The last update of an index wins in a
// scatter, as the last iteration did in the loop.
#include "ops/primitive/indexing.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"
#include "passes/loops/batching.h"
#include "passes/loops/loop_editor.h"
#include "passes/loops/passes.h"

enum { MIN_SAVING = 4 };  // The stacked updates must be this many times smaller than the state.

// Returns the scatter that gives a carried value's result, if it is to be sunk, or else NULL.
static const oar_op *sinkable_write(const oar_loop_editor *e, size_t carried) {
  const oar_value *argument = oar_body_argument(e, carried), *result = oar_body_result(e, carried);
  const oar_op *op = oar_body_producer(e, result);
  if (!op || op->def->kind != OAR_KIND_SCATTER || op->inputs[OAR_INDEXED] != argument) return NULL;
  if (e->use_counts[argument->id] > 1 || e->use_counts[result->id] > 1) return NULL;
  if (!oar_scatter_chain_start(e->loop.carried.items[carried])->op->state) return NULL;
  const oar_value *updates = op->inputs[OAR_UPDATES];
  if (!oar_is_stackable(updates)) return NULL;
  int64_t most = oar_element_count(&result->type) / MIN_SAVING / e->loop.length;
  return oar_element_count(&updates->type) <= most ? op : NULL;
}

static oar_value *stack_of(const oar_loop_editor *e, const oar_value *value) {
  if (e->varies[value->id]) return e->stacks[value->id];
  return oar_repeat_as_stack(e->b, e->invariants[value->id], e->loop.length);
}

static bool sink_writes(oar_loop_editor *e, oar_value **outputs) {
  if (!oar_loop_is_static(&e->loop) || e->loop.reverse || !e->loop.length) return false;
  OAR_LIST(size_t) sunk = {0};
  for (size_t i = 0; i < e->loop.carried.count; i++) {
    const oar_op *op = sinkable_write(e, i);
    if (!op) continue;
    OAR_PUSH(e->scratch, sunk, i);
    e->replacements[op->outputs[0]->id] = op->inputs[OAR_INDEXED];
    for (size_t k = OAR_INDICES; k <= OAR_UPDATES; k++) {
      if (e->varies[op->inputs[k]->id]) oar_request_stack(e, op->inputs[k]);
    }
  }
  if (!sunk.count || e->scratch->failed) return false;

  oar_apply_edits(e, outputs);
  OAR_EACH (carried, sunk) {
    if (!oar_builder_ok(e->b)) break;
    const oar_op *op = oar_body_result(e, *carried)->op;
    e->b->scope.source_info = op->source_info;
    oar_value *inputs[OAR_MAX_PORTS] = {[OAR_INDEXED] = e->loop.carried.items[*carried]};
    inputs[OAR_INDICES] = stack_of(e, op->inputs[OAR_INDICES]);
    inputs[OAR_UPDATES] =
        oar_move_axis(e->b, stack_of(e, op->inputs[OAR_UPDATES]), 0, oar_axis_attribute(op));
    outputs[*carried] = oar_emit_checking_stack(e->b, op, inputs);
  }
  return true;
}

oar_error *oar_sink_writes_pass(oar_graph **graph, const oar_pass_context *context) {
  return oar_rewrite_loops(*graph, context, sink_writes);
}
