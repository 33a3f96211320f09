// Traces blocks into subgraphs, with closure conversion of the outer values that they read, and
// inlines subgraphs back into a graph.
#include "framework/ir/block.h"

#include "framework/ir/program.h"
#include "framework/ir/value_names.h"

// ---- Inlining ----

void oar_clone_op(oar_builder *b, const oar_op *op, oar_value **copies) {
  oar_op *copy = oar_pending_copy(b, op, op->inputs);
  if (!copy) return;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]) copy->inputs[i] = copies[op->inputs[i]->id];
  }
  oar_value *const *outputs = oar_op_add_copy(b, copy, op);
  for (size_t i = 0; outputs && i < op->output_count; i++) copies[op->outputs[i]->id] = outputs[i];
}

oar_value **oar_clone_block(oar_builder *b, const oar_subgraph *block, oar_value *const *arguments,
                            oar_value **copies) {
  if (!copies) copies = OAR_NEW(&b->graph->arena, oar_value *, block->value_count);
  if (!oar_builder_ok(b)) return NULL;
  for (size_t i = 0; i < block->arguments.count; i++) {
    copies[block->arguments.items[i]->id] = arguments[i];
  }
  OAR_EACH (op, block->ops) {
    bool is_given = (*op)->output_count && copies[(*op)->outputs[0]->id];
    if (!is_given) oar_clone_op(b, *op, copies);
  }
  return oar_builder_ok(b) ? copies : NULL;
}

oar_value **oar_inline_block(oar_builder *b, const oar_subgraph *block,
                             oar_value *const *arguments) {
  oar_value **results = OAR_NEW(&b->graph->arena, oar_value *, block->results.count);
  oar_value **value_map = oar_clone_block(b, block, arguments, NULL);
  if (!value_map) return NULL;
  for (size_t i = 0; i < block->results.count; i++) {
    results[i] = value_map[block->results.items[i]->id];
  }
  return results;
}

// The oar_block_builder of a traced block, whose `user` is the subgraph. The new values keep the
// old ones' names, for listings and saved programs.
static void rebuild_block(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  const oar_subgraph *block = user;
  size_t first_new_id = b->graph->value_count;
  oar_value **value_map = oar_clone_block(b, block, arguments, NULL);
  if (!value_map) return;
  OAR_EACH (op, block->ops) {
    for (size_t i = 0; i < (*op)->output_count; i++) {
      const oar_value *original = (*op)->outputs[i];
      oar_value *copy = value_map[original->id];
      // An interceptor may have replaced the copy by an outer value, which must keep its own name.
      if (!copy->name && copy->id >= first_new_id) copy->name = original->name;
    }
  }
  OAR_EACH (result, block->results) oar_output(b, value_map[(*result)->id]);
}

size_t *oar_count_block_uses(const oar_subgraph *block, oar_arena *arena) {
  size_t *counts = OAR_NEW(arena, size_t, block->value_count);
  if (!counts) return NULL;
  OAR_EACH (op, block->ops) {
    for (size_t i = 0; i < (*op)->input_count; i++) {
      if ((*op)->inputs[i]) counts[(*op)->inputs[i]->id]++;
    }
  }
  OAR_EACH (result, block->results) counts[(*result)->id]++;
  return counts;
}

// ---- Tracing ----

// The tracing of one block. The block's ops are first built into the graph, after `start`: one
// placeholder `input` op for each varying argument, and then whatever the block's function builds.
typedef struct {
  oar_builder *b;
  oar_op *op;             // The pending op that holds the block.
  size_t input_capacity;  // The room in its inputs, or 0 before the first capture.
  oar_block_signature signature;
  oar_graph_savepoint start;
  size_t first_result;  // Where the block's results begin in the graph's list of results.
  oar_subgraph *block;
  oar_arena scratch;  // Holds the tables below.
  // The block's value for each graph value that was built, indexed by id - start.value_count.
  oar_value **value_map;
  oar_hash_table captured;  // The arguments for the invariant inputs, by the address of the input.
  // A program's tables keep pointing at the ops that the user built, so the block gets copies. The
  // ops that a pass builds are moved into it.
  bool moves_ops;
} tracer;

