// Finds targets by a dataflow analysis of the graph. Nothing in a program declares a target.
//
// A value that depends on weights is on the model's side, and one that depends only on inputs is
// data. An op with an operand of each sort is a candidate for the comparison. Sample weights, masks
// and the targets of other outputs give candidates too, so the candidates are ranked: by how near
// they are to the output, and by what kind of op they are.
#include "data/table/target_input.h"

#include <string.h>

#include "data/table/preprocessing.h"
#include "framework/ir/op_def.h"

enum { UNREACHABLE = 1 << 30 };

// Where a value comes from, relative to the output whose target is sought.
typedef struct {
  bool from_model;         // The value depends on state, or on the output.
  bool from_input;         // The value depends on an input.
  bool from_unused_input;  // The value depends on an input that the output does not depend on.
  // The shortest path from the output to the value goes `upstream` ops against the flow of data,
  // and then `downstream` ops with it. Both are 0 for the output itself.
  int upstream, downstream;
  // The path crosses a layer's weights, or leads to another part of the tensor that the output was
  // sliced from. The value then predicts something else.
  bool is_other_prediction;
} provenance;

typedef enum { IN_A_LOSS, IN_A_DIFFERENCE, IN_ANOTHER_OP } comparison_kind;

// An op that combines a value on the model's side with data.
typedef struct {
  const oar_op *op;
  comparison_kind kind;
  const oar_value *model, *data;  // The two operands.
  const oar_value *input;         // The input that the data stands for.
  bool cannot_be_weight;          // Whether that input is certainly not a sample weight.
} comparison;

static bool is_of_type(const oar_op *op, const char *type) {
  return strcmp(op->def->type, type) == 0;
}

bool *oar_find_dependencies(oar_arena *arena, const oar_value *value) {
  bool *needed = OAR_NEW(arena, bool, value->graph->value_count);
  bool *live = OAR_NEW(arena, bool, value->graph->ops.count);
  if (!needed || !live) return NULL;
  needed[value->id] = true;
  oar_graph_mark_live(value->graph, needed, live);
  return needed;
}

// ---- Where each value comes from ----------------------------------------------------------------

// Sets `upstream` for the output's ancestors, in one backward sweep. `all` is indexed by value id.
static void measure_upstream(const oar_value *output, provenance *all) {
  for (size_t i = 0; i < output->graph->value_count; i++) all[i].upstream = UNREACHABLE;
  all[output->id].upstream = 0;
  for (size_t index = output->op->index + 1; index-- > 0;) {
    const oar_op *op = output->graph->ops.items[index];
    int nearest = UNREACHABLE;
    for (size_t i = 0; i < op->output_count; i++) {
      int distance = all[op->outputs[i]->id].upstream;
      if (distance < nearest) nearest = distance;
    }
    for (size_t i = 0; i < op->input_count; i++) {
      provenance *operand = op->inputs[i] ? &all[op->inputs[i]->id] : NULL;
      if (operand && nearest + 1 < operand->upstream) operand->upstream = nearest + 1;
    }
  }
}

static bool is_nearer(const provenance *a, const provenance *b) {
  if (a->upstream != b->upstream) return a->upstream < b->upstream;
  return a->downstream < b->downstream;
}

// An op's results extend the path of whichever operand on the model's side is nearest the output.
static provenance provenance_of_results(const oar_op *op, const provenance *all) {
  provenance result = {.from_model = op->def->kind == OAR_KIND_STATE, .upstream = UNREACHABLE};
  bool has_weights = false;
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i]) continue;
    const provenance *operand = &all[op->inputs[i]->id];
    result.from_model |= operand->from_model;
    result.from_input |= operand->from_input;
    result.from_unused_input |= operand->from_unused_input;
    if (!operand->from_model) continue;
    if (!operand->from_input && op->inputs[i]->type.rank >= 2) has_weights = true;
    if (!is_nearer(operand, &result)) continue;
    result.upstream = operand->upstream;
    result.downstream = operand->downstream;
    result.is_other_prediction = operand->is_other_prediction;
  }
  result.downstream++;
  bool is_later_layer = has_weights && result.upstream == 0;
  bool is_other_slice = result.upstream > 0 && (is_of_type(op, "slice") || is_of_type(op, "split"));
  if (is_later_layer || is_other_slice) result.is_other_prediction = true;
  return result;
}

