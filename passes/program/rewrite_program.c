// Derives one program from another by rewriting its graph.
#include "passes/program/rewrite_program.h"

// The first rewrite makes a copy of the graph, and the others change that copy in place.
static oar_error *rewrite_graph(const oar_graph *original, const oar_rewriter *rewriters,
                                size_t count, oar_arena *persistent, oar_graph **result) {
  OAR_TRY(oar_rewrite_copy(original, &rewriters[0], persistent, result));
  oar_error *error = NULL;
  for (size_t i = 1; i < count && !error; i++) error = oar_rewrite(*result, &rewriters[i]);
  if (error) oar_graph_free(*result);
  return error;
}

oar_error *oar_rewrite_program(const oar_program *program, const oar_rewriter *rewriters,
                               size_t count, oar_program **result) {
  oar_program *derived;
  OAR_TRY(oar_program_derive(program, &derived));
  OAR_EACH (optimizer, program->optimizers) {
    OAR_PUSH(&derived->persistent, derived->optimizers, *optimizer);
  }
  oar_graph *graph = NULL;
  oar_error *error = rewrite_graph(program->graph, rewriters, count, &derived->persistent, &graph);
  if (!error) error = oar_program_set_graph(derived, graph);
  if (error) oar_program_free(derived);
  *result = error ? NULL : derived;
  return error;
}

oar_error *oar_program_snapshot(const oar_program *program, oar_program **snapshot) {
  const oar_rewriter copy_all = {.mark_roots = oar_keep_all};
  return oar_rewrite_program(program, &copy_all, 1, snapshot);
}
