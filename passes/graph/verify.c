// Builders check each op against its schema. This checks what holds between ops.
#include "passes/graph/passes.h"

static const char *fault_in(const oar_graph *graph, const oar_op *op, size_t first_id) {
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (input && !oar_graph_contains(graph, input)) return "reads a value of another graph";
    if (input && input->op->index >= op->index) return "reads a value before it is assigned";
  }
  for (size_t i = 0; i < op->output_count; i++) {
    const oar_value *output = op->outputs[i];
    if (output->op != op || output->id != first_id + i) return "does not own its output";
    if (!oar_dtype_size(output->type.dtype)) return "has an output of no type";
  }
  return NULL;
}

oar_error *oar_verify_graph(const oar_graph *graph) {
  size_t id = 0;
  for (size_t index = 0; index < graph->ops.count; index++) {
    const oar_op *op = graph->ops.items[index];
    const char *fault = op->index == index ? fault_in(graph, op, id) : "is out of place";
    if (fault) return oar_errorf(OAR_ERROR_PROGRAM, "op %zu, %s, %s", index, op->def->type, fault);
    id += op->output_count;
  }
  OAR_EACH (result, graph->results) {
    if (!oar_graph_contains(graph, *result)) {
      return oar_errorf(OAR_ERROR_PROGRAM, "a result is a value of another graph");
    }
  }
  OAR_EACH (naming, graph->names) {
    if (!oar_graph_contains(graph, naming->value)) {
      return oar_errorf(OAR_ERROR_PROGRAM, "\"%s\" names a value of another graph", naming->name);
    }
  }
  return NULL;
}
