#include "passes/schedule/dataflow.h"

#include "ops/primitive/matmul.h"
#include "ops/primitive/shape_inference.h"

typedef struct {
  oar_dataflow *flow;
  oar_arena *arena;
  const oar_target *target;
  oar_operand *places;    // Where each value's elements are, by id.
  oar_hash_table states;  // A graph may read one state through several ops.
  size_t *read_counts;    // Of each value, by id.
  size_t first_unagreed;  // The index of the last all-reduce's node.
} tracer;

void *oar_keep(const oar_dataflow *flow, const void *items, size_t count, size_t size) {
  void *copy = oar_arena_copy(flow->kept, items, count, size);
  flow->arena->failed |= !copy;
  return copy;
}

static oar_storage *add_storage(tracer *t, oar_buffer_role role, const oar_value *value) {
  const oar_storage storage = {{role, value, oar_byte_count(&value->type)}};
  return oar_keep(t->flow, &storage, 1, sizeof storage);
}

static oar_operand whole(oar_storage *storage) {
  if (!storage) return (oar_operand){0};
  return (oar_operand){&storage->buffer, oar_view_dense(&storage->buffer.value->type)};
}

static oar_node *add_node(tracer *t, oar_node node) {
  node.index = t->flow->nodes.count;
  node.operands = OAR_NEW(t->arena, oar_operand, node.operand_count);
  node.outputs = OAR_NEW(t->arena, oar_storage *, node.output_count);
  node.group = OAR_NEW(t->arena, oar_group, 1);
  oar_node *added = oar_arena_copy(t->arena, &node, 1, sizeof node);
  if (t->arena->failed) return NULL;
  OAR_PUSH(t->arena, added->group->nodes, added);
  OAR_PUSH(t->arena, t->flow->nodes, added);
  added->group->domain = oar_node_domain(added);
  return added;
}

static void precede(tracer *t, oar_node *earlier, oar_node *later) {
  if (!earlier || !later || earlier == later) return;
  OAR_PUSH(t->arena, earlier->successors, later);
  OAR_PUSH(t->arena, later->predecessors, earlier);
}

static void read_operand(tracer *t, oar_node *node, size_t index, oar_operand operand) {
  oar_storage *storage = oar_storage_of(&operand);
  if (!node || !storage) return;
  node->operands[index] = operand;
  OAR_PUSH(t->arena, storage->readers, node);
  precede(t, storage->writer, node);
}

static oar_operand write_output(tracer *t, oar_node *node, size_t index, const oar_value *value) {
  oar_storage *storage = node ? add_storage(t, OAR_BUFFER_TEMPORARY, value) : NULL;
  if (storage) {
    storage->writer = node;
    node->outputs[index] = storage;
  }
  return whole(storage);
}

// A dense temporary with the value's elements.
static oar_operand copy_of(tracer *t, const oar_value *value) {
  int64_t count = oar_element_count(&value->type);
  if (!count) return whole(add_storage(t, OAR_BUFFER_TEMPORARY, value));
  oar_node *node = add_node(t, (oar_node){.count = count, .operand_count = 1, .output_count = 1});
  read_operand(t, node, 0, t->places[value->id]);
  return write_output(t, node, 0, value);
}

static oar_operand dense_place(tracer *t, const oar_value *value) {
  oar_operand place = t->places[value->id];
  bool is_dense = oar_view_is_dense(&place.view, oar_element_count(&place.buffer->value->type));
  return is_dense ? place : copy_of(t, value);
}

// The same, for a value that other kernels are likely to want dense too.
static oar_operand shared_place(tracer *t, const oar_value *value) {
  return t->places[value->id] = dense_place(t, value);
}

static oar_operand source_place(tracer *t, const oar_op *op) {
  const oar_value *value = op->outputs[0];
  if (op->def->kind == OAR_KIND_INPUT) return whole(add_storage(t, OAR_BUFFER_FEED, value));
  if (!op->state) return whole(add_storage(t, OAR_BUFFER_CONSTANT, value));
  oar_storage *storage = oar_hash_table_get(&t->states, op->state->name);
  if (!storage) storage = add_storage(t, OAR_BUFFER_STATE, value);
  oar_hash_table_put(t->arena, &t->states, op->state->name, storage);
  return whole(storage);
}

