// The batch analysis. It goes mostly by shapes: an op mixes samples if its output has the batch in
// fewer axes than an input has, as a mean over the batch does, or in more than one axis, as a
// matrix of distances between samples does.
#include "passes/metrics/batch_analysis.h"

#include <ctype.h>
#include <string.h>

#include "framework/ir/op_def.h"
#include "ops/primitive/scalar_maps.h"

int oar_batch_degree(const oar_batch_analysis *analysis, oar_size size) {
  oar_symbol_table *sizes = &analysis->graph->sizes;
  if (!oar_is_symbol(size)) return 0;
  OAR_EACH (batch, analysis->batch_sizes) {
    if (sizes->arena->failed) break;
    oar_size quotient = oar_size_divide(sizes, size, *batch);
    bool is_factor = oar_size_multiply(sizes, quotient, *batch) == size;
    if (is_factor) return 1 + oar_batch_degree(analysis, quotient);
  }
  return 0;
}

int oar_value_batch_degree(const oar_batch_analysis *analysis, const oar_value *value) {
  int degree = 0;
  for (int axis = 0; axis < value->type.rank; axis++) {
    degree += oar_batch_degree(analysis, value->type.shape[axis]);
  }
  return degree;
}

static bool is_name_character(char c) { return isalnum((unsigned char)c) || c == '_'; }

// Returns whether `name` occurs in `text` as a whole word.
static bool contains_name(const char *text, const char *name) {
  for (const char *at = strstr(text, name); at; at = strstr(at + 1, name)) {
    bool starts_word = at == text || !is_name_character(at[-1]);
    bool ends_word = !is_name_character(at[strlen(name)]);
    if (starts_word && ends_word) return true;
  }
  return false;
}

// For a value whose elements are sizes, returns whether any changes with the batch size. The text
// of each symbol is searched, because an expression such as (batch - 1) has batch degree 0.
static bool holds_batch_size(const oar_batch_analysis *analysis, const oar_value *value) {
  const oar_symbol_table *sizes = &analysis->graph->sizes;
  for (int64_t i = 0; i < oar_element_count(&value->type); i++) {
    if (!oar_is_symbol(value->symbolic_data[i])) continue;
    const char *text = oar_symbol_text(sizes, value->symbolic_data[i]);
    OAR_EACH (batch, analysis->batch_sizes) {
      if (contains_name(text, oar_symbol_text(sizes, *batch))) return true;
    }
  }
  return false;
}

// `axis` may count from the end.
static bool is_batch_axis(const oar_batch_analysis *analysis, const oar_type *type, int64_t axis) {
  int64_t nonnegative_axis = (axis % type->rank + type->rank) % type->rank;
  return oar_batch_degree(analysis, type->shape[nonnegative_axis]) > 0;
}

// Returns whether an op with a kernel of its own mixes the elements along a batch axis of its first
// input, by its sharding rule. The rules of views and fusible ops need static shapes.
static bool rule_mixes_batch(const oar_batch_analysis *analysis, const oar_op *op) {
  const oar_op_def *def = op->def;
  if (!def->sharding.label || def->is_view || def->is_fusible) return false;
  const oar_type *type = &op->inputs[0]->type;
  for (int axis = 0; axis < type->rank; axis++) {
    if (!is_batch_axis(analysis, type, axis)) continue;
    if (def->sharding.label(op, 0, axis) == OAR_AXIS_MIXED) return true;
  }
  return false;
}

// Returns whether the op that gives `output` works along the batch but keeps its input's shape, as
// softmax(x, axis=0) does. Shapes alone do not show that such an op mixes samples.
static bool works_along_batch(const oar_batch_analysis *analysis, const oar_value *output) {
  const oar_op *op = output->op;
  const oar_attribute *axis = op->input_count ? oar_op_attribute(op, "axis") : NULL;
  if (!axis) return rule_mixes_batch(analysis, op);
  // The axis of a random op, such as dropout, says only how its mask is shared.
  if (op->is_random) return false;
  const oar_type *type = &output->type;
  if (!type->rank || !op->inputs[0] || !oar_same_shape(type, &op->inputs[0]->type)) return false;
  if (axis->type != OAR_ATTRIBUTE_INTS) return is_batch_axis(analysis, type, axis->i);
  for (size_t i = 0; i < axis->count; i++) {
    if (is_batch_axis(analysis, type, axis->ints[i])) return true;
  }
  return false;
}

