// The graph verifier. A builder has checked each op against its schema, so only the invariants
// between ops are left to check here.
#include "passes/graph/verify.h"

#include "framework/ir/op_def.h"

// Returns what is wrong with the op at `index`, whose outputs' ids should start at `first_id`.
// Returns NULL if nothing is.
static const char *find_problem(const oar_graph *graph, size_t index, size_t first_id) {
  const oar_op *op = graph->ops.items[index];
  if (op->index != index) return "is out of place";
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input) continue;
    if (!oar_graph_contains(graph, input)) return "reads a value of another graph";
    if (input->op->index >= op->index) return "reads a value before it is assigned";
  }
  for (size_t i = 0; i < op->output_count; i++) {
    const oar_value *output = op->outputs[i];
    if (output->op != op || output->id != first_id + i) return "does not own its output";
    if (!oar_dtype_size(output->type.dtype)) return "has an output with no element type";
  }
  return NULL;
}

oar_error *oar_verify_graph(const oar_graph *graph) {
  size_t next_id = 0;
  for (size_t index = 0; index < graph->ops.count; index++) {
    const oar_op *op = graph->ops.items[index];
    const char *problem = find_problem(graph, index, next_id);
    if (problem) {
      return oar_errorf(OAR_ERROR_PROGRAM, "op %zu, %s, %s", index, op->def->type, problem);
    }
    next_id += op->output_count;
  }
  OAR_EACH (result, graph->results) {
    if (!oar_graph_contains(graph, *result)) {
      return oar_errorf(OAR_ERROR_PROGRAM, "a result is a value of another graph");
    }
  }
  OAR_EACH (binding, graph->names) {
    if (!oar_graph_contains(graph, binding->value)) {
      return oar_errorf(OAR_ERROR_PROGRAM, "\"%s\" names a value of another graph", binding->name);
    }
  }
  return NULL;
}