static oar_operand view_place(tracer *t, const oar_op *op) {
  oar_operand place = t->places[op->inputs[0]->id];
  if (oar_view_through(op, &place.view)) return place;
  place = copy_of(t, op->inputs[0]);
  if (place.buffer) oar_view_through(op, &place.view);
  return place;
}

// A dense temporary that nothing else reads, and that may so be overwritten.
static oar_operand private_place(tracer *t, const oar_value *value) {
  oar_operand place = dense_place(t, value);
  if (place.buffer != t->places[value->id].buffer) return place;
  const oar_value *link = value;
  while (t->read_counts[link->id] == 1 && link != place.buffer->value) link = link->op->inputs[0];
  bool is_private = t->read_counts[link->id] == 1 && place.buffer->role == OAR_BUFFER_TEMPORARY;
  return is_private && !place.buffer->bucket ? place : copy_of(t, value);
}

static oar_node *trace_alone(tracer *t, const oar_op *op,
                             oar_operand (*place_of)(tracer *, const oar_value *)) {
  oar_operand *operands = OAR_NEW(t->arena, oar_operand, op->input_count);
  for (size_t i = 0; operands && i < op->input_count; i++) {
    if (op->inputs[i]) operands[i] = place_of(t, op->inputs[i]);
  }
  oar_node *node = add_node(t, (oar_node){OAR_NODE_ALONE, op, .operand_count = op->input_count,
                                          .output_count = op->output_count});
  for (size_t i = 0; node && i < op->input_count; i++) read_operand(t, node, i, operands[i]);
  for (size_t i = 0; node && i < op->output_count; i++) {
    t->places[op->outputs[i]->id] = write_output(t, node, i, op->outputs[i]);
    node->count += oar_element_count(&op->outputs[i]->type);
  }
  return node;
}

static int64_t indexed_size(const oar_op *op) {
  return oar_extents_around(&op->inputs[0]->type, oar_int_attribute(op, "axis")).size;
}

// The scatter that is a gather's gradient fails only if the gather does. Coming last in the
// backward pass, it would otherwise hold up every update.
static bool repeats_a_check(const oar_node *node) {
  const oar_op *op = node->op;
  if (op->def->kind != OAR_KIND_SCATTER_ADD) return false;
  OAR_EACH (reader, oar_storage_of(&node->operands[1])->readers) {
    const oar_op *other = (*reader)->op;
    if (!other || other->def->kind != OAR_KIND_GATHER || (*reader)->index > node->index) continue;
    if (other->inputs[1] == op->inputs[1] && indexed_size(other) == indexed_size(op)) return true;
  }
  return false;
}

static bool can_fail(const oar_node *node) {
  if (!node->op) return false;
  if (node->op->def->kind == OAR_KIND_ALL_REDUCE) return true;
  return node->op->def->explain && !repeats_a_check(node);
}

static void follow_failures(tracer *t, oar_node *node) {
  for (size_t i = t->first_unagreed; node && i < node->index; i++) {
    if (can_fail(t->flow->nodes.items[i])) precede(t, t->flow->nodes.items[i], node);
  }
  if (node) t->first_unagreed = node->index;
}

// The terms are computed straight into the bucket, and the sums are read from there.
static void trace_all_reduce(tracer *t, const oar_op *op) {
  oar_node *node = trace_alone(t, op, private_place);
  oar_storage *storage = add_storage(t, OAR_BUFFER_TEMPORARY, op->outputs[0]);
  if (t->arena->failed) return;
  oar_buffer *bucket = &storage->buffer;
  bucket->bytes = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    oar_buffer *term = node->operands[i].buffer, *sum = &node->outputs[i]->buffer;
    term->bucket = sum->bucket = bucket;
    term->offset_in_bucket = sum->offset_in_bucket = bucket->bytes;
    bucket->bytes += (size_t)oar_round_up((int64_t)sum->bytes, OAR_BUFFER_ALIGNMENT);
  }
  bucket->bytes += oar_dtype_size(op->outputs[0]->type.dtype);
  follow_failures(t, node);
}

