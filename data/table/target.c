// Values that come from weights are the model's, and those that come from inputs alone are data. An
// op that takes one of each may be the comparison. Sample weights and masks meet the model's values
// too, so the candidates are ranked.
#include "data/table/target.h"

#include <string.h>

#include "data/table/preprocessing.h"
#include "framework/ir/op_def.h"

enum { FAR = 1 << 30 };

typedef struct {
  bool from_model, from_input;
  bool from_spare_input;  // One that the output does not depend on.
  // Whether weights stand between the output and it, or it is another part of the same tensor.
  bool is_past_a_layer;
  // The way from the output to a value of the model's: so many ops back, and then so many on.
  int back, on;
} lineage;

typedef enum { MEETS_IN_A_LOSS, MEETS_IN_A_DIFFERENCE, MEETS_OTHERWISE } meeting_kind;

typedef struct {
  const oar_value *model, *data;
  meeting_kind kind;
  const oar_op *op;
  const oar_value *input;  // That the data stands for.
  bool is_no_weight;       // Whether that input cannot be a sample weight.
} meeting;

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

static void count_ops_back(const oar_value *output, lineage *all) {
  for (size_t i = 0; i < output->graph->value_count; i++) all[i].back = FAR;
  all[output->id].back = 0;
  for (size_t index = output->op->index + 1; index-- > 0;) {
    const oar_op *op = output->graph->ops.items[index];
    int back = FAR;
    for (size_t i = 0; i < op->output_count; i++) {
      if (all[op->outputs[i]->id].back < back) back = all[op->outputs[i]->id].back;
    }
    for (size_t i = 0; i < op->input_count; i++) {
      lineage *input = op->inputs[i] ? &all[op->inputs[i]->id] : NULL;
      if (input && back + 1 < input->back) input->back = back + 1;
    }
  }
}

static bool is_nearer(const lineage *a, const lineage *b) {
  return a->back != b->back ? a->back < b->back : a->on < b->on;
}

static lineage lineage_of_results(const oar_op *op, const lineage *all) {
  lineage result = {.from_model = op->def->kind == OAR_KIND_STATE, .back = FAR};
  bool has_weights = false;
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i]) continue;
    const lineage *input = &all[op->inputs[i]->id];
    result.from_model |= input->from_model;
    result.from_input |= input->from_input;
    result.from_spare_input |= input->from_spare_input;
    has_weights |= input->from_model && !input->from_input && op->inputs[i]->type.rank >= 2;
    if (!input->from_model || !is_nearer(input, &result)) continue;
    result.back = input->back;
    result.on = input->on;
    result.is_past_a_layer = input->is_past_a_layer;
  }
  result.on++;
  result.is_past_a_layer |= has_weights && result.back == 0;
  result.is_past_a_layer |= result.back > 0 && (is_of_type(op, "slice") || is_of_type(op, "split"));
  return result;
}

static void trace(const oar_value *output, lineage *all) {
  count_ops_back(output, all);
  OAR_EACH (op, output->graph->ops) {
    lineage results = lineage_of_results(*op, all);
    for (size_t i = 0; i < (*op)->output_count; i++) {
      lineage *value = &all[(*op)->outputs[i]->id];
      int back = value->back;
      *value = results;
      if (back < FAR) {
        value->back = back;
        value->on = 0;
        value->is_past_a_layer = false;
      }
      value->from_model |= back == 0;
      if ((*op)->def->kind != OAR_KIND_INPUT) continue;
      value->from_input = true;
      value->from_spare_input = back == FAR;
    }
  }
}

// ---- The input ----------------------------------------------------------------------------------

// The elements of a sample, leaving out open sizes.
static int64_t width_of(const oar_value *value) {
  int64_t width = 1;
  for (int axis = 1; axis < value->type.rank; axis++) {
    width *= oar_max(oar_value_size(value, axis), 1);
  }
  return width;
}

