// Common subexpressions: an op that repeats an earlier one gives way to it. Draws have become maps
// of their sites by now, so two dropouts are as different as they should be.
#include "framework/ir/attribute.h"
#include "passes/graph/rewrite.h"

typedef struct {
  oar_arena arena;
  oar_hash_table ops;  // By all that decides their outputs.
  oar_text key;
} merger;

static void encode(const oar_op *op, oar_text *key) {
  key->size = 0;
  oar_text_append(key, &op->def, sizeof(const oar_op_def *));
  oar_text_append(key, &op->state, sizeof(const oar_state *));
  oar_text_append(key, op->inputs, op->input_count * sizeof(oar_value *));
  // Bits are cheaper to draw again than to keep from one op for another, such as its recomputation.
  if (op->def->kind == OAR_KIND_RANDOM_BITS) oar_text_append(key, &op->source_info, sizeof(void *));
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    bool is_set = op->attributes[i].name != NULL;
    oar_text_append(key, &is_set, sizeof is_set);
    if (is_set) oar_attribute_encode(&op->attributes[i], key);
  }
}

static bool merge(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  merger *self = context;
  if (!op->output_count || op->def->is_unique) return false;
  encode(op, &self->key);
  if (self->key.failed) return oar_fail_with(b, oar_out_of_memory()) != NULL;

  const oar_op *earlier = oar_hash_table_find(&self->ops, self->key.data, self->key.size);
  if (earlier) {
    memcpy(outputs, earlier->outputs, op->output_count * sizeof(oar_value *));
    return true;
  }
  const void *key = oar_arena_copy(&self->arena, self->key.data, self->key.size, 1);
  if (key) oar_hash_table_insert(&self->arena, &self->ops, key, self->key.size, op);
  if (self->arena.failed) oar_fail_with(b, oar_out_of_memory());
  return false;
}

oar_error *oar_cse_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  merger self = {0};
  const oar_rewriter rewriter = {.rule = merge, .context = &self};
  oar_error *error = oar_rewrite(*graph, &rewriter);
  oar_text_free(&self.key);
  oar_arena_free(&self.arena);
  return error;
}
