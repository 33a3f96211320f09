// Values that come from weights are the model's, and those that come from inputs alone are data. An
// op that takes one of each may be the comparison. Sample weights and masks meet the model's values
// too, so the candidates are ranked.
#include "trainer/target.h"

#include <string.h>

#include "framework/op_def.h"

enum { FAR = 1 << 30 };

typedef struct {
  bool from_model, from_input;
  bool from_spare_input;  // One that the output does not depend on.
  bool is_past_a_layer;   // Whether weights stand between the output and it.
  // The way from the output to a value of the model's: so many ops back, and then so many on.
  int back, on;
} lineage;

typedef enum { MEETS_IN_A_LOSS, MEETS_IN_A_DIFFERENCE, MEETS_OTHERWISE } meeting_kind;

typedef struct {
  const oar_value *model, *data;
  meeting_kind kind;
} meeting;

bool *oar_find_needed(oar_arena *arena, const oar_value *value) {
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
      }
      value->from_model |= back == 0;
      if ((*op)->def->kind != OAR_KIND_INPUT) continue;
      value->from_input = true;
      value->from_spare_input = back == FAR;
    }
  }
}

// ---- Where the model meets the data -------------------------------------------------------------

static meeting_kind kind_of(const oar_op *op, size_t data_port) {
  const char *port = oar_port_at(op->def->inputs, data_port)->name;
  if (strcmp(port, "target") == 0 || strcmp(port, "labels") == 0) return MEETS_IN_A_LOSS;
  return strcmp(op->def->type, "subtract") == 0 ? MEETS_IN_A_DIFFERENCE : MEETS_OTHERWISE;
}

// Another head's loss lies further back from the output than its own does.
static bool is_better(meeting a, meeting b, const lineage *all) {
  if (!b.model) return true;
  const lineage *x = &all[a.model->id], *y = &all[b.model->id];
  if (x->back != y->back) return x->back < y->back;
  return a.kind != b.kind ? a.kind < b.kind : x->on < y->on;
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

static meeting best_meeting(const oar_graph *graph, const lineage *all) {
  meeting best = {0};
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    const oar_value *model = op->name ? nearest_operand(op, all) : NULL;
    for (size_t i = 0; model && i < op->input_count; i++) {
      const lineage *data = op->inputs[i] ? &all[op->inputs[i]->id] : NULL;
      if (!data || data->from_model || !data->from_input) continue;
      meeting own = {.model = model, .data = op->inputs[i], .kind = kind_of(op, i)};
      // Only a loss shows that an input is its own target, as an autoencoder's is.
      bool counts = data->from_spare_input || own.kind == MEETS_IN_A_LOSS;
      if (counts && is_better(own, best, all)) best = own;
    }
  }
  return best;
}

// ---- The input ----------------------------------------------------------------------------------

// The elements of a sample, leaving out open sizes.
static int64_t width_of(const oar_value *value) {
  int64_t width = 1;
  for (int axis = 1; axis < value->type.rank; axis++) {
    width *= oar_larger(oar_value_size(value, axis), 1);
  }
  return width;
}

static bool is_shaped_like(const oar_value *a, const oar_value *b) {
  if (width_of(a) == width_of(b)) return true;
  return a->type.rank > 1 && b->type.rank > 1 && oar_value_size(a, -1) == oar_value_size(b, -1);
}

// The data may be made of several inputs, as in mse_loss(w * p, w * y). The target is one that the
// model's side lacks and, after that, one with as many elements.
static oar_error *choose_input(oar_arena *arena, meeting m, const oar_value **target) {
  const bool *in_data = oar_find_needed(arena, m.data), *in_model = oar_find_needed(arena, m.model);
  if (!in_data || !in_model) return oar_out_of_memory();
  int best = -1;
  OAR_EACH (op, m.data->graph->ops) {
    if ((*op)->def->kind != OAR_KIND_INPUT || !in_data[(*op)->outputs[0]->id]) continue;
    const oar_value *input = (*op)->outputs[0];
    int score = 2 * !in_model[input->id] + (width_of(input) == width_of(m.data));
    if (score <= best) continue;
    best = score;
    *target = input;
  }
  return NULL;
}

static oar_error *find_target(oar_arena *arena, const oar_value *output, const oar_value **target) {
  lineage *all = OAR_NEW(arena, lineage, output->graph->value_count);
  if (!all) return oar_out_of_memory();
  trace(output, all);
  meeting m = best_meeting(output->graph, all);
  if (!m.model || all[m.model->id].is_past_a_layer) return NULL;
  bool is_scores = oar_is_floating(output->type.dtype);
  return !is_scores || is_shaped_like(output, m.model) ? choose_input(arena, m, target) : NULL;
}

oar_error *oar_find_target(const oar_value *output, const oar_value **target) {
  *target = NULL;
  oar_arena arena = {0};
  oar_error *error = find_target(&arena, output, target);
  oar_arena_free(&arena);
  return error;
}