// The data may be made of several inputs, as in mse_loss(w * p, w * y). The target is one that the
// model's side lacks. After that it is one that is standardised, or holds classes, as no sample
// weight is or does. After that it has as many elements as the data.
static oar_error *choose_input(meeting *m, const oar_training *training) {
  oar_arena arena = {0};
  const bool *in_data = oar_find_dependencies(&arena, m->data),
             *in_model = oar_find_dependencies(&arena, m->model);
  int best = -1;
  OAR_EACH (op, m->data->graph->ops) {
    if (!in_data || !in_model) break;
    if ((*op)->def->kind != OAR_KIND_INPUT || !in_data[(*op)->outputs[0]->id]) continue;
    const oar_value *input = (*op)->outputs[0];
    const oar_data_file *file = oar_training_file(training, input->name);
    bool is_no_weight =
        input->type.dtype == OAR_INT64 || input->type.dtype == OAR_INT32 ||
        (file && (file->standardize || file->class_count || file->categorical_count));
    int score =
        4 * !in_model[input->id] + 2 * is_no_weight + (width_of(input) == width_of(m->data));
    if (score <= best) continue;
    best = score;
    m->is_no_weight = is_no_weight;
    m->input = input;
  }
  oar_arena_free(&arena);
  return in_data && in_model ? NULL : oar_out_of_memory();
}

// ---- Where the model meets the data -------------------------------------------------------------

static meeting_kind kind_of(const oar_op *op, size_t data_port) {
  const char *port = oar_port_at(op->def->inputs, data_port)->name;
  if (strcmp(port, "target") == 0 || strcmp(port, "labels") == 0) return MEETS_IN_A_LOSS;
  return is_of_type(op, "subtract") ? MEETS_IN_A_DIFFERENCE : MEETS_OTHERWISE;
}

// Another head's loss lies further back from the output than its own does.
static bool is_better(meeting a, meeting b, const lineage *all) {
  if (!b.model) return true;
  const lineage *x = &all[a.model->id], *y = &all[b.model->id];
  if (x->back != y->back) return x->back < y->back;
  if (a.kind != b.kind) return a.kind < b.kind;
  // A product tells nothing: a sample weight and a one-hot target both multiply the model's values.
  if (a.kind != MEETS_OTHERWISE) return x->on < y->on;
  return a.is_no_weight != b.is_no_weight ? a.is_no_weight : x->on < y->on;
}

static const oar_value *nearest_operand(const oar_op *op, const lineage *all) {
  const oar_value *nearest = NULL;
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (!input || !all[input->id].from_model || all[input->id].back == FAR) continue;
    if (!nearest || is_nearer(&all[input->id], &all[nearest->id])) nearest = input;
  }
  return nearest;
}

static oar_error *find_best(const oar_graph *graph, const lineage *all,
                            const oar_training *training, meeting *best) {
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    const oar_value *model = op->name ? nearest_operand(op, all) : NULL;
    for (size_t i = 0; model && i < op->input_count; i++) {
      const lineage *data = op->inputs[i] ? &all[op->inputs[i]->id] : NULL;
      if (!data || data->from_model || !data->from_input) continue;
      meeting own = {.model = model, .data = op->inputs[i], .kind = kind_of(op, i), .op = op};
      // Only a loss shows that an input is its own target, as an autoencoder's is.
      bool counts = data->from_spare_input || own.kind == MEETS_IN_A_LOSS;
      if (!counts || (best->model && all[model->id].back > all[best->model->id].back)) continue;
      OAR_TRY(choose_input(&own, training));
      if (is_better(own, *best, all)) *best = own;
    }
  }
  return NULL;
}

static bool is_shaped_like(const oar_value *a, const oar_value *b) {
  if (width_of(a) == width_of(b)) return true;
  return a->type.rank > 1 && b->type.rank > 1 && oar_value_size(a, -1) == oar_value_size(b, -1);
}