static oar_operand fenced_place(tracer *t, const oar_value *value) {
  oar_operand place = dense_place(t, value);
  if (place.buffer) oar_storage_of(&place)->is_fenced = true;
  return place;
}

// Whether BLAS takes the last two axes as they lie. The stride of an axis of size 1 is free, and is
// set to suit.
static bool settle_matrix(oar_view *view) {
  int64_t *shape = view->shape + view->rank - 2, *strides = view->strides + view->rank - 2;
  for (int unit = 1; unit >= 0; unit--) {
    int other = 1 - unit;
    if (shape[unit] > 1 && strides[unit] != 1) continue;
    if (shape[other] > 1 && strides[other] < shape[unit]) continue;
    strides[unit] = 1;
    if (shape[other] == 1) strides[other] = shape[unit];
    return true;
  }
  return false;
}

// A batch of products with one right factor is a single taller product.
static void fold_batch(oar_view *left, oar_view *right) {
  int batch_rank = left->rank - 2;
  for (int axis = 0; axis < batch_rank; axis++) {
    if (right->shape[axis] > 1 && right->strides[axis]) return;
  }
  oar_view tall = *left;
  const int64_t shape[] = {oar_product(left->shape, left->rank - 1), left->shape[left->rank - 1]};
  if (!oar_view_reshape(&tall, shape, 2) || !settle_matrix(&tall)) return;
  *left = tall;
  *right = (oar_view){2,
                      right->offset,
                      {right->shape[batch_rank], right->shape[batch_rank + 1]},
                      {right->strides[batch_rank], right->strides[batch_rank + 1]}};
}

// A product repacks a transposed right factor as it goes. If many short ones share it, as a loop's
// turns do, that is better done once.
static void share_transpose(tracer *t, const oar_op *product) {
  enum { MANY = 8, SHORT = 256 };
  const oar_type *result = &product->outputs[0]->type;
  if (oar_product(result->shape, result->rank - 1) > SHORT) return;
  const oar_value *factor = product->inputs[1];
  oar_operand *place = &t->places[factor->id];
  bool is_transposed = place->view.rank == 2 && place->view.strides[1] > 1;
  if (is_transposed && t->read_counts[factor->id] >= MANY) *place = copy_of(t, factor);
}

static void trace_product(tracer *t, const oar_op *op) {
  if (t->target->fusion.matmul_epilogues) share_transpose(t, op);
  if (t->arena->failed) return;
  oar_operand places[] = {t->places[op->inputs[0]->id], t->places[op->inputs[1]->id]};
  oar_operand factors[2];
  for (bool settled = false; !settled;) {
    memcpy(factors, places, sizeof factors);
    oar_matmul_views(&factors[0].view, &factors[1].view);
    settled = true;
    for (int i = 0; i < 2; i++) {
      if (settle_matrix(&factors[i].view)) continue;
      places[i] = copy_of(t, op->inputs[i]);
      settled = false;
    }
    if (t->arena->failed) return;
  }
  fold_batch(&factors[0].view, &factors[1].view);
  const oar_view *right = &factors[1].view;
  oar_node *node =
      add_node(t, (oar_node){OAR_NODE_MATMUL, op, .count = oar_element_count(&op->outputs[0]->type),
                             .columns = right->shape[right->rank - 1], .operand_count = 2,
                             .output_count = 1});
  for (size_t i = 0; i < 2; i++) read_operand(t, node, i, factors[i]);
  t->places[op->outputs[0]->id] = write_output(t, node, 0, op->outputs[0]);
}

static void trace_fusible(tracer *t, const oar_op *op) {
  const oar_type *visited = &op->outputs[0]->type;
  oar_node draft = {.op = op, .output_count = 1};
  if (op->def->kind == OAR_KIND_REDUCE) {
    draft.kind = visited->shape[1] == 1 ? OAR_NODE_ROW_REDUCTION : OAR_NODE_COLUMN_REDUCTION;
    visited = &op->inputs[0]->type;
    draft.columns = visited->shape[1];
  }
  draft.count = oar_element_count(visited);
  draft.operand_count = oar_operand_count(op);
  oar_node *node = add_node(t, draft);
  for (size_t i = 0; i < draft.operand_count; i++) {
    oar_operand operand = t->places[op->inputs[i]->id];
    operand.view = oar_view_broadcast(&operand.view, visited);
    read_operand(t, node, i, operand);
  }
  t->places[op->outputs[0]->id] = write_output(t, node, 0, op->outputs[0]);
}

