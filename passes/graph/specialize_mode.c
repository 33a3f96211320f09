// Settles what depends on whether a run trains or infers.
#include "framework/ir/generator.h"
#include "passes/graph/match.h"

static oar_value *chosen_branch(oar_builder *b, const oar_match *m) {
  const oar_type *type = &m->op->outputs[0]->type;
  bool can_stand_in = oar_type_is_static(type) || oar_same_shape(type, &m->x->type);
  return can_stand_in ? oar_broadcast_like(b, m->x, m->op->outputs[0]) : NULL;
}

// Drops the branch of a `where` that the form rules out, and with it any draw that only it needs.
static bool choose_branch(oar_builder *b, const oar_op *op, oar_value **outputs) {
  static const oar_pattern_rule rules[] = {{"where(1, x, _)", chosen_branch},
                                           {"where(0, _, x)", chosen_branch}};
  return oar_apply_rules(b, rules, OAR_COUNT(rules), op, outputs);
}

static oar_value *generator_word(oar_builder *b, oar_value *generator, int word) {
  return oar_reshape_to(b, oar_slice_along(b, generator, 0, word, word + 1), 0, NULL);
}

static oar_value *emit_generator(oar_builder *b, const oar_graph *complete, const char *name) {
  const oar_value *declared =
      oar_hash_table_get(&complete->values_by_name, oar_generator_state_name(name).text);
  if (!declared) return oar_fail(b, "generator \"%s\" was not known when the op was built", name);
  return oar_emit_state(b, declared->op->state);
}

// draw = Philox(key = seed, counter = (offset, site, turn)). A seed of its own has offset and site
// 0.
static void lower_draw(oar_builder *b, const oar_op *op, const oar_pass_context *context,
                       oar_value **outputs) {
  const oar_attribute *seed = oar_op_attribute(op, "seed");
  oar_value *key, *offset, *site;
  if (op->inputs[0] || seed) {
    key = op->inputs[0] ? op->inputs[0] : oar_int64(b, seed->i);
    offset = site = oar_int64(b, 0);
  } else {
    oar_value *generator =
        emit_generator(b, context->complete, oar_op_attribute(op, "generator")->s);
    key = generator_word(b, generator, OAR_GENERATOR_SEED);
    offset = generator_word(
        b, generator,
        context->call->training ? OAR_GENERATOR_OFFSET : OAR_GENERATOR_INFERENCE_OFFSET);
    site = oar_int64(b, op->random_stream);
  }
  oar_value *turn = oar_op_input(op, 1);
  if (turn) site = oar_add(b, site, oar_mul(b, turn, oar_int64(b, (int64_t)1 << 32)));
  outputs[0] = OAR_EMIT(b, "philox_low", OAR_INPUTS(key, offset, site));
  outputs[1] = OAR_EMIT(b, "philox_high", OAR_INPUTS(key, offset, site));
}

static oar_value *known_size(oar_builder *b, const oar_op *op) {
  const void *sizes = oar_known_data(op->outputs[0]);
  return sizes ? oar_constant(b, &op->outputs[0]->type, sizes) : NULL;
}

static bool settle(oar_builder *b, const oar_op *op, oar_value **outputs, void *opaque) {
  const oar_pass_context *context = opaque;
  switch (op->def->kind) {
    case OAR_KIND_IS_TRAINING: outputs[0] = oar_resolve_is_training(b, op, context); break;
    case OAR_KIND_DRAW: lower_draw(b, op, context, outputs); break;
    case OAR_KIND_SIZE: outputs[0] = known_size(b, op); break;
    case OAR_KIND_MAP: return choose_branch(b, op, outputs);
    // A decomposition may have brought one in.
    case OAR_KIND_UPDATE: return !context->call->training;
    default: return false;
  }
  return outputs[0] != NULL;
}

oar_error *oar_specialize_mode_pass(oar_graph **graph, const oar_pass_context *context) {
  oar_pass_context copy = *context;
  const oar_rewriter rewriter = {.rule = settle, .context = &copy};
  return oar_rewrite(*graph, &rewriter);
}

// A state op that is there only to be fetched has a name; one that a draw made has none.
static bool draws_from(const oar_graph *graph, const oar_state *generator) {
  OAR_EACH (op, graph->ops) {
    if ((*op)->state == generator && !(*op)->outputs[0]->name) return true;
  }
  return false;
}

// Training moves every generator, and inference those that it draws from.
static void advance_generators(oar_builder *b, void *opaque) {
  const oar_pass_context *context = opaque;
  bool training = context->call->training;
  int64_t stride[OAR_GENERATOR_WORDS] = {0};
  stride[training ? OAR_GENERATOR_OFFSET : OAR_GENERATOR_INFERENCE_OFFSET] = 1;
  OAR_EACH (op, context->complete->ops) {
    const oar_state *state = (*op)->state;
    if (!state || state->role != OAR_STATE_GENERATOR) continue;
    if (!training && !draws_from(b->graph, state)) continue;
    b->scope.source_info = (*op)->source_info;
    oar_value *generator = oar_emit_state(b, state);
    oar_update(b, generator, oar_add(b, generator, oar_constant(b, &state->type, stride)));
  }
}

oar_error *oar_advance_generators_pass(oar_graph **graph, const oar_pass_context *context) {
  oar_pass_context copy = *context;
  const oar_rewriter rewriter = {.finish = advance_generators, .context = &copy};
  return oar_rewrite(*graph, &rewriter);
}

static void choose_named(const oar_graph *graph, bool *needed, bool *live, void *context) {
  (void)live, (void)context;
  OAR_EACH (naming, graph->names) needed[naming->value->id] = true;
}

static bool inferred(oar_builder *b, const oar_op *op, oar_value **outputs) {
  if (oar_is_effect(op) || oar_delete_dropout(b, op, outputs, NULL)) return true;
  if (oar_is_composite(op->def) && op->reads_mode) {
    oar_emit_decomposition(b, op, outputs);
    return true;
  }
  if (op->def->kind != OAR_KIND_IS_TRAINING) return choose_branch(b, op, outputs);
  outputs[0] = oar_scalar(b, OAR_BOOL, false);
  return outputs[0] != NULL;
}

// What now passes through unchanged stays a value of its own, and so is listed by its own name.
static bool infer_only(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  size_t first_new = b->graph->ops.count;
  if (!inferred(b, op, outputs)) return false;
  for (size_t i = 0; i < op->output_count; i++) {
    if (outputs[i] && outputs[i]->op->index < first_new) outputs[i] = oar_identity(b, outputs[i]);
  }
  return true;
}

oar_error *oar_inference_graph(const oar_graph *graph, oar_arena *persistent, oar_graph **result) {
  oar_graph *settled;
  const oar_rewriter rewriter = {
      .mark_roots = choose_named, .rule = infer_only, .enters_blocks = oar_enter_all_blocks};
  OAR_TRY(oar_rewrite_copy(graph, &rewriter, persistent, &settled));
  oar_error *error =
      oar_rewrite_copy(settled, &(oar_rewriter){.mark_roots = choose_named}, persistent, result);
  oar_graph_free(settled);
  return error;
}
