#include "framework/ir/block.h"

#include "framework/ir/program.h"

// ---- Building a subgraph again ----

// Returns what each value has become, by id, or NULL.
static oar_value **replay(oar_builder *b, const oar_subgraph *block, oar_value *const *arguments) {
  oar_value **images = OAR_NEW(&b->graph->arena, oar_value *, block->value_count);
  if (!oar_builder_ok(b)) return NULL;
  for (size_t i = 0; i < block->arguments.count; i++) {
    images[block->arguments.items[i]->id] = arguments[i];
  }
  OAR_EACH (item, block->ops) {
    const oar_op *op = *item;
    oar_op *copy = oar_pending_copy(b, op, op->inputs);
    if (!copy) return NULL;
    for (size_t i = 0; i < op->input_count; i++) {
      if (op->inputs[i]) copy->inputs[i] = images[op->inputs[i]->id];
    }
    copy->instance = b->scope.instance;
    oar_op_add(b, copy);
    for (size_t i = 0; i < op->output_count; i++) {
      images[op->outputs[i]->id] = oar_builder_output(b, i);
    }
  }
  return oar_builder_ok(b) ? images : NULL;
}

oar_value **oar_inline_block(oar_builder *b, const oar_subgraph *block,
                             oar_value *const *arguments) {
  oar_value **results = OAR_NEW(&b->graph->arena, oar_value *, block->results.count);
  oar_value **images = replay(b, block, arguments);
  for (size_t i = 0; images && i < block->results.count; i++) {
    results[i] = images[block->results.items[i]->id];
  }
  return images ? results : NULL;
}

static void pass_name_on(const oar_value *value, oar_value *const *images, size_t first_id) {
  oar_value *image = images[value->id];
  if (!image->name && image->id >= first_id) image->name = value->name;
}

static void build_again(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  const oar_subgraph *block = user;
  size_t first_id = b->graph->value_count;
  oar_value **images = replay(b, block, arguments);
  if (!images) return;
  OAR_EACH (op, block->ops) {
    for (size_t i = 0; i < (*op)->output_count; i++) {
      pass_name_on((*op)->outputs[i], images, first_id);
    }
  }
  OAR_EACH (result, block->results) oar_output(b, images[(*result)->id]);
}

// ---- Cutting one out ----

typedef struct {
  oar_builder *b;
  oar_op *op;
  oar_block_signature signature;
  oar_graph_savepoint start;
  oar_subgraph *block;
  oar_value **images;  // What the block knows each value since the start as, by id less the first.
} cutter;

// Inputs and parameters belong to the program, wherever they are declared.
static bool stays_outside(const cutter *c, const oar_op *op) {
  if (op->index < c->start.op_count) return true;
  bool is_argument = op->index < c->start.op_count + c->signature.varying;
  return op->state || (op->def->kind == OAR_KIND_INPUT && !is_argument);
}

static oar_value *add_value(cutter *c, const oar_value *like, oar_op *op) {
  oar_value *value = oar_arena_copy(&c->b->graph->arena, like, 1, sizeof *like);
  if (value) value->id = c->block->value_count++;
  if (value) value->op = op;
  return value;
}

static void add_argument(cutter *c, const oar_value *like) {
  OAR_PUSH(&c->b->graph->arena, c->block->arguments,
           add_value(c, &(oar_value){like->type, like->graph}, c->op));
}

static oar_value *capture(cutter *c, oar_value *value) {
  oar_op *op = c->op;
  size_t place = c->signature.hidden + c->signature.varying;
  while (place < op->input_count && op->inputs[place] != value) place++;
  if (place == op->input_count) {
    size_t capacity = op->input_count;
    oar_arena_grow(&c->b->graph->arena, &op->inputs, place, &capacity, sizeof(oar_value *));
    add_argument(c, value);
    if (!oar_builder_ok(c->b)) return NULL;
    op->inputs[op->input_count++] = value;
  }
  return c->block->arguments.items[place - c->signature.hidden];
}

static oar_value *image_of(cutter *c, oar_value *value) {
  if (!value || !oar_builder_ok(c->b)) return NULL;
  if (stays_outside(c, value->op)) return capture(c, value);
  return c->images[value->id - c->start.value_count];
}

static void take_op(cutter *c, const oar_op *op) {
  oar_arena *arena = &c->b->graph->arena;
  oar_op *copy = oar_pending_copy(c->b, op, op->inputs);
  oar_value **outputs = OAR_NEW(arena, oar_value *, op->output_count);
  if (!oar_builder_ok(c->b)) return;
  for (size_t i = 0; i < op->input_count; i++) copy->inputs[i] = image_of(c, op->inputs[i]);
  for (size_t i = 0; i < op->output_count; i++) {
    outputs[i] = add_value(c, op->outputs[i], copy);
    c->images[op->outputs[i]->id - c->start.value_count] = outputs[i];
  }
  copy->outputs = outputs;
  copy->created_inputs = 0;
  OAR_PUSH(arena, c->block->ops, copy);
  oar_inherit_traits(c->op, op);
}

// Marks the ops that the results need, by index less the first.
static bool *find_live(const cutter *c, size_t first_result) {
  oar_graph *graph = c->b->graph;
  size_t first = c->start.op_count;
  bool *live = OAR_NEW(&graph->arena, bool, graph->ops.count - first);
  for (size_t i = first_result; live && i < graph->results.count; i++) {
    const oar_op *source = graph->results.items[i]->op;
    if (!stays_outside(c, source)) live[source->index - first] = true;
  }
  for (size_t index = graph->ops.count; live && index-- > first;) {
    const oar_op *op = graph->ops.items[index];
    // A running average moves when the block runs. Other updates belong to the step as a whole.
    live[index - first] |= !op->output_count;
    if (!op->output_count && !oar_op_attribute(op, "momentum")) {
      oar_fail(c->b, "a block cannot hold %s, which %s is: return the new value instead",
               op->def->type, oar_source_location(op->source_info).text);
    }
    for (size_t i = 0; live[index - first] && i < op->input_count; i++) {
      const oar_value *input = op->inputs[i];
      if (input && !stays_outside(c, input->op)) live[input->op->index - first] = true;
    }
  }
  return live;
}

