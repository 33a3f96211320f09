// Finds the region of a `recompute` op by forward and backward reachability, and copies it.
#include "framework/autodiff/recompute.h"

// ---- Repeating an op without its updates ----

// A `loop` forgets its traits each time that its body is traced.
static bool updates_state(const oar_op *op) {
  return op->updates_state || op->def->kind == OAR_KIND_LOOP;
}

// An interceptor that drops `update` ops. Its context is the builder as it was before, whose own
// interceptor sees every other op.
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
  b->intercepts_within = updates_state;
  oar_value *const *outputs = oar_op_add(b, op);
  b->intercept = outer.intercept;
  b->intercept_context = outer.intercept_context;
  b->intercepts_within = outer.intercepts_within;
  return outputs;
}

// ---- Finding the region ----

typedef struct {
  bool is_source;
  bool follows_source;  // The value is a source, or depends on one.
  bool feeds_result;    // A path leads from the value to a result, through no source.
  oar_value *copy;      // What the recomputed ops read in the value's place, if anything.
} recompute_info;

// The part of the graph between a marker's earliest source and the marker.
typedef struct {
  const oar_op *marker;
  size_t first_op, first_id;
  recompute_info *values;  // Indexed by value id - first_id.
  recompute_info outside;  // A blank entry that stands for any earlier or omitted value.
} region;

static recompute_info *info_of(region *r, const oar_value *value) {
  if (value && value->id >= r->first_id) return &r->values[value->id - r->first_id];
  r->outside = (recompute_info){0};
  return &r->outside;
}

static bool is_in_region(region *r, const oar_op *op) {
  for (size_t i = 0; i < op->output_count; i++) {
    const recompute_info *output = info_of(r, op->outputs[i]);
    if (output->follows_source && output->feeds_result && !output->is_source) return true;
  }
  return false;
}

static bool reads_from_source(region *r, const oar_op *op) {
  for (size_t i = 0; i < op->input_count; i++) {
    if (info_of(r, op->inputs[i])->follows_source) return true;
  }
  return false;
}

// Returns a region that starts just after the marker's earliest source, but not before op `first`.
static region bound_region(const oar_op *marker, size_t first) {
  region r = {.marker = marker, .first_op = marker->index, .first_id = marker->outputs[0]->id};
  for (size_t i = marker->output_count; i < marker->input_count; i++) {
    const oar_value *source = marker->inputs[i];
    if (source->id > r.first_id) continue;
    r.first_id = source->id;
    r.first_op = source->op->index + 1;
  }
  if (r.first_op < first) r.first_op = first;
  return r;
}

static void mark_region(region *r, const oar_graph *graph) {
  const oar_op *marker = r->marker;
  for (size_t i = 0; i < marker->output_count; i++) {
    info_of(r, marker->inputs[i])->feeds_result = true;
  }
  for (size_t i = marker->output_count; i < marker->input_count; i++) {
    recompute_info *source = info_of(r, marker->inputs[i]);
    source->is_source = true;
    source->follows_source = true;
  }
  for (size_t index = r->first_op; index < marker->index; index++) {
    const oar_op *op = graph->ops.items[index];
    if (!reads_from_source(r, op)) continue;
    for (size_t i = 0; i < op->output_count; i++) info_of(r, op->outputs[i])->follows_source = true;
  }
  for (size_t index = marker->index; index-- > r->first_op;) {
    const oar_op *op = graph->ops.items[index];
    if (!is_in_region(r, op)) continue;
    for (size_t i = 0; i < op->input_count; i++) info_of(r, op->inputs[i])->feeds_result = true;
  }
}

// ---- Copying the region ----

// Puts a `fence`, an optimization barrier, after a source, so that common-subexpression elimination
// cannot merge the copies with the originals. Two kinds of source must stay visible: sizes, which
// shape inference reads, and running statistics, which an `update` op must take directly.
static oar_value *fenced(oar_builder *b, oar_value *source) {
  const oar_state *state = source->op->state;
  if (source->symbolic_data || (state && !state->trainable)) return source;
  return OAR_EMIT(b, "fence", OAR_INPUTS(source));
}

// Copies an op of the region. `latest` is the op itself, or its copy from an enclosing region.
// Returns the new copy, or `latest` on failure.
static const oar_op *copy_op(oar_builder *b, region *r, const oar_op *op, const oar_op *latest) {
  oar_op *copy = oar_pending_copy(b, latest, latest->inputs);
  if (!copy) return latest;
  for (size_t i = 0; i < op->input_count; i++) {
    oar_value *input = info_of(r, op->inputs[i])->copy;
    if (input) copy->inputs[i] = input;
  }
  copy->name = NULL;
  copy->created_inputs = 0;
  // Common-subexpression elimination merges random bits only if they share their source info. With
  // its own, the copy generates the same bits again, and no mask has to be kept for it.
  if (op->is_random) {
    copy->source_info =
        oar_arena_copy(b->graph->persistent, op->source_info, 1, sizeof *op->source_info);
  }

  oar_value *const *outputs = oar_op_add_without_updates(b, copy);
  if (!outputs) return latest;
  copy->outputs = (oar_value **)outputs;  // These are other values if the copy was decomposed.
  for (size_t i = 0; i < op->output_count; i++) {
    recompute_info *output = info_of(r, op->outputs[i]);
    if (!output->is_source) output->copy = outputs[i];
  }
  return copy;
}

static void copy_region(oar_builder *b, region *r, size_t first, const oar_op **forward_ops) {
  const oar_op *marker = r->marker;
  const oar_op *latest_marker = forward_ops[marker->index - first];
  for (size_t i = marker->output_count; i < marker->input_count; i++) {
    oar_value *source = fenced(b, latest_marker->inputs[i]);
    info_of(r, marker->inputs[i])->copy = source;
  }
  for (size_t index = r->first_op; index < marker->index; index++) {
    const oar_op *op = b->graph->ops.items[index];
    const oar_op **latest = &forward_ops[index - first];
    if (is_in_region(r, op)) *latest = copy_op(b, r, op, *latest);
  }
}

void oar_recompute(oar_builder *b, const oar_op *marker, size_t first, const oar_op **forward_ops) {
  region r = bound_region(marker, first);
  oar_arena scratch = {0};
  r.values = OAR_NEW(&scratch, recompute_info, marker->outputs[0]->id - r.first_id);
  if (r.values) {
    mark_region(&r, b->graph);
    copy_region(b, &r, first, forward_ops);
  } else {
    oar_fail_with(b, oar_out_of_memory());
  }
  oar_arena_free(&scratch);
}