// Fills `all`, in one backward and one forward sweep over the graph.
static void trace(const oar_value *output, provenance *all) {
  measure_upstream(output, all);
  OAR_EACH (op, output->graph->ops) {
    provenance results = provenance_of_results(*op, all);
    for (size_t i = 0; i < (*op)->output_count; i++) {
      provenance *value = &all[(*op)->outputs[i]->id];
      int upstream = value->upstream;
      bool is_ancestor = upstream < UNREACHABLE;  // The output counts as its own ancestor.
      *value = results;
      if (is_ancestor) {
        value->upstream = upstream;
        value->downstream = 0;
        value->is_other_prediction = false;
      }
      if (upstream == 0) value->from_model = true;
      if ((*op)->def->kind == OAR_KIND_INPUT) {
        value->from_input = true;
        value->from_unused_input = !is_ancestor;
      }
    }
  }
}

// ---- Which input the data stands for ------------------------------------------------------------

// Returns the number of elements in one sample, counting a dynamic size as 1.
static int64_t sample_width(const oar_value *value) {
  int64_t width = 1;
  for (int axis = 1; axis < value->type.rank; axis++) {
    width *= oar_max(oar_value_size(value, axis), 1);
  }
  return width;
}

// A sample weight is never an integer, a class or a category, and is never standardised.
static bool cannot_be_weight(const oar_value *input, const oar_training *training) {
  if (input->type.dtype == OAR_INT64 || input->type.dtype == OAR_INT32) return true;
  const oar_data_file *file = oar_training_file(training, input->name);
  return file && (file->standardize || file->class_count || file->categorical_count);
}

// Sets the comparison's `input`. Its data may depend on several, as in mse_loss(w * p, w * y). Each
// gets a score, in which a criterion outweighs all those below it.
static oar_error *choose_input(comparison *found, const oar_training *training) {
  enum { ONLY_IN_DATA = 4, NOT_A_WEIGHT = 2, SAME_WIDTH = 1 };
  oar_arena arena = {0};
  const bool *in_data = oar_find_dependencies(&arena, found->data);
  const bool *in_model = oar_find_dependencies(&arena, found->model);
  if (!in_data || !in_model) {
    oar_arena_free(&arena);
    return oar_out_of_memory();
  }
  int best = -1;
  OAR_EACH (op, found->data->graph->ops) {
    if ((*op)->def->kind != OAR_KIND_INPUT) continue;
    const oar_value *input = (*op)->outputs[0];
    if (!in_data[input->id]) continue;
    bool is_not_weight = cannot_be_weight(input, training);
    int score = 0;
    if (!in_model[input->id]) score += ONLY_IN_DATA;
    if (is_not_weight) score += NOT_A_WEIGHT;
    if (sample_width(input) == sample_width(found->data)) score += SAME_WIDTH;
    if (score <= best) continue;
    best = score;
    found->cannot_be_weight = is_not_weight;
    found->input = input;
  }
  oar_arena_free(&arena);
  return NULL;
}

// ---- Ranking the comparisons --------------------------------------------------------------------

static comparison_kind kind_of(const oar_op *op, size_t data_port) {
  const char *port = oar_port_at(op->def->inputs, data_port)->name;
  if (strcmp(port, "target") == 0 || strcmp(port, "labels") == 0) return IN_A_LOSS;
  return is_of_type(op, "subtract") ? IN_A_DIFFERENCE : IN_ANOTHER_OP;
}