// Whether an op of the graph is not part of the block. Inputs and parameters belong to the program,
// wherever they are declared.
static bool stays_outside(const tracer *t, const oar_op *op) {
  if (op->index < t->start.op_count) return true;
  bool is_placeholder = op->index < t->start.op_count + t->signature.varying;
  return op->state || (op->def->kind == OAR_KIND_INPUT && !is_placeholder);
}

// Copies a value into the block, as an output of `op`.
static oar_value *add_value(tracer *t, const oar_value *original, oar_op *op) {
  oar_value *value = oar_arena_copy(&t->b->graph->arena, original, 1, sizeof *original);
  if (!value) return NULL;
  value->id = t->block->value_count++;
  value->op = op;
  return value;
}

static void add_argument(tracer *t, const oar_value *like) {
  const oar_value argument = {.type = like->type, .graph = like->graph};
  OAR_PUSH(&t->b->graph->arena, t->block->arguments, add_value(t, &argument, t->op));
}

static oar_value *find_captured(const tracer *t, const oar_value *value) {
  return oar_hash_table_find(&t->captured, &value, sizeof(oar_value *));
}

// Adds the argument for an invariant input of the op. The input's place is its key, which stays
// valid in the arena even after the inputs have moved to a larger array.
static void add_invariant_argument(tracer *t, oar_value *const *input) {
  add_argument(t, *input);
  if (!oar_builder_ok(t->b) || find_captured(t, *input)) return;
  const oar_value *argument = t->block->arguments.items[t->block->arguments.count - 1];
  oar_hash_table_insert(&t->scratch, &t->captured, input, sizeof(oar_value *), argument);
}

// Returns the argument through which the block sees an outer value. If the op does not have that
// value among its invariant inputs yet, this adds it.
static oar_value *capture(tracer *t, oar_value *value) {
  oar_value *argument = find_captured(t, value);
  if (argument) return argument;
  oar_op *op = t->op;
  if (!oar_arena_grow(&t->b->graph->arena, &op->inputs, op->input_count, &t->input_capacity,
                      sizeof(oar_value *))) {
    return NULL;
  }
  op->inputs[op->input_count] = value;
  add_invariant_argument(t, &op->inputs[op->input_count++]);
  return find_captured(t, value);
}

// Returns the block's value for a value of the graph, which may be NULL.
static oar_value *map_value(tracer *t, oar_value *value) {
  if (!value || !oar_builder_ok(t->b)) return NULL;
  if (stays_outside(t, value->op)) return capture(t, value);
  return t->value_map[value->id - t->start.value_count];
}

static void copy_op_into_block(tracer *t, const oar_op *op) {
  oar_arena *arena = &t->b->graph->arena;
  oar_op *copy = oar_pending_copy(t->b, op, op->inputs);
  oar_value **outputs = OAR_NEW(arena, oar_value *, op->output_count);
  if (!oar_builder_ok(t->b)) return;
  for (size_t i = 0; i < op->input_count; i++) copy->inputs[i] = map_value(t, op->inputs[i]);
  for (size_t i = 0; i < op->output_count; i++) {
    outputs[i] = add_value(t, op->outputs[i], copy);
    t->value_map[op->outputs[i]->id - t->start.value_count] = outputs[i];
  }
  copy->outputs = outputs;
  copy->index = t->block->ops.count;
  copy->created_inputs = 0;  // Inside the block, a layer's parameters are ordinary arguments.
  OAR_PUSH(arena, t->block->ops, copy);
  oar_inherit_traits(t->op, op);
}

// The op keeps its index and ids, which say where it was built, until number_moved_ops().
static void move_op_into_block(tracer *t, oar_op *op) {
  for (size_t i = 0; i < op->input_count; i++) op->inputs[i] = map_value(t, op->inputs[i]);
  for (size_t i = 0; i < op->output_count; i++) {
    t->value_map[op->outputs[i]->id - t->start.value_count] = op->outputs[i];
  }
  op->created_inputs = 0;
  OAR_PUSH(&t->b->graph->arena, t->block->ops, op);
  oar_inherit_traits(t->op, op);
}

static void number_moved_ops(oar_subgraph *block) {
  for (size_t index = 0; index < block->ops.count; index++) {
    oar_op *op = block->ops.items[index];
    op->index = index;
    for (size_t i = 0; i < op->output_count; i++) op->outputs[i]->id = block->value_count++;
  }
}

