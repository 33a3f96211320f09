// Adds an op to a graph: checks it, widens it if it must, creates its parameters, traces its
// blocks, infers its types and appends it.
#include "framework/ir/builder.h"

#include <string.h>

#include "framework/ir/cast.h"
#include "framework/ir/widening.h"

static void infer_outputs(oar_builder *b, oar_op *op) {
  if (op->def->infer) {
    op->def->infer(b, op);
  } else {
    oar_infer_from_rule(b, op, oar_emit_decomposition);
  }
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    if (oar_type_fits(&op->outputs[i]->type)) continue;
    oar_fail(b, "a result of shape %s is too large", oar_value_shape_phrase(op->outputs[i]).text);
  }
}

// Adds a float32 copy of the op, between casts. The graph then shows exactly what is rounded, so no
// pass, model file or exporter has to know about literals.
static oar_value *const *add_widened(oar_builder *b, oar_op *op, oar_dtype half) {
  oar_op *wide = oar_pending_widened_copy(b, op);
  oar_value *const *results = oar_op_add(b, wide);
  if (!results) return NULL;
  op->output_count = wide->output_count;
  op->outputs = oar_arena_copy(&b->graph->arena, results, op->output_count, sizeof(oar_value *));
  if (op->outputs) oar_round_to_half(b, op->outputs, op->output_count, half);
  if (!oar_builder_ok(b)) return NULL;
  b->last_outputs = op->outputs;
  b->last_output_count = op->output_count;
  return op->outputs;
}

oar_value *const *oar_op_add(oar_builder *b, oar_op *op) {
  if (!op) return NULL;
  // Errors blame the op's own source, which for a copied op differs from the scope's.
  const oar_source_info *outer_source_info = b->scope.source_info;
  b->scope.source_info = op->source_info;
  oar_op_check_schema(b, op);

  oar_dtype half = oar_builder_ok(b) ? oar_half_type_beside_literal(op) : OAR_ANY_DTYPE;
  if (half) {
    oar_value *const *outputs = add_widened(b, op, half);
    b->scope.source_info = outer_source_info;
    return outputs;
  }

  if (oar_builder_ok(b) && op->def->add_parameters) op->def->add_parameters(b, op);
  if (oar_builder_ok(b) && op->def->trace_blocks) op->def->trace_blocks(b, op);
  if (oar_builder_ok(b)) oar_op_allocate_outputs(b, op);
  if (oar_builder_ok(b)) infer_outputs(b, op);
  b->scope.source_info = outer_source_info;
  return oar_op_append(b, op);
}

// ---- Copies ----

static size_t symbolic_bytes(const oar_value *value) {
  return (size_t)oar_element_count(&value->type) * sizeof *value->symbolic_data;
}

bool oar_infer_alike(const oar_value *a, const oar_value *b) {
  if (a->type.dtype != b->type.dtype || !oar_same_shape(&a->type, &b->type)) return false;
  if (a->symbolic_data && b->symbolic_data) {
    return memcmp(a->symbolic_data, b->symbolic_data, symbolic_bytes(a)) == 0;
  }
  return !a->symbolic_data && !b->symbolic_data && oar_known_data(a) == oar_known_data(b);
}

// Blocks must be traced again, and a literal may widen the op that reads it.
static bool can_keep_types(const oar_op *copy, const oar_op *original) {
  if (copy->def->trace_blocks) return false;
  for (size_t i = 0; i < original->input_count; i++) {
    const oar_value *input = copy->inputs[i];
    if (!original->inputs[i]) continue;
    if (!input || !oar_infer_alike(input, original->inputs[i])) return false;
    if (oar_is_half(input->type.dtype) && oar_is_weak_cast(input)) return false;
  }
  return true;
}

oar_value *const *oar_op_add_copy(oar_builder *b, oar_op *copy, const oar_op *original) {
  if (!copy || !can_keep_types(copy, original)) return oar_op_add(b, copy);
  oar_arena *arena = &b->graph->arena;
  oar_value *values = OAR_NEW(arena, oar_value, original->output_count);
  copy->outputs = OAR_NEW(arena, oar_value *, original->output_count);
  if (!oar_builder_ok(b)) return NULL;
  for (size_t i = 0; i < original->output_count; i++) {
    const oar_value *like = original->outputs[i];
    oar_value *value = copy->outputs[i] = &values[i];
    value->type = like->type;
    value->graph = b->graph;
    value->op = copy;
    if (!like->symbolic_data) continue;
    value->symbolic_data = oar_arena_copy(arena, like->symbolic_data, symbolic_bytes(like), 1);
  }
  return oar_op_append(b, copy);
}

// ---- Ops that rules build ----

oar_value *oar_emit(oar_builder *b, const oar_op_spec *spec) {
  const oar_op_def *def = b->graph->registry->find_built_in(spec->type);
  if (!def) def = oar_find_def(b, spec->type);
  oar_op_add(b, oar_pending_op(b, def, spec));
  return oar_builder_output(b, 0);
}

// Adds an `input` or a `state` op, whose type is given and not inferred.
static oar_value *emit_source(oar_builder *b, const oar_op_def *def, const char *name,
                              const oar_state *state, const oar_type *type) {
  oar_op *op = oar_pending_op(b, def, &(oar_op_spec){0});
  if (!op) return NULL;
  op->name = name;
  op->state = state;
  oar_op_allocate_outputs(b, op);
  if (!op->output_count) return oar_fail_with(b, oar_out_of_memory());
  op->outputs[0]->type = *type;
  oar_op_append(b, op);
  return oar_builder_output(b, 0);
}

oar_value *oar_emit_input(oar_builder *b, const char *name, const oar_type *type) {
  return emit_source(b, &oar_input_op, name, NULL, type);
}

oar_value *oar_emit_state(oar_builder *b, const oar_state *state) {
  return emit_source(b, &oar_state_op, state->name, state, &state->type);
}