static bool is_better(comparison a, comparison b, const provenance *all) {
  if (!b.model) return true;
  const provenance *a_path = &all[a.model->id];
  const provenance *b_path = &all[b.model->id];
  // The path to another head's loss goes further upstream than that to the output's own.
  if (a_path->upstream != b_path->upstream) return a_path->upstream < b_path->upstream;
  // A loss beats a difference, and either beats any other op.
  if (a.kind != b.kind) return a.kind == IN_A_LOSS || b.kind == IN_ANOTHER_OP;
  // Another op tells little: a sample weight and a one-hot target both multiply the model's values.
  if (a.kind == IN_ANOTHER_OP && a.cannot_be_weight != b.cannot_be_weight)
    return a.cannot_be_weight;
  return a_path->downstream < b_path->downstream;
}

// Returns the op's operand on the model's side that is nearest the output, or NULL.
static const oar_value *nearest_model_operand(const oar_op *op, const provenance *all) {
  const oar_value *nearest = NULL;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *operand = op->inputs[i];
    if (!operand) continue;
    const provenance *path = &all[operand->id];
    if (!path->from_model || path->upstream == UNREACHABLE) continue;
    if (!nearest || is_nearer(path, &all[nearest->id])) nearest = operand;
  }
  return nearest;
}

static oar_error *find_best(const oar_graph *graph, const provenance *all,
                            const oar_training *training, comparison *best) {
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    // An op without a name was made by a rule, such as a gradient's, and not by the user.
    const oar_value *model = op->name ? nearest_model_operand(op, all) : NULL;
    for (size_t i = 0; model && i < op->input_count; i++) {
      const provenance *data = op->inputs[i] ? &all[op->inputs[i]->id] : NULL;
      if (!data || data->from_model || !data->from_input) continue;
      comparison candidate = {
          .op = op, .kind = kind_of(op, i), .model = model, .data = op->inputs[i]};
      // Only a loss can show that an input is also the target, as an autoencoder's is.
      if (!data->from_unused_input && candidate.kind != IN_A_LOSS) continue;
      if (best->model && all[model->id].upstream > all[best->model->id].upstream) continue;
      OAR_TRY(choose_input(&candidate, training));
      if (is_better(candidate, *best, all)) *best = candidate;
    }
  }
  return NULL;
}

static bool is_shaped_like(const oar_value *a, const oar_value *b) {
  if (sample_width(a) == sample_width(b)) return true;
  return a->type.rank > 1 && b->type.rank > 1 && oar_value_size(a, -1) == oar_value_size(b, -1);
}

// Returns whether the best comparison really is about `output`.
static bool concerns_output(const comparison *best, const oar_value *output, bool must_be_direct,
                            const provenance *all) {
  if (!best->model) return false;
  const provenance *path = &all[best->model->id];
  if (path->is_other_prediction) return false;
  if (oar_is_floating(output->type.dtype) && !is_shaped_like(output, best->model)) return false;
  return !must_be_direct || (path->upstream == 0 && best->kind != IN_ANOTHER_OP);
}

// Leaves `found` all zeros if the output is compared with nothing. With `must_be_direct`, only a
// loss or a difference that is computed from the output itself counts.
static oar_error *find_comparison(const oar_value *output, const oar_training *training,
                                  bool must_be_direct, comparison *found) {
  *found = (comparison){0};
  oar_arena arena = {0};
  provenance *all = OAR_NEW(&arena, provenance, output->graph->value_count);
  if (!all) return oar_out_of_memory();
  trace(output, all);
  comparison best = {0};
  oar_error *error = find_best(output->graph, all, training, &best);
  if (concerns_output(&best, output, must_be_direct, all)) *found = best;
  oar_arena_free(&arena);
  return error;
}

oar_error *oar_find_target_input(const oar_value *output, const oar_training *training,
                                 const oar_value **target) {
  comparison found;
  OAR_TRY(find_comparison(output, training, false, &found));
  *target = found.input;
  return NULL;
}

// ---- A target for each column -------------------------------------------------------------------

static bool is_column_axis(int64_t axis) { return axis == 1 || axis == -1; }