static void take_ops(cutter *c, size_t first_result) {
  oar_graph *graph = c->b->graph;
  size_t first = c->start.op_count, varying = c->signature.varying;
  c->images = OAR_NEW(&graph->arena, oar_value *, graph->value_count - c->start.value_count);
  const bool *live = find_live(c, first_result);
  for (size_t i = 0; c->signature.hidden + i < c->op->input_count && oar_builder_ok(c->b); i++) {
    add_argument(c, i < varying ? graph->ops.items[first + i]->outputs[0]
                                : c->op->inputs[c->signature.hidden + i]);
    if (i < varying && oar_builder_ok(c->b)) c->images[i] = c->block->arguments.items[i];
  }
  for (size_t index = first + varying; index < graph->ops.count && oar_builder_ok(c->b); index++) {
    if (live[index - first]) take_op(c, graph->ops.items[index]);
  }
  for (size_t i = first_result; i < graph->results.count; i++) {
    OAR_PUSH(&graph->arena, c->block->results, image_of(c, graph->results.items[i]));
  }
}

// Rolls the graph back to the block's start, but for what stays outside.
static void remove_ops(const cutter *c) {
  oar_graph *graph = c->b->graph;
  size_t end = graph->ops.count;
  oar_graph_roll_back(graph, c->start);
  for (size_t index = c->start.op_count; index < end && oar_builder_ok(c->b); index++) {
    oar_op *op = graph->ops.items[index];
    if (!stays_outside(c, op)) continue;
    op->index = graph->ops.count;
    op->outputs[0]->id = graph->value_count++;
    graph->ops.items[graph->ops.count++] = op;
    oar_graph_name(graph, op->name, op->outputs[0]);
  }
}

// Until the block is cut out, a varying argument is an input that nobody can feed.
static oar_value *emit_argument(const cutter *c, const oar_attribute *attribute, size_t index) {
  oar_builder *b = c->b;
  if (b->scope.depth || !c->op->name) return oar_emit_input(b, "", &c->signature.types[index]);
  const char *name = oar_arena_printf(b->graph->persistent, "%s.%s.argument_%zu", c->op->name,
                                      attribute->name, index);
  oar_value *value = oar_emit_input(b, name, &c->signature.types[index]);
  oar_name_value(b, name, value);
  return value;
}

static void call(const cutter *c, const oar_attribute *attribute, size_t count) {
  oar_builder *b = c->b;
  const oar_builder outer = *b;
  size_t optimizers = b->program ? b->program->optimizers.count : 0;
  oar_value **arguments =
      oar_arena_copy(&b->graph->arena, c->op->inputs + c->signature.hidden, count, sizeof(void *));
  b->intercept = NULL;
  for (size_t i = 0; arguments && i < c->signature.varying; i++) {
    arguments[i] = emit_argument(c, attribute, i);
  }
  if (b->intercepts_within && b->intercepts_within(c->op)) b->intercept = outer.intercept;
  b->is_in_block = true;
  if (oar_builder_ok(b)) attribute->block->build(b, arguments, count, attribute->block->user);
  b->is_in_block = outer.is_in_block;
  b->intercept = outer.intercept;
  b->scope = outer.scope;
  if (!b->program || b->program->optimizers.count == optimizers) return;
  b->program->optimizers.count = optimizers;
  oar_fail(b, "a block cannot hold an optimizer: return the loss, and minimize that");
}

static void trace(oar_builder *b, oar_op *op, oar_block_signature signature) {
  oar_graph *graph = b->graph;
  size_t count = oar_attribute_count(op->def), given = op->input_count - signature.hidden;
  oar_attribute *attributes =
      oar_arena_copy(&graph->arena, op->attributes, count, sizeof *attributes);
  for (size_t i = 0; i < count && oar_builder_ok(b); i++) {
    if (attributes[i].type != OAR_ATTRIBUTE_BLOCK) continue;
    cutter c = {b, op, signature, oar_graph_take_savepoint(graph),
                OAR_NEW(&graph->arena, oar_subgraph, 1)};
    size_t first_result = graph->results.count;
    call(&c, &attributes[i], given);
    if (oar_builder_ok(b)) take_ops(&c, first_result);
    graph->results.count = first_result;
    remove_ops(&c);
    if (!oar_builder_ok(b)) return;
    c.block->block = (oar_block){build_again, c.block};
    c.block->hidden = signature.hidden;
    attributes[i].block = &c.block->block;
  }
  if (oar_builder_ok(b)) op->attributes = attributes;
  op->holds_blocks = true;
}

// The program lists a user's op only once it is whole. Until then this holds its name, so that an
// op of the same type within its blocks does not get the same one by default.
void oar_trace_blocks(oar_builder *b, oar_op *op, oar_block_signature signature) {
  oar_hash_table *ops = b->program && !b->scope.depth && op->name ? &b->program->ops_by_name : NULL;
  bool holds_name = ops && oar_hash_table_put(b->graph->persistent, ops, op->name, op);
  trace(b, op, signature);
  if (holds_name) oar_hash_table_put(b->graph->persistent, ops, op->name, NULL);
}
