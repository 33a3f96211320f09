// Checks that the call feeds every input that is still in the graph. Feeds decide all dynamic
// sizes, so every shape is static in a graph that passes this check.
#include <string.h>

#include "framework/ir/op_def.h"
#include "passes/graph/passes.h"

static bool is_fed(const oar_call *call, const char *name) {
  for (size_t i = 0; i < call->feed_count; i++) {
    if (strcmp(call->feeds[i].name, name) == 0) return true;
  }
  return false;
}

static const char *find_unfed_input(const oar_graph *graph, const oar_call *call) {
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    if (op->def->kind == OAR_KIND_INPUT && !is_fed(call, op->name)) return op->name;
  }
  return NULL;
}

oar_error *oar_check_feeds_pass(oar_graph **graph, const oar_pass_context *context) {
  if (!find_unfed_input(*graph, context->call)) return NULL;
  // A loop may read the input only for a result that this call does not need.
  OAR_TRY(oar_dce_pass(graph, context));
  const char *name = find_unfed_input(*graph, context->call);
  return name ? oar_errorf(OAR_ERROR_ARGUMENT, "input \"%s\" must be fed", name) : NULL;
}