static bool is_concat_of_columns(const oar_value *value) {
  return is_of_type(value->op, "concat") && value->type.rank == 2 &&
         is_column_axis(oar_op_attribute(value->op, "axis")->i);
}

// Gives `count` columns the columns of `input` as targets, repeating them as broadcasting would.
static void assign_input(const oar_value *input, int64_t count, oar_column_target *targets) {
  if (!input || !oar_is_floating(input->type.dtype)) return;
  for (int64_t i = 0; i < count; i++) {
    targets[i] = (oar_column_target){.input = input, .column = i % sample_width(input)};
  }
}

// Handles an output that is compared with a concatenation of data.
static oar_error *assign_from_data_parts(comparison whole, const oar_training *training,
                                         oar_column_target *targets) {
  const oar_op *concat = whole.data->op;
  for (size_t i = 0; i < concat->input_count; i++) {
    comparison part = {.model = whole.model, .data = concat->inputs[i]};
    OAR_TRY(choose_input(&part, training));
    assign_input(part.input, sample_width(part.data), targets);
    targets += sample_width(part.data);
  }
  return NULL;
}

// Handles an output that is a concatenation, whose parts are compared.
static oar_error *assign_from_output_parts(const oar_op *concat, const oar_training *training,
                                           oar_column_target *targets) {
  for (size_t i = 0; i < concat->input_count; i++) {
    int64_t width = oar_value_size(concat->inputs[i], 1);
    if (width > 0) OAR_TRY(oar_find_column_targets(concat->inputs[i], training, targets));
    targets += width;
  }
  return NULL;
}

// Returns the first column that a split or slice takes, or -1 unless it takes adjacent columns.
static int64_t first_column_taken(const oar_op *op) {
  if (is_of_type(op, "split")) return is_column_axis(oar_op_attribute(op, "axis")->i) ? 0 : -1;
  if (!is_of_type(op, "slice")) return -1;
  const oar_attribute *starts = oar_op_attribute(op, "starts");
  const oar_attribute *axes = oar_op_attribute(op, "axes");
  const oar_attribute *steps = oar_op_attribute(op, "steps");
  for (size_t i = 0; starts && i < starts->count; i++) {
    int64_t axis = axes ? axes->ints[i] : (int64_t)i;
    if (!is_column_axis(axis) || (steps && steps->ints[i] != 1)) continue;
    int64_t start = starts->ints[i];
    return start < 0 ? oar_max(start + sample_width(op->inputs[0]), 0) : start;
  }
  return -1;
}

// Handles an output whose slices are compared.
static oar_error *assign_from_slices(const oar_value *output, const oar_training *training,
                                     oar_column_target *targets) {
  OAR_EACH (item, output->graph->ops) {
    const oar_op *op = *item;
    if (!op->name || !op->input_count || op->inputs[0] != output) continue;
    int64_t first = first_column_taken(op);
    for (size_t i = 0; first >= 0 && i < op->output_count; i++) {
      int64_t width = oar_value_size(op->outputs[i], 1);
      if (width > 0) OAR_TRY(oar_find_column_targets(op->outputs[i], training, targets + first));
      first += width;
    }
  }
  return NULL;
}

oar_error *oar_find_column_targets(const oar_value *output, const oar_training *training,
                                   oar_column_target *targets) {
  comparison found;
  OAR_TRY(find_comparison(output, training, true, &found));
  if (!found.model) {
    if (is_concat_of_columns(output))
      return assign_from_output_parts(output->op, training, targets);
    return assign_from_slices(output, training, targets);
  }
  // Under a cross-entropy, the columns are scores of classes and not predicted numbers.
  if (strstr(found.op->def->type, "cross_entropy")) return NULL;
  if (is_concat_of_columns(found.data) && sample_width(found.data) == sample_width(output)) {
    return assign_from_data_parts(found, training, targets);
  }
  assign_input(found.input, sample_width(output), targets);
  return NULL;
}
