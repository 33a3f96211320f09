#include "framework/autodiff/recompute.h"

static bool holds_updates(const oar_op *op) { return op->updates_state; }

static bool drop_updates(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  const oar_builder *outer = context;
  if (op->def->kind == OAR_KIND_UPDATE) return true;
  if (op->updates_state && op->def->decompose) {
    oar_emit_decomposition(b, op, outputs);
    return true;
  }
  return outer->intercept && outer->intercept(b, op, outputs, outer->intercept_context);
}

oar_value *const *oar_op_add_without_updates(oar_builder *b, oar_op *op) {
  oar_builder outer = *b;
  b->intercept = drop_updates;
  b->intercept_context = &outer;
  b->intercepts_within = holds_updates;
  oar_value *const *outputs = oar_op_add(b, op);
  b->intercept = outer.intercept;
  b->intercept_context = outer.intercept_context;
  b->intercepts_within = outer.intercepts_within;
  return outputs;
}

typedef struct {
  bool is_source;
  bool follows;  // It is, or depends on, a source.
  bool leads;    // To a result, by a way through no source.
  oar_value *image;
} slot;

// The values from a marker's earliest source up to the marker.
typedef struct {
  size_t first_id;
  slot *slots;
  slot outside;
} region;

static slot *slot_of(region *r, const oar_value *value) {
  r->outside = (slot){0};
  return value && value->id >= r->first_id ? &r->slots[value->id - r->first_id] : &r->outside;
}

static bool lies_between(region *r, const oar_op *op) {
  for (size_t i = 0; i < op->output_count; i++) {
    const slot *output = slot_of(r, op->outputs[i]);
    if (output->follows && output->leads && !output->is_source) return true;
  }
  return false;
}

static void survey(region *r, const oar_graph *graph, const oar_op *marker, size_t start) {
  for (size_t i = 0; i < marker->input_count; i++) {
    slot *operand = slot_of(r, marker->inputs[i]);
    if (i < marker->output_count) operand->leads = true;
    if (i >= marker->output_count) operand->is_source = operand->follows = true;
  }
  for (size_t index = start; index < marker->index; index++) {
    const oar_op *op = graph->ops.items[index];
    bool follows = false;
    for (size_t i = 0; i < op->input_count; i++) follows |= slot_of(r, op->inputs[i])->follows;
    for (size_t i = 0; i < op->output_count; i++) slot_of(r, op->outputs[i])->follows |= follows;
  }
  for (size_t index = marker->index; index-- > start;) {
    const oar_op *op = graph->ops.items[index];
    if (!lies_between(r, op)) continue;
    for (size_t i = 0; i < op->input_count; i++) slot_of(r, op->inputs[i])->leads = true;
  }
}

// No pass sees through a fence, and so none merges the copies with the originals. Shapes are made
// of sizes, and updates take a state itself.
static oar_value *fenced(oar_builder *b, oar_value *source) {
  const oar_state *state = source->op->state;
  if (source->symbolic_data || (state && !state->trainable)) return source;
  return OAR_EMIT(b, "fence", OAR_INPUTS(source));
}

static const oar_op *copy_op(oar_builder *b, region *r, const oar_op *op, const oar_op *stand_in) {
  oar_op *copy = oar_pending_copy(b, stand_in, stand_in->inputs);
  if (!copy) return stand_in;
  for (size_t i = 0; i < op->input_count; i++) {
    oar_value *image = slot_of(r, op->inputs[i])->image;
    if (image) copy->inputs[i] = image;
  }
  copy->name = NULL;
  copy->created_inputs = 0;
  // With an origin of its own, it draws its bits again, and no mask is kept for it.
  if (op->is_random)
    copy->source_info =
        oar_arena_copy(b->graph->persistent, op->source_info, 1, sizeof *op->source_info);
  oar_value *const *outputs = oar_op_add_without_updates(b, copy);
  if (!outputs) return stand_in;
  copy->outputs = (oar_value **)outputs;  // Which differ if it was decomposed.
  for (size_t i = 0; i < op->output_count; i++) {
    slot *output = slot_of(r, op->outputs[i]);
    if (!output->is_source) output->image = outputs[i];
  }
  return copy;
}

void oar_recompute(oar_builder *b, const oar_op *marker, size_t first, const oar_op **stand_ins) {
  region r = {marker->outputs[0]->id};
  size_t start = marker->index;
  for (size_t i = marker->output_count; i < marker->input_count; i++) {
    if (marker->inputs[i]->id > r.first_id) continue;
    r.first_id = marker->inputs[i]->id;
    start = marker->inputs[i]->op->index + 1;
  }
  if (start < first) start = first;
  oar_arena scratch = {0};
  r.slots = OAR_NEW(&scratch, slot, marker->outputs[0]->id - r.first_id);
  if (r.slots) survey(&r, b->graph, marker, start);
  if (!r.slots) oar_fail_with(b, oar_out_of_memory());
  for (size_t i = marker->output_count; r.slots && i < marker->input_count; i++) {
    oar_value *image = fenced(b, stand_ins[marker->index - first]->inputs[i]);
    slot_of(&r, marker->inputs[i])->image = image;
  }
  for (size_t index = start; r.slots && index < marker->index; index++) {
    const oar_op *op = b->graph->ops.items[index];
    const oar_op **stand_in = &stand_ins[index - first];
    if (lies_between(&r, op)) *stand_in = copy_op(b, &r, op, *stand_in);
  }
  oar_arena_free(&scratch);
}
