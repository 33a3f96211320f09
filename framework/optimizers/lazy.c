// A forward sweep over the graph, its blocks and the decompositions of users' ops, which follows
// each value back to its parameter.
#include "framework/optimizers/lazy.h"

#include <string.h>

#include "framework/ir/block.h"
#include "framework/ir/decomposition.h"
#include "framework/ir/emit.h"
#include "framework/ir/program.h"

enum { WEIGHT = 1 };  // The embedding's input that is its table.

typedef struct {
  const oar_state *state;  // A trainable parameter that the value depends on, or NULL.
  bool is_computed;        // The value is more than that parameter, cast or unchanged.
} origin;

// The origins of the values of a graph, a block or a decomposition, whose ids start at `first_id`.
typedef struct {
  origin *items;
  size_t first_id;
} origin_table;

static origin origin_of(origin_table origins, const oar_value *value) {
  bool is_listed = value && value->id >= origins.first_id;
  return is_listed ? origins.items[value->id - origins.first_id] : (origin){0};
}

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

static origin origin_of_outputs(const oar_op *op, origin_table origins) {
  if (op->state) return (origin){.state = op->state->trainable ? op->state : NULL};
  if (op->def->no_gradient) return (origin){0};
  if (op->def->kind == OAR_KIND_CAST || op->def->kind == OAR_KIND_RESHAPE) {
    return origin_as(op->outputs[0], origin_of(origins, op->inputs[0]));
  }
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_state *state = origin_of(origins, op->inputs[i]).state;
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

static void sweep(oar_builder *b, oar_op *const *ops, size_t count, origin_table origins,
                  oar_hash_table *lazy);

static void sweep_block(oar_builder *b, const oar_op *op, const oar_subgraph *block,
                        origin_table outside, oar_hash_table *lazy) {
  origin *inside = OAR_NEW(&b->graph->arena, origin, block->value_count);
  if (!inside) return;
  for (size_t i = 0; i < block->arguments.count; i++) {
    const oar_value *argument = block->arguments.items[i];
    inside[argument->id] = origin_as(argument, origin_of(outside, op->inputs[block->hidden + i]));
  }
  sweep(b, block->ops.items, block->ops.count, (origin_table){.items = inside}, lazy);
}

static bool is_users_composite(const oar_builder *b, const oar_op *op) {
  return op->def->decompose && op->def != b->graph->registry->find_built_in(op->def->type);
}

// Adds a value of which a rule can know all that it could of `value`, which may be in a block.
static oar_value *stand_in(oar_builder *b, const oar_value *value) {
  if (!value) return NULL;
  if (value->op->def->kind == OAR_KIND_CONSTANT) {
    return oar_constant(b, &value->type, oar_known_data(value));
  }
  oar_value *input = oar_emit_input(b, "", &value->type);
  if (input) input->symbolic_data = value->symbolic_data;
  return input;
}

// Builds the op's decomposition, sweeps it, and removes it again.
static void sweep_decomposition(oar_builder *b, const oar_op *op, origin_table outside,
                                oar_hash_table *lazy) {
  oar_graph *graph = b->graph;
  const oar_graph_savepoint start = oar_graph_take_savepoint(graph);
  const oar_op *pending = oar_pending_copy(b, op, op->inputs);
  oar_value **outputs = OAR_NEW(&graph->arena, oar_value *, op->output_count);
  if (!oar_builder_ok(b)) return;
  oar_op copy = *op;
  copy.inputs = pending->inputs;
  for (size_t i = 0; i < op->input_count; i++) copy.inputs[i] = stand_in(b, op->inputs[i]);
  size_t first = graph->ops.count;
  if (oar_builder_ok(b)) oar_emit_decomposition(b, &copy, outputs);

  const origin_table inside = {
      .items = OAR_NEW(&graph->arena, origin, graph->value_count - start.value_count),
      .first_id = start.value_count};
  for (size_t i = 0; i < op->input_count && oar_builder_ok(b); i++) {
    if (!op->inputs[i]) continue;
    inside.items[copy.inputs[i]->id - inside.first_id] = origin_of(outside, op->inputs[i]);
  }
  if (oar_builder_ok(b)) sweep(b, graph->ops.items + first, graph->ops.count - first, inside, lazy);
  oar_graph_roll_back(graph, start);
}

static void sweep(oar_builder *b, oar_op *const *ops, size_t count, origin_table origins,
                  oar_hash_table *lazy) {
  for (size_t index = 0; index < count; index++) {
    const oar_op *op = ops[index];
    if (oar_is_sparse_lookup(op) && op->inputs[WEIGHT]) {
      note_table(b, op, origin_of(origins, op->inputs[WEIGHT]), lazy);
    }
    for (size_t i = 0; op->holds_blocks && i < oar_attribute_count(op->def); i++) {
      const oar_subgraph *block = oar_subgraph_of(&op->attributes[i]);
      if (block) sweep_block(b, op, block, origins, lazy);
    }
    const origin source = origin_of_outputs(op, origins);
    if (source.state && is_users_composite(b, op)) sweep_decomposition(b, op, origins, lazy);
    for (size_t i = 0; i < op->output_count; i++)
      origins.items[op->outputs[i]->id - origins.first_id] = source;
  }
}

oar_hash_table oar_find_lazy_parameters(oar_builder *b) {
  oar_graph *graph = b->graph;
  oar_hash_table lazy = {0};
  origin *origins = OAR_NEW(&graph->arena, origin, graph->value_count);
  if (origins)
    sweep(b, graph->ops.items, graph->ops.count, (origin_table){.items = origins}, &lazy);
  return lazy;
}