// Returns whether input `index` of `op` is `statistics` in where(is_training(), statistics, _), as
// in a decomposed batch norm. The batch's statistics count as part of the model rather than as
// mixing samples, as they do when the layer is whole.
static bool is_training_statistic(const oar_op *op, size_t index) {
  bool is_where = op->def->kind == OAR_KIND_MAP && op->def->map == OAR_MAP_where;
  if (!is_where || index != 1) return false;
  const oar_value *condition = op->inputs[0];
  if (!condition || condition->op->def->kind != OAR_KIND_IS_TRAINING) return false;
  const oar_type *type = &op->inputs[index]->type;
  return oar_type_is_static(type) && type->rank > 0;
}

// Returns whether input `index` of `op` holds sizes that only give the op's output its shape.
static bool only_gives_shape(const oar_op *op, size_t index) {
  if (!op->inputs[index]->symbolic_data) return false;
  return oar_port_at(op->def->inputs, index)->use == OAR_PORT_ATTRIBUTE ||
         op->def->kind == OAR_KIND_ARANGE;
}

static oar_batch_traits analyse_output(const oar_batch_analysis *analysis,
                                       const oar_value *output) {
  const oar_op *op = output->op;
  oar_batch_traits traits = {.is_fed = op->def->kind == OAR_KIND_INPUT};
  int degree = oar_value_batch_degree(analysis, output);
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input) continue;
    const oar_batch_traits *input_traits = &analysis->traits.items[input->id];
    if (input_traits->is_fed) traits.is_fed = true;
    if (is_training_statistic(op, i)) continue;
    // A batch size that only gives the output its rows changes none of their elements.
    if (degree > 0 && only_gives_shape(op, i)) continue;
    if (input_traits->mixes_samples || oar_value_batch_degree(analysis, input) > degree) {
      traits.mixes_samples = true;
    }
  }
  if (degree > 1 || works_along_batch(analysis, output)) traits.mixes_samples = true;
  // A value that is made of sizes depends on those alone, whichever tensor they were read from.
  if (output->symbolic_data) traits.mixes_samples = holds_batch_size(analysis, output);
  return traits;
}

// Each live input is fed a row for each sample, so its leading size, if dynamic, is a batch size.
static void find_batch_sizes(oar_batch_analysis *analysis) {
  OAR_EACH (item, analysis->graph->ops) {
    const oar_op *op = *item;
    if (op->def->kind != OAR_KIND_INPUT || !analysis->is_live[op->index]) continue;
    const oar_type *type = &op->outputs[0]->type;
    if (!type->rank || !oar_is_symbol(type->shape[0])) continue;
    bool is_known = oar_batch_degree(analysis, type->shape[0]) > 0;
    if (!is_known) OAR_PUSH(analysis->arena, analysis->batch_sizes, type->shape[0]);
  }
}

oar_batch_traits oar_batch_traits_of(oar_batch_analysis *analysis, const oar_value *value) {
  const oar_graph *graph = analysis->graph;
  const oar_batch_traits none = {0};
  if (!analysis->traits.count) find_batch_sizes(analysis);
  while (analysis->traits.count < graph->value_count) {
    if (!OAR_PUSH(analysis->arena, analysis->traits, none)) return none;
  }
  for (; analysis->analysed_op_count < graph->ops.count; analysis->analysed_op_count++) {
    const oar_op *op = graph->ops.items[analysis->analysed_op_count];
    for (size_t i = 0; i < op->output_count; i++) {
      analysis->traits.items[op->outputs[i]->id] = analyse_output(analysis, op->outputs[i]);
    }
  }
  return analysis->traits.items[value->id];
}
