// Copies a program's graph, and appends each optimizer's backward pass and updates, and a state for
// each random generator.
#include "passes/program/complete_graph.h"

#include <string.h>

#include "framework/ir/generator.h"
#include "framework/optimizers/frozen.h"
#include "framework/optimizers/optimizer.h"
#include "passes/graph/rewrite.h"
#include "passes/idioms/recognize.h"

// Adds the state of the generator `name`, or of the default generator if `name` is NULL.
static void declare_generator(oar_builder *b, const char *name) {
  static const oar_source_info source_info = {.type = "generator", .name = "@generator"};
  oar_arena *persistent = b->graph->persistent;
  oar_state *state = OAR_NEW(persistent, oar_state, 1);
  const char *state_name = oar_arena_string(persistent, oar_generator_state_name(name).text);
  if (!state || !state_name) return;
  *state = (oar_state){.name = state_name,
                       .type = {.dtype = OAR_INT64, .rank = 1, .shape = {OAR_GENERATOR_WORDS}},
                       .role = OAR_STATE_GENERATOR};
  b->scope.source_info = &source_info;
  oar_value *value = oar_emit_state(b, state);
  if (value) oar_graph_name(b->graph, state_name, value);
}

static void append_optimizers_and_generators(oar_builder *b, void *context) {
  const oar_program *program = context;
  b->intercept = NULL;  // Gradients hold no idioms.
  OAR_EACH (optimizer, program->optimizers) oar_append_optimizer(b, optimizer);
  oar_find_frozen(b, program);
  declare_generator(b, NULL);
  OAR_EACH (name, b->graph->generators) declare_generator(b, *name);
}

// Returns whether the program has gradients of its own, from oar_gradients(). Those read the values
// within an idiom, so replacing it would only add work.
static bool holds_gradients(const oar_graph *graph) {
  OAR_EACH (binding, graph->names) {
    if (strstr(binding->name, "@grad")) return true;
  }
  return false;
}

oar_error *oar_complete_graph(const oar_program *program, bool optimize, oar_arena *persistent,
                              oar_graph **graph) {
  bool recognizes = optimize && !holds_gradients(program->graph);
  const oar_rewriter rewriter = {.mark_roots = oar_keep_all,
                                 .rule = recognizes ? oar_recognize_idiom : NULL,
                                 .enters_blocks = oar_enter_all_blocks,
                                 .finish = append_optimizers_and_generators,
                                 .context = (void *)program};
  return oar_rewrite_copy(program->graph, &rewriter, persistent, graph);
}
