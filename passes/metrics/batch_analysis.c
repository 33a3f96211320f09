#include "passes/metrics/batch_analysis.h"

#include <ctype.h>

#include "framework/ir/op_def.h"

int oar_batch_degree(const oar_batch_analysis *flow, oar_size size) {
  oar_symbol_table *sizes = &flow->graph->sizes;
  OAR_EACH (batch, flow->batch_sizes) {
    if (!oar_is_symbol(size) || sizes->arena->failed) break;
    oar_size rest = oar_size_divide(sizes, size, *batch);
    if (oar_size_multiply(sizes, rest, *batch) == size) return 1 + oar_batch_degree(flow, rest);
  }
  return 0;
}

int oar_value_batch_degree(const oar_batch_analysis *flow, const oar_value *value) {
  int degree = 0;
  for (int axis = 0; axis < value->type.rank; axis++) {
    degree += oar_batch_degree(flow, value->type.shape[axis]);
  }
  return degree;
}

static bool is_in_a_name(char c) { return isalnum((unsigned char)c) || c == '_'; }

static bool mentions(const char *text, const char *name) {
  for (const char *at = text; (at = strstr(at, name)); at++) {
    if ((at == text || !is_in_a_name(at[-1])) && !is_in_a_name(at[strlen(name)])) return true;
  }
  return false;
}

// Whether its elements are sizes that change with the batch's, as batch - 1 does.
static bool holds_batch_size(const oar_batch_analysis *flow, const oar_value *value) {
  const oar_symbol_table *sizes = &flow->graph->sizes;
  for (int64_t i = 0; value->symbolic_data && i < oar_element_count(&value->type); i++) {
    if (!oar_is_symbol(value->symbolic_data[i])) continue;
    const char *text = oar_symbol_text(sizes, value->symbolic_data[i]);
    OAR_EACH (batch, flow->batch_sizes) {
      if (mentions(text, oar_symbol_text(sizes, *batch))) return true;
    }
  }
  return false;
}

// Whether an op keeps its input's shape and works along the batch, as softmax(x, axis=0) does.
static bool runs_along_batch(const oar_batch_analysis *flow, const oar_value *output) {
  const oar_op *op = output->op;
  const oar_attribute *axis = op->input_count ? oar_op_attribute(op, "axis") : NULL;
  if (!axis) return op->def->kind == OAR_KIND_CUMULATIVE && oar_value_batch_degree(flow, output);
  const oar_type *type = &output->type;
  if (op->is_random || !type->rank || !op->inputs[0] || !oar_same_shape(type, &op->inputs[0]->type))
    return false;
  bool is_list = axis->type == OAR_ATTRIBUTE_INTS;
  for (size_t i = 0; i < (is_list ? axis->count : 1); i++) {
    int64_t at = is_list ? axis->ints[i] : axis->i;
    if (oar_batch_degree(flow, type->shape[(at % type->rank + type->rank) % type->rank]))
      return true;
  }
  return false;
}

// A decomposed batch norm picks the batch's statistics in training. They belong to the model, as
// they do while the layer is whole.
static bool is_only_for_training(const oar_op *op, size_t input) {
  return input == 1 && op->def->kind == OAR_KIND_MAP && op->input_count == 3 && op->inputs[0] &&
         op->inputs[0]->op->def->kind == OAR_KIND_IS_TRAINING &&
         oar_type_is_static(&op->inputs[1]->type) && op->inputs[1]->type.rank > 0;
}

static oar_batch_traits traits_of_output(const oar_batch_analysis *flow, const oar_value *output) {
  const oar_op *op = output->op;
  oar_batch_traits traits = {.is_fed = op->def->kind == OAR_KIND_INPUT};
  int degree = oar_value_batch_degree(flow, output);
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input) continue;
    const oar_batch_traits *given = &flow->by_value.items[input->id];
    traits.is_fed |= given->is_fed;
    if (is_only_for_training(op, i)) continue;
    // A size that only gives a tensor its shape changes none of the elements.
    bool is_setting = oar_port_at(op->def->inputs, i)->use == OAR_PORT_ATTRIBUTE;
    if (input->symbolic_data && degree && (is_setting || op->def->kind == OAR_KIND_ARANGE))
      continue;
    traits.mixes_samples |= given->mixes_samples || oar_value_batch_degree(flow, input) > degree;
  }
  traits.mixes_samples |= degree > 1 || runs_along_batch(flow, output);
  if (output->symbolic_data) traits.mixes_samples = holds_batch_size(flow, output);
  return traits;
}

static void find_batch_sizes(oar_batch_analysis *flow) {
  OAR_EACH (op, flow->graph->ops) {
    if ((*op)->def->kind != OAR_KIND_INPUT || !flow->is_live[(*op)->index]) continue;
    const oar_type *type = &(*op)->outputs[0]->type;
    if (type->rank && oar_is_symbol(type->shape[0]) && !oar_batch_degree(flow, type->shape[0])) {
      OAR_PUSH(flow->arena, flow->batch_sizes, type->shape[0]);
    }
  }
}

oar_batch_traits oar_batch_traits_of(oar_batch_analysis *flow, const oar_value *value) {
  const oar_graph *graph = flow->graph;
  if (!flow->by_value.count) find_batch_sizes(flow);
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