// The only effect that a user's block may hold is the update of a running average, which moves each
// time the block runs. Any other update belongs to the step as a whole.
static void require_running_average(oar_builder *b, const oar_op *effect) {
  if (oar_op_attribute(effect, "momentum") || oar_is_transient(effect->def)) return;
  oar_fail(b, "a block cannot hold %s (built at %s): return the new value instead",
           effect->def->type, oar_source_location(effect->source_info).text);
}

// Finds the ops that the block's results and effects need. Returns an array that is indexed by
// op->index - start.op_count, or NULL if memory ran out.
static bool *find_live_ops(tracer *t) {
  oar_graph *graph = t->b->graph;
  size_t first = t->start.op_count;
  bool *live = OAR_NEW(&t->scratch, bool, graph->ops.count - first);
  if (!live) return NULL;
  for (size_t i = t->first_result; i < graph->results.count; i++) {
    const oar_op *producer = graph->results.items[i]->op;
    if (!stays_outside(t, producer)) live[producer->index - first] = true;
  }
  for (size_t index = graph->ops.count; index-- > first;) {
    const oar_op *op = graph->ops.items[index];
    if (!op->output_count) {
      require_running_average(t->b, op);
      live[index - first] = true;
    }
    if (!live[index - first]) continue;
    for (size_t i = 0; i < op->input_count; i++) {
      const oar_value *input = op->inputs[i];
      if (input && !stays_outside(t, input->op)) live[input->op->index - first] = true;
    }
  }
  return live;
}

// Gives the block an argument for each input that the op has so far, but for the hidden ones.
static void add_arguments(tracer *t) {
  oar_builder *b = t->b;
  size_t hidden = t->signature.hidden, varying = t->signature.varying;
  for (size_t i = 0; i < varying && oar_builder_ok(b); i++) {
    const oar_op *placeholder = b->graph->ops.items[t->start.op_count + i];
    add_argument(t, placeholder->outputs[0]);
    if (oar_builder_ok(b)) t->value_map[i] = t->block->arguments.items[i];
  }
  for (size_t i = hidden + varying; i < t->op->input_count && oar_builder_ok(b); i++) {
    add_invariant_argument(t, &t->op->inputs[i]);
  }
}

// Fills the subgraph with the arguments, the live ops and the results that were built.
static void fill_subgraph(tracer *t) {
  oar_graph *graph = t->b->graph;
  size_t first = t->start.op_count;
  t->value_map = OAR_NEW(&t->scratch, oar_value *, graph->value_count - t->start.value_count);
  const bool *live = find_live_ops(t);
  if (t->scratch.failed) return;
  add_arguments(t);
  for (size_t index = first + t->signature.varying;
       index < graph->ops.count && oar_builder_ok(t->b); index++) {
    if (!live[index - first]) continue;
    if (t->moves_ops) {
      move_op_into_block(t, graph->ops.items[index]);
    } else {
      copy_op_into_block(t, graph->ops.items[index]);
    }
  }
  for (size_t i = t->first_result; i < graph->results.count; i++) {
    OAR_PUSH(&graph->arena, t->block->results, map_value(t, graph->results.items[i]));
  }
}

// Rolls the graph back to the block's start, and then puts back the inputs and parameters that were
// declared inside the block, with their names. Rolling back leaves the removed entries readable.
static void remove_traced_ops(const tracer *t) {
  oar_graph *graph = t->b->graph;
  const oar_graph_savepoint end = oar_graph_take_savepoint(graph);
  graph->results.count = t->first_result;
  oar_graph_roll_back(graph, t->start);
  for (size_t index = t->start.op_count; index < end.op_count && oar_builder_ok(t->b); index++) {
    oar_op *op = graph->ops.items[index];
    if (!stays_outside(t, op)) continue;
    op->index = graph->ops.count;
    op->outputs[0]->id = graph->value_count++;
    graph->ops.items[graph->ops.count++] = op;
  }
  for (size_t index = t->start.name_count; index < end.name_count; index++) {
    const oar_name_binding binding = graph->names.items[index];
    const oar_op *op = binding.value->op;
    bool is_declared_inside = op->index >= t->start.op_count && op->name;
    if (!is_declared_inside || !oar_graph_contains(graph, binding.value)) continue;
    if (strcmp(binding.name, op->name) == 0) oar_graph_name(graph, binding.name, binding.value);
  }
}

