// Common-subexpression elimination, by value numbering: an op with the same type, inputs and
// attributes as an earlier op is replaced by that op.
//
// Random ops need no special care. The specialize_mode pass has made each draw a pure function of
// its generator and its stream, so two dropouts have different inputs and are not merged.
//
// Loops are equal if their bodies are, op for op. That merges a loop with the copy that its
// gradient reads, so it must happen before dead-code elimination has left the two with different
// outputs. An op in a body is never merged with one outside all loops: a loop and its copy come
// after different ops, and would no longer be equal.
#include <string.h>

#include "base/hash_table.h"
#include "base/text.h"
#include "framework/ir/attribute.h"
#include "framework/ir/block.h"
#include "passes/graph/effects.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

typedef struct {
  oar_arena arena;
  oar_hash_table ops_by_key;  // The ops that have been kept so far.
  oar_text key;               // The key of the current op. The buffer is reused from op to op.
} cse_state;

static void encode_body(const oar_subgraph *body, oar_text *key);

// Writes the bytes of everything but the inputs that decides the op's outputs.
static void encode_operation(const oar_op *op, oar_text *key) {
  oar_text_append(key, &op->def, sizeof(const oar_op_def *));
  oar_text_append(key, &op->state, sizeof(const oar_state *));
  oar_text_append(key, &op->input_count, sizeof op->input_count);
  // Random bits are cheaper to compute again than to keep in memory, so they are shared only within
  // one of the user's ops, and not, say, between a dropout and its recomputation. Bodies that hold
  // a unique op are likewise equal only if they are copies of each other.
  if (op->def->kind == OAR_KIND_RANDOM_BITS || op->def->is_unique) {
    oar_text_append(key, &op->source_info, sizeof(const oar_source_info *));
  }
  // Two loops that communicate might be equal on one replica alone, and it must still run both.
  if (op->def->kind == OAR_KIND_ALL_REDUCE) oar_text_append(key, &op, sizeof(const oar_op *));
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    const oar_attribute *attribute = &op->attributes[i];
    bool is_set = attribute->name != NULL;
    oar_text_append(key, &is_set, sizeof is_set);
    if (!is_set) continue;
    if (attribute->type == OAR_ATTRIBUTE_BLOCK) {
      encode_body(oar_subgraph_of(attribute), key);
    } else {
      oar_attribute_encode(attribute, key);
    }
  }
}

static void encode_ids(oar_value *const *values, size_t count, oar_text *key) {
  oar_text_append(key, &count, sizeof count);
  for (size_t i = 0; i < count; i++) {
    size_t id = values[i] ? values[i]->id : SIZE_MAX;
    oar_text_append(key, &id, sizeof id);
  }
}

static void encode_body(const oar_subgraph *body, oar_text *key) {
  encode_ids(body->arguments.items, body->arguments.count, key);
  oar_text_append(key, &body->ops.count, sizeof body->ops.count);
  OAR_EACH (op, body->ops) {
    encode_operation(*op, key);
    encode_ids((*op)->inputs, (*op)->input_count, key);
    encode_ids((*op)->outputs, (*op)->output_count, key);
  }
  encode_ids(body->results.items, body->results.count, key);
}

static bool reuse_earlier_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  cse_state *self = context;
  if (oar_is_effect(op) || op->def->is_unique) return false;
  self->key.size = 0;
  encode_operation(op, &self->key);
  oar_text_append(&self->key, op->inputs, op->input_count * sizeof(oar_value *));
  oar_text_append(&self->key, &b->is_in_block, sizeof b->is_in_block);
  if (self->key.failed) {
    oar_fail_with(b, oar_out_of_memory());
    return false;
  }

  const oar_op *earlier = oar_hash_table_find(&self->ops_by_key, self->key.data, self->key.size);
  // An op in the body of an earlier loop has left the graph.
  if (earlier && oar_graph_contains(b->graph, earlier->outputs[0])) {
    memcpy(outputs, earlier->outputs, op->output_count * sizeof(oar_value *));
    return true;
  }
  const void *key = oar_arena_copy(&self->arena, self->key.data, self->key.size, 1);
  if (key) oar_hash_table_insert(&self->arena, &self->ops_by_key, key, self->key.size, op);
  if (self->arena.failed) oar_fail_with(b, oar_out_of_memory());
  return false;
}

oar_error *oar_cse_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  cse_state self = {0};
  const oar_rewriter rewriter = {.rule = reuse_earlier_op, .context = &self};
  oar_error *error = oar_rewrite(*graph, &rewriter);
  oar_text_free(&self.key);
  oar_arena_free(&self.arena);
  return error;
}
