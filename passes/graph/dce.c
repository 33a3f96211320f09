// Dead-code elimination: removes the ops that no result and no effect depends on.
//
// Every rewrite starts by doing that, so this pass is a rewrite with no rule. The pipeline runs it
// before a stage that reads the graph as it stands, such as one that counts each value's uses.
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

oar_error *oar_dce_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){0});
}