static void trace_op(tracer *t, const oar_op *op) {
  oar_op_kind kind = op->def->kind;
  if (!op->output_count) return;
  if (kind == OAR_KIND_INPUT || kind == OAR_KIND_STATE || kind == OAR_KIND_CONSTANT) {
    t->places[op->outputs[0]->id] = source_place(t, op);
  } else if (kind == OAR_KIND_FENCE) {
    t->places[op->outputs[0]->id] = fenced_place(t, op->inputs[0]);
  } else if (kind == OAR_KIND_ALL_REDUCE) {
    trace_all_reduce(t, op);
  } else if (t->target->runs_reference_kernels || !(op->def->is_view || op->def->is_fusible)) {
    trace_alone(t, op, kind == OAR_KIND_WINDOW ? shared_place : dense_place);
  } else if (op->def->is_view) {
    t->places[op->outputs[0]->id] = view_place(t, op);
  } else if (kind == OAR_KIND_MATMUL) {
    trace_product(t, op);
  } else {
    trace_fusible(t, op);
  }
}

// What is handed out, or written to a state, must not change with the state or the caller's feeds.
static void trace_results(tracer *t, const oar_graph *graph) {
  OAR_EACH (result, graph->results) {
    oar_operand place = dense_place(t, *result);
    if (place.buffer && place.buffer->role != OAR_BUFFER_TEMPORARY) place = copy_of(t, *result);
    if (!place.buffer) return;
    oar_storage_of(&place)->is_result = true;
    OAR_PUSH(t->arena, t->flow->results, oar_storage_of(&place));
  }
  OAR_EACH (op, graph->ops) {
    if ((*op)->def->kind != OAR_KIND_UPDATE || t->arena->failed) continue;
    const oar_value *value = (*op)->inputs[1];
    oar_operand *place = &t->places[value->id];
    if (place->buffer->role == OAR_BUFFER_STATE) *place = copy_of(t, value);
  }
}

static void trace_updates(tracer *t, const oar_graph *graph) {
  oar_node *barrier = add_node(t, (oar_node){OAR_NODE_BARRIER});
  follow_failures(t, barrier);
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    if (op->def->kind != OAR_KIND_UPDATE) continue;
    int64_t count = oar_element_count(&op->inputs[0]->type);
    if (!count) continue;
    oar_node *node = add_node(
        t, (oar_node){OAR_NODE_UPDATE, op, .count = count, .operand_count = 1, .output_count = 1});
    if (!node) return;
    node->outputs[0] = oar_hash_table_get(&t->states, op->inputs[0]->op->name);
    read_operand(t, node, 0, t->places[op->inputs[1]->id]);
    precede(t, barrier, node);
    OAR_EACH (reader, node->outputs[0]->readers) precede(t, *reader, node);
  }
}

oar_domain oar_node_domain(const oar_node *node) {
  return (oar_domain){.count = node->count,
                      .columns = node->columns,
                      .product = node->kind == OAR_NODE_MATMUL ? node : NULL,
                      .reduces_rows = node->kind == OAR_NODE_ROW_REDUCTION,
                      .reduces_columns = node->kind == OAR_NODE_COLUMN_REDUCTION,
                      .commits = node->kind == OAR_NODE_UPDATE};
}

void oar_trace_dataflow(const oar_graph *graph, const oar_target *target, oar_dataflow *flow) {
  tracer t = {flow, flow->arena, target, OAR_NEW(flow->arena, oar_operand, graph->value_count)};
  t.read_counts = oar_count_uses(graph, flow->arena);
  OAR_EACH (op, graph->ops) {
    if (!t.arena->failed) trace_op(&t, *op);
  }
  if (!t.arena->failed) trace_results(&t, graph);
  if (!t.arena->failed) trace_updates(&t, graph);
}
