// A forward sweep over the graph and its blocks, which follows each value back to its parameter.
#include "framework/optimizers/lazy.h"

#include <string.h>

#include "framework/ir/block.h"

enum { WEIGHT = 1 };  // The embedding's input that is its table.

typedef struct {
  const oar_state *state;  // A trainable parameter that the value depends on, or NULL.
  bool is_computed;        // The value is more than that parameter, cast or unchanged.
} origin;

bool oar_is_sparse_lookup(const oar_op *op) {
  if (strcmp(op->def->type, "embedding") != 0) return false;
  // A user's op may have the same name.
  if (op->def != op->outputs[0]->graph->registry->find_built_in("embedding")) return false;
  return oar_op_attribute(op, "sparse")->b;
}

static origin origin_as(const oar_value *value, origin source) {
  if (source.state && !oar_same_shape(&value->type, &source.state->type)) source.is_computed = true;
  return source;
}

static origin origin_of_outputs(const oar_op *op, const origin *origins) {
  if (op->state) return (origin){.state = op->state->trainable ? op->state : NULL};
  if (op->def->no_gradient) return (origin){0};
  if (op->def->kind == OAR_KIND_CAST || op->def->kind == OAR_KIND_RESHAPE) {
    return origin_as(op->outputs[0], origins[op->inputs[0]->id]);
  }
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_state *state = op->inputs[i] ? origins[op->inputs[i]->id].state : NULL;
    if (state) return (origin){.state = state, .is_computed = true};
  }
  return (origin){0};
}

static void note_table(oar_builder *b, const oar_op *lookup, origin weight, oar_hash_table *lazy) {
  if (!weight.state) return;
  if (weight.is_computed) {
    b->scope.source_info = lookup->source_info;
    oar_fail(b, "with sparse set, the weight must be a parameter, but it is computed from \"%s\"",
             weight.state->name);
  }
  oar_hash_table_put(&b->graph->arena, lazy, weight.state->name, weight.state);
}

static void sweep(oar_builder *b, oar_op *const *ops, size_t count, origin *origins,
                  oar_hash_table *lazy);

static void sweep_block(oar_builder *b, const oar_op *op, const oar_subgraph *block,
                        const origin *outside, oar_hash_table *lazy) {
  origin *inside = OAR_NEW(&b->graph->arena, origin, block->value_count);
  if (!inside) return;
  for (size_t i = 0; i < block->arguments.count; i++) {
    const oar_value *argument = block->arguments.items[i];
    inside[argument->id] = origin_as(argument, outside[op->inputs[block->hidden + i]->id]);
  }
  sweep(b, block->ops.items, block->ops.count, inside, lazy);
}

static void sweep(oar_builder *b, oar_op *const *ops, size_t count, origin *origins,
                  oar_hash_table *lazy) {
  for (size_t index = 0; index < count; index++) {
    const oar_op *op = ops[index];
    if (oar_is_sparse_lookup(op) && op->inputs[WEIGHT]) {
      note_table(b, op, origins[op->inputs[WEIGHT]->id], lazy);
    }
    for (size_t i = 0; op->holds_blocks && i < oar_attribute_count(op->def); i++) {
      const oar_subgraph *block = oar_subgraph_of(&op->attributes[i]);
      if (block) sweep_block(b, op, block, origins, lazy);
    }
    const origin source = origin_of_outputs(op, origins);
    for (size_t i = 0; i < op->output_count; i++) origins[op->outputs[i]->id] = source;
  }
}

oar_hash_table oar_find_lazy_parameters(oar_builder *b) {
  oar_graph *graph = b->graph;
  oar_hash_table lazy = {0};
  origin *origins = OAR_NEW(&graph->arena, origin, graph->value_count);
  if (origins) sweep(b, graph->ops.items, graph->ops.count, origins, &lazy);
  return lazy;
}