// The meeting's `model` comes out NULL if there is none. With `directly`, it must be a loss or a
// difference that lies ahead of the output.
static oar_error *find_meeting(const oar_value *output, const oar_training *training, bool directly,
                               meeting *found) {
  oar_arena arena = {0};
  lineage *all = OAR_NEW(&arena, lineage, output->graph->value_count);
  if (!all) return oar_out_of_memory();
  trace(output, all);
  meeting m = {0};
  oar_error *error = find_best(output->graph, all, training, &m);
  const lineage *model = m.model ? &all[m.model->id] : NULL;
  bool is_scores = oar_is_floating(output->type.dtype);
  bool fits = model && !model->is_past_a_layer && (!is_scores || is_shaped_like(output, m.model));
  if (fits && directly) fits = model->back == 0 && m.kind != MEETS_OTHERWISE;
  *found = fits ? m : (meeting){0};
  oar_arena_free(&arena);
  return error;
}

oar_error *oar_find_target(const oar_value *output, const oar_training *training,
                           const oar_value **target) {
  meeting m = {0};
  OAR_TRY(find_meeting(output, training, false, &m));
  *target = m.input;
  return NULL;
}

// ---- Column by column ---------------------------------------------------------------------------

static bool is_along_columns(int64_t axis) { return axis == 1 || axis == -1; }

static bool joins_columns(const oar_value *value) {
  return is_of_type(value->op, "concat") && value->type.rank == 2 &&
         is_along_columns(oar_op_attribute(value->op, "axis")->i);
}

static void assign(const oar_value *input, int64_t count, oar_column_target *targets) {
  for (int64_t i = 0; input && oar_is_floating(input->type.dtype) && i < count; i++) {
    targets[i] = (oar_column_target){.input = input, .column = i % width_of(input)};
  }
}

static oar_error *assign_joined(meeting m, const oar_training *training,
                                oar_column_target *targets) {
  const oar_op *join = m.data->op;
  for (size_t i = 0; i < join->input_count; i++) {
    meeting part = {.model = m.model, .data = join->inputs[i]};
    OAR_TRY(choose_input(&part, training));
    assign(part.input, width_of(part.data), targets);
    targets += width_of(part.data);
  }
  return NULL;
}

// The first column that a slice takes, or -1 if it takes no run of columns.
static int64_t first_column(const oar_op *slice) {
  const oar_attribute *starts = oar_op_attribute(slice, "starts");
  const oar_attribute *axes = oar_op_attribute(slice, "axes"),
                      *steps = oar_op_attribute(slice, "steps");
  for (size_t i = 0; starts && i < starts->count; i++) {
    if (!is_along_columns(axes ? axes->ints[i] : (int64_t)i) || (steps && steps->ints[i] != 1))
      continue;
    int64_t start = starts->ints[i];
    return start < 0 ? oar_max(start + width_of(slice->inputs[0]), 0) : start;
  }
  return -1;
}

static oar_error *assign_cuts(const oar_value *output, const oar_training *training,
                              oar_column_target *targets) {
  OAR_EACH (item, output->graph->ops) {
    const oar_op *op = *item;
    if (!op->name || !op->input_count || op->inputs[0] != output) continue;
    bool splits = is_of_type(op, "split") && is_along_columns(oar_op_attribute(op, "axis")->i);
    int64_t first = splits ? 0 : is_of_type(op, "slice") ? first_column(op) : -1;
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
  meeting m = {0};
  OAR_TRY(find_meeting(output, training, true, &m));
  if (m.model && strstr(m.op->def->type, "cross_entropy")) return NULL;  // It scores classes.
  if (m.model && joins_columns(m.data) && width_of(m.data) == width_of(output)) {
    return assign_joined(m, training, targets);
  }
  if (m.model) {
    assign(m.input, width_of(output), targets);
    return NULL;
  }
  if (!joins_columns(output)) return assign_cuts(output, training, targets);
  for (size_t i = 0; i < output->op->input_count; i++) {
    const oar_value *part = output->op->inputs[i];
    if (oar_value_size(part, 1) > 0) OAR_TRY(oar_find_column_targets(part, training, targets));
    targets += oar_value_size(part, 1);
  }
  return NULL;
}
