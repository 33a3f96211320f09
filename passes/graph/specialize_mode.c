// Specializes a graph of primitives for training or for inference mode.
//
// - `is_training` becomes a constant, and each `where` on it keeps only the side that it picks.
// - Each random draw becomes Philox arithmetic on its generator's state. The two modes read
//   different offsets, so inference does not disturb the random numbers of training.
// - In inference, updates are removed.
// - An op that reads a tensor's size becomes a constant, once the size is known.
#include "passes/graph/specialize_mode.h"

#include "framework/ir/emit.h"
#include "framework/ir/generator.h"
#include "framework/optimizers/frozen.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/map.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/effects.h"
#include "passes/graph/match.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"

oar_value *oar_resolve_is_training(oar_builder *b, const oar_op *op,
                                   const oar_pass_context *context) {
  bool trains = context->call->training && !oar_is_for_frozen_layer(context->complete, op);
  return oar_scalar(b, OAR_BOOL, trains);
}

// Broadcasting to a dynamic shape would need the `where` itself, so then the picked side must
// already have the result's shape.
static oar_value *picked_side(oar_builder *b, const oar_match *m) {
  oar_value *result = m->op->outputs[0];
  bool can_replace =
      oar_type_is_static(&result->type) || oar_same_shape(&result->type, &m->x->type);
  return can_replace ? oar_broadcast_like(b, m->x, result) : NULL;
}

bool oar_resolve_constant_where(oar_builder *b, const oar_op *op, oar_value **outputs) {
  static const oar_pattern_rule rules[] = {{"where(1, x, _)", picked_side},
                                           {"where(0, _, x)", picked_side}};
  return oar_apply_rules(b, rules, OAR_COUNT(rules), op, outputs);
}

// ---- Random draws ----

// Adds an op that reads the state of the named generator.
static oar_value *emit_generator(oar_builder *b, const oar_graph *complete, const char *name) {
  const oar_value *declared =
      oar_hash_table_get(&complete->values_by_name, oar_generator_state_name(name).text);
  if (!declared) return oar_fail(b, "generator \"%s\" was not known when the op was built", name);
  return oar_emit_state(b, declared->op->state);
}

// What the pass knows as it goes.
typedef struct {
  const oar_pass_context *context;
  oar_value_list iterations;  // The numbers of the loop bodies that it has entered, in that order.
} specializer;

// Returns the number of the iteration that is being built, or NULL outside loops. A body's values
// leave the graph when the body is complete.
static oar_value *current_iteration(const oar_builder *b, specializer *self) {
  for (; self->iterations.count; self->iterations.count--) {
    oar_value *latest = self->iterations.items[self->iterations.count - 1];
    if (oar_graph_contains(b->graph, latest)) return latest;
  }
  return NULL;
}

// Returns one element of a generator's state, as a scalar.
static oar_value *generator_word(oar_builder *b, oar_value *generator, int word) {
  return oar_reshape_to(b, oar_slice_range(b, generator, 0, word, word + 1), 0, NULL);
}

// Replaces a draw by the two halves of Philox(key = seed, counter = (offset, stream, iteration)).
// The offset counts the generator's steps, the stream identifies the op, and the iteration tells
// apart the runs of an op in a loop. A draw that has a seed of its own uses no generator, and
// its offset and stream are 0.
static void lower_draw(oar_builder *b, const oar_op *op, specializer *self, oar_value **outputs) {
  const oar_pass_context *context = self->context;
  oar_value *seed_input = op->inputs[0];
  const oar_attribute *seed_attribute = oar_op_attribute(op, "seed");
  oar_value *key, *offset, *stream;
  if (seed_input || seed_attribute) {
    key = seed_input ? seed_input : oar_int64(b, seed_attribute->i);
    offset = stream = oar_int64(b, 0);
  } else {
    const char *name = oar_op_attribute(op, "generator")->s;
    oar_value *generator = emit_generator(b, context->complete, name);
    int offset_word =
        context->call->training ? OAR_GENERATOR_OFFSET : OAR_GENERATOR_INFERENCE_OFFSET;
    key = generator_word(b, generator, OAR_GENERATOR_SEED);
    offset = generator_word(b, generator, offset_word);
    stream = oar_int64(b, op->random_stream);
  }
  // The stream and the iteration share one int64, whose high half is the iteration.
  oar_value *iteration = current_iteration(b, self);
  if (iteration) {
    oar_value *high_half = oar_mul(b, iteration, oar_int64(b, (int64_t)1 << 32));
    stream = oar_add(b, stream, high_half);
  }
  outputs[0] = OAR_EMIT(b, "philox_low", OAR_INPUTS(key, offset, stream));
  outputs[1] = OAR_EMIT(b, "philox_high", OAR_INPUTS(key, offset, stream));
}

// ---- The pass ----

// Returns NULL if the size is still dynamic, as it is for an input that is not fed.
static oar_value *size_as_constant(oar_builder *b, const oar_op *op) {
  const void *sizes = oar_known_data(op->outputs[0]);
  return sizes ? oar_constant(b, &op->outputs[0]->type, sizes) : NULL;
}

static bool specialize_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *opaque) {
  specializer *self = opaque;
  const oar_pass_context *context = self->context;
  switch (op->def->kind) {
    case OAR_KIND_IS_TRAINING: outputs[0] = oar_resolve_is_training(b, op, context); break;
    case OAR_KIND_DRAW: lower_draw(b, op, self, outputs); break;
    case OAR_KIND_SIZE: outputs[0] = size_as_constant(b, op); break;
    case OAR_KIND_MAP: return oar_resolve_constant_where(b, op, outputs);
    // An inference call extracts no updates, but decompositions and loop bodies bring some in.
    case OAR_KIND_UPDATE: return !context->call->training;
    case OAR_KIND_KEEP:
      return oar_marks_iteration(op) && OAR_PUSH(&b->graph->arena, self->iterations, op->inputs[0]);
    default: return false;  // Other ops learn of the mode only through `is_training`.
  }
  return outputs[0] != NULL;
}

static bool may_be_specialized(const oar_op *op) {
  oar_op_kind kind = op->def->kind;
  return kind == OAR_KIND_IS_TRAINING || kind == OAR_KIND_DRAW || kind == OAR_KIND_SIZE ||
         oar_is_map(op, OAR_MAP_where) || oar_is_effect(op);
}

static bool enters_body(const oar_op *op) {
  return oar_is_loop(op) && oar_is_or_holds(op, may_be_specialized);
}

oar_error *oar_specialize_mode_pass(oar_graph **graph, const oar_pass_context *context) {
  specializer self = {.context = context};
  const oar_rewriter rewriter = {
      .rule = specialize_op, .context = &self, .enters_blocks = enters_body};
  return oar_rewrite(*graph, &rewriter);
}
