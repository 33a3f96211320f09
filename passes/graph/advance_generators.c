// Appends the updates that advance the random generators, so that the next step draws new numbers.
//
// A training step adds 1 to the training offset of every generator, whether it draws or not. An
// inference step adds 1 to the inference offset of only the generators that it draws from, so
// inference that is deterministic writes no state.
#include "framework/ir/emit.h"
#include "framework/ir/generator.h"
#include "passes/graph/dce.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

// A draw reads its generator through a state op whose value has no name. If the value has a name,
// the op is there only because the call fetches the generator.
static bool draws_from(oar_graph *graph, const oar_state *generator) {
  const bool *needed = oar_find_needed_values(graph, &graph->arena);
  OAR_EACH (op, graph->ops) {
    if (!needed || (*op)->state != generator || (*op)->outputs[0]->name) continue;
    if (needed[(*op)->outputs[0]->id]) return true;
  }
  return false;
}

static void advance_generators(oar_builder *b, void *opaque) {
  const oar_pass_context *context = opaque;
  bool training = context->call->training;
  int offset_word = training ? OAR_GENERATOR_OFFSET : OAR_GENERATOR_INFERENCE_OFFSET;
  int64_t increment[OAR_GENERATOR_WORDS] = {0};
  increment[offset_word] = 1;
  OAR_EACH (op, context->complete->ops) {
    const oar_state *state = (*op)->state;
    if (!state || state->role != OAR_STATE_GENERATOR) continue;
    if (!training && !draws_from(b->graph, state)) continue;
    b->scope.source_info = (*op)->source_info;
    oar_value *generator = oar_emit_state(b, state);
    oar_value *advanced = oar_add(b, generator, oar_constant(b, &state->type, increment));
    oar_update(b, generator, advanced);
  }
}

oar_error *oar_advance_generators_pass(oar_graph **graph, const oar_pass_context *context) {
  const oar_rewriter rewriter = {.finish = advance_generators, .context = (void *)context};
  return oar_rewrite(*graph, &rewriter);
}
