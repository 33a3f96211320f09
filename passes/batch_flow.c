#include "passes/batch_flow.h"

#include "framework/op_def.h"

int oar_batch_degree(const oar_batch_flow *flow, oar_size size) {
  oar_sizes *sizes = &flow->graph->sizes;
  OAR_EACH (batch, flow->batch_sizes) {
    if (!oar_is_symbol(size) || sizes->arena->failed) break;
    oar_size rest = oar_size_divide(sizes, size, *batch);
    if (oar_size_multiply(sizes, rest, *batch) == size) return 1 + oar_batch_degree(flow, rest);
  }
  return 0;
}

int oar_value_batch_degree(const oar_batch_flow *flow, const oar_value *value) {
  int degree = 0;
  for (int axis = 0; axis < value->type.rank; axis++) {
    degree += oar_batch_degree(flow, value->type.shape[axis]);
  }
  return degree;
}

// Whether its elements are sizes that change with the batch's, as batch - 1 does.
static bool holds_batch_size(const oar_batch_flow *flow, const oar_value *value) {
  const oar_sizes *sizes = &flow->graph->sizes;
  for (int64_t i = 0; value->contents && i < oar_element_count(&value->type); i++) {
    if (!oar_is_symbol(value->contents[i])) continue;
    const char *text = oar_symbol_text(sizes, value->contents[i]);
    OAR_EACH (batch, flow->batch_sizes) {
      if (strstr(text, oar_symbol_text(sizes, *batch))) return true;
    }
  }
  return false;
}

static oar_batch_traits traits_of_output(const oar_batch_flow *flow, const oar_value *output) {
  const oar_op *op = output->op;
  oar_batch_traits traits = {.is_fed = op->def->kind == OAR_KIND_INPUT};
  int degree = oar_value_batch_degree(flow, output);
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input) continue;
    const oar_batch_traits *given = &flow->by_value.items[input->id];
    traits.is_fed |= given->is_fed;
    // A size that only gives a tensor its shape changes none of the elements.
    bool is_setting = oar_port_at(op->def->inputs, i)->use == OAR_PORT_SETTING;
    if (input->contents && degree && (is_setting || op->def->kind == OAR_KIND_ARANGE)) continue;
    traits.mixes_samples |= given->mixes_samples || oar_value_batch_degree(flow, input) > degree;
  }
  traits.mixes_samples |= degree > 1;
  if (output->contents) traits.mixes_samples = holds_batch_size(flow, output);
  return traits;
}

static void find_batch_sizes(oar_batch_flow *flow) {
  OAR_EACH (op, flow->graph->ops) {
    if ((*op)->def->kind != OAR_KIND_INPUT) continue;
    const oar_type *type = &(*op)->outputs[0]->type;
    if (type->rank && oar_is_symbol(type->shape[0]) && !oar_batch_degree(flow, type->shape[0])) {
      OAR_PUSH(flow->arena, flow->batch_sizes, type->shape[0]);
    }
  }
}

oar_batch_traits oar_batch_traits_of(oar_batch_flow *flow, const oar_value *value) {
  const oar_graph *graph = flow->graph;
  if (!flow->ops_seen) find_batch_sizes(flow);
  while (flow->by_value.count < graph->value_count) {
    if (!OAR_PUSH(flow->arena, flow->by_value, (oar_batch_traits){0})) return (oar_batch_traits){0};
  }
  for (; flow->ops_seen < graph->ops.count; flow->ops_seen++) {
    const oar_op *op = graph->ops.items[flow->ops_seen];
    for (size_t i = 0; i < op->output_count; i++) {
      flow->by_value.items[op->outputs[i]->id] = traits_of_output(flow, op->outputs[i]);
    }
  }
  return flow->by_value.items[value->id];
}