// Adds the `input` op that stands for a varying argument while the block is being traced.
static oar_value *emit_placeholder(const tracer *t, const oar_attribute *attribute, size_t index) {
  oar_builder *b = t->b;
  const oar_type *type = &t->signature.types[index];
  if (b->scope.depth || !t->op->name) return oar_emit_input(b, "", type);
  const char *name = oar_arena_printf(b->graph->persistent, "%s.%s.argument_%zu", t->op->name,
                                      attribute->name, index);
  oar_value *value = oar_emit_input(b, name, type);
  oar_name_value(b, name, value);
  return value;
}

// Calls the function that builds the block, with `argument_count` arguments.
static void call_block_builder(const tracer *t, const oar_attribute *attribute,
                               size_t argument_count) {
  oar_builder *b = t->b;
  const oar_builder outer = *b;
  size_t optimizer_count = b->program ? b->program->optimizers.count : 0;
  oar_value **arguments = oar_arena_copy(&b->graph->arena, t->op->inputs + t->signature.hidden,
                                         argument_count, sizeof(oar_value *));
  b->intercept = NULL;
  for (size_t i = 0; arguments && i < t->signature.varying; i++) {
    arguments[i] = emit_placeholder(t, attribute, i);
  }

  if (b->intercepts_within && b->intercepts_within(t->op)) b->intercept = outer.intercept;
  b->is_in_block = true;
  const oar_block *block = attribute->block;
  if (oar_builder_ok(b)) block->build(b, arguments, argument_count, block->user);
  b->is_in_block = outer.is_in_block;
  b->intercept = outer.intercept;
  b->scope = outer.scope;

  if (b->program && b->program->optimizers.count != optimizer_count) {
    b->program->optimizers.count = optimizer_count;
    oar_fail(b, "a block cannot hold an optimizer: return the loss, and minimize that");
  }
}

// Replaces each block attribute of the op by its subgraph.
static void trace_attributes(oar_builder *b, oar_op *op, oar_block_signature signature) {
  oar_graph *graph = b->graph;
  size_t attribute_count = oar_attribute_count(op->def);
  // Every block is called with the inputs that the op was given, not with an earlier one's
  // captures.
  size_t argument_count = op->input_count - signature.hidden;
  oar_attribute *attributes =
      oar_arena_copy(&graph->arena, op->attributes, attribute_count, sizeof *attributes);
  for (size_t i = 0; i < attribute_count && oar_builder_ok(b); i++) {
    if (attributes[i].type != OAR_ATTRIBUTE_BLOCK) continue;
    tracer t = {
        .b = b,
        .op = op,
        .signature = signature,
        .start = oar_graph_take_savepoint(graph),
        .first_result = graph->results.count,
        .block = OAR_NEW(&graph->arena, oar_subgraph, 1),
        .moves_ops = !b->program,
    };
    call_block_builder(&t, &attributes[i], argument_count);
    if (oar_builder_ok(b)) fill_subgraph(&t);
    if (t.scratch.failed) oar_fail_with(b, oar_out_of_memory());
    oar_arena_free(&t.scratch);
    remove_traced_ops(&t);
    if (!oar_builder_ok(b)) return;
    if (t.moves_ops) number_moved_ops(t.block);
    t.block->block = (oar_block){.build = rebuild_block, .user = t.block};
    t.block->hidden = signature.hidden;
    attributes[i].block = &t.block->block;
  }
  if (oar_builder_ok(b)) op->attributes = attributes;
  op->holds_blocks = true;
}

void oar_trace_blocks(oar_builder *b, oar_op *op, oar_block_signature signature) {
  // The program registers a user's op only once the op is complete. Hold its name meanwhile, so
  // that an op of the same type inside its blocks does not get the same default name.
  oar_arena *persistent = b->graph->persistent;
  bool is_users_op = b->program && !b->scope.depth && op->name;
  bool holds_name =
      is_users_op && oar_hash_table_put(persistent, &b->program->ops_by_name, op->name, op);
  trace_attributes(b, op, signature);
  if (holds_name) oar_hash_table_put(persistent, &b->program->ops_by_name, op->name, NULL);
}
