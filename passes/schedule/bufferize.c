// Bufferization. One walk over the graph gives each value a location, which is a strided view of a
// buffer, and gives each op that computes something a node.
//
// A reshape, transpose, slice or broadcast only changes the view, and gets no node. A copy node is
// inserted wherever a consumer cannot take a view as it is, and fusion later removes most copies.
// Updates get their nodes last, behind a barrier, so that a step that fails changes no state.
#include "passes/schedule/bufferize.h"

#include "ops/primitive/attention.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/matmul.h"
#include "passes/schedule/fault_order.h"
#include "passes/schedule/indexing_nodes.h"
#include "passes/schedule/locations.h"
#include "passes/schedule/loop_buffers.h"
#include "passes/schedule/matmul_layout.h"
#include "passes/schedule/reduction_nodes.h"

// ---- Locations ----------------------------------------------------------------------------------

// As oar_dense_location(), but later consumers of the value read the copy too. This suits an image,
// which a convolution and its weight gradient both need dense.
static oar_operand shared_dense_location(oar_bufferizer *self, const oar_value *value) {
  oar_set_location(self, value, oar_dense_location(self, value));
  return self->locations[value->id];
}

// Whether the value, and each value in the chain of views that leads to it from its buffer, has
// only one use.
static bool is_only_use(const oar_bufferizer *self, const oar_value *value,
                        const oar_buffer *buffer) {
  while (self->use_counts[value->id] == 1) {
    if (value == buffer->value) return true;
    value = value->op->inputs[0];
  }
  return false;
}

// The value as a dense temporary that nothing else reads, and that may therefore lie in a bucket.
static oar_operand exclusive_location(oar_bufferizer *self, const oar_value *value) {
  oar_operand location = oar_dense_location(self, value);
  const oar_buffer *buffer = location.buffer;
  bool was_just_copied = buffer != self->locations[value->id].buffer;
  if (was_just_copied) return location;
  bool is_exclusive = oar_is_relocatable(buffer) && is_only_use(self, value, buffer);
  return is_exclusive ? location : oar_add_copy(self, value);
}

// ---- Ops that need no node ----------------------------------------------------------------------

// The states are located before the walk, so that a scatter into one knows all of its readers.
static void locate_state(oar_bufferizer *self, const oar_op *op) {
  oar_buffer *buffer = oar_hash_table_get(&self->states, op->state->name);
  if (!buffer) buffer = oar_add_buffer(self->flow, OAR_BUFFER_STATE, op->outputs[0]);
  if (!buffer) return;
  oar_dataflow_buffer_of(buffer)->latest_version = buffer;
  oar_hash_table_put(self->flow->scratch, &self->states, op->state->name, buffer);
  oar_set_location(self, op->outputs[0], oar_whole_buffer(buffer));
}

// The buffer of an input or a constant.
static oar_buffer *source_buffer(oar_bufferizer *self, const oar_op *op) {
  bool is_fed = op->def->kind == OAR_KIND_INPUT;
  return oar_add_buffer(self->flow, is_fed ? OAR_BUFFER_FEED : OAR_BUFFER_CONSTANT, op->outputs[0]);
}

// Folds a view op into its input's strides. If no strides can express it, as for some reshapes of a
// transpose, the input is copied first.
static oar_operand view_location(oar_bufferizer *self, const oar_op *op) {
  oar_operand location = self->locations[op->inputs[0]->id];
  if (oar_view_through(op, &location.view)) return location;
  location = oar_add_copy(self, op->inputs[0]);
  if (location.buffer) oar_view_through(op, &location.view);
  return location;
}

static oar_operand fenced_location(oar_bufferizer *self, const oar_value *value) {
  oar_operand location = oar_dense_location(self, value);
  if (location.buffer) oar_dataflow_buffer_of(location.buffer)->is_fenced = true;
  return location;
}

// ---- Ops that are kernels by themselves ---------------------------------------------------------

// One of the functions above that give a value as a dense buffer.
typedef oar_operand input_locator(oar_bufferizer *self, const oar_value *value);

static oar_node *add_standalone(oar_bufferizer *self, const oar_op *op, input_locator *locate) {
  // The inputs are located first, because any copies must come before the node that reads them.
  oar_operand *operands = OAR_NEW(self->flow->scratch, oar_operand, op->input_count);
  for (size_t i = 0; i < op->input_count && !oar_bufferizer_failed(self); i++) {
    if (op->inputs[i]) operands[i] = locate(self, op->inputs[i]);
  }
  return operands ? oar_add_standalone(self, op, operands) : NULL;
}

// Attention reads its inputs where they lie, so that a KV cache is not copied at each step. Only a
// matrix whose rows are not contiguous gets a copy, which the gradient's kernel then shares.
static void add_attention(oar_bufferizer *self, const oar_op *op) {
  oar_operand operands[OAR_ATTENTION_INPUT_COUNT] = {0};
  for (size_t i = 0; i < op->input_count && !oar_bufferizer_failed(self); i++) {
    if (!op->inputs[i]) continue;
    operands[i] = self->locations[op->inputs[i]->id];
    if (oar_is_attention_matrix(i) && !oar_attention_can_read(&operands[i].view)) {
      operands[i] = shared_dense_location(self, op->inputs[i]);
    }
  }
  oar_add_standalone(self, op, operands);
}

// Makes a node that communicates wait for the one before it, and for what can fail in between.
static void order_communication(oar_bufferizer *self, oar_node *node) {
  oar_order_after_faults(self->flow, self->last_all_reduce, node);
  self->last_all_reduce = node->index;
}

// An all-reduce works in place on one flat buffer, its bucket. Each input and the matching output
// become one slice of the bucket, so the input is computed straight into it and nothing is packed.
static void add_all_reduce(oar_bufferizer *self, const oar_op *op) {
  oar_node *node = add_standalone(self, op, exclusive_location);
  oar_buffer *bucket = oar_add_buffer(self->flow, OAR_BUFFER_TEMPORARY, op->outputs[0]);
  if (oar_bufferizer_failed(self)) return;

  size_t offset = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    oar_buffer *input = &oar_root_of(node->operands[i].buffer)->buffer;
    oar_buffer *output = &node->outputs[i]->buffer;
    input->alias = output->alias = OAR_ALIAS_FIXED;
    input->storage = output->storage = bucket;
    input->offset_in_storage = output->offset_in_storage = offset;
    offset += oar_aligned_bytes(output);
  }
  size_t fault_flag_bytes = oar_dtype_size(oar_buffer_dtype(bucket));  // See oar_all_reduce_kernel.
  bucket->bytes = offset + fault_flag_bytes;
  order_communication(self, node);
}

static void add_loop(oar_bufferizer *self, const oar_op *op) {
  oar_node *node = oar_add_loop_node(self, op);
  if (node && oar_op_communicates(op)) order_communication(self, node);
}

// ---- Ops that can fuse --------------------------------------------------------------------------

// The CPU's matmul repacks a transposed right operand as it goes. If many matmuls with few rows
// share that operand, as in a recurrence that is written out step by step, it is cheaper to
// transpose it once.
static void share_transpose(oar_bufferizer *self, const oar_op *matmul) {
  const oar_value *right = matmul->inputs[1];
  const oar_view *view = &self->locations[right->id].view;
  int64_t uses = (int64_t)self->use_counts[right->id];
  if (!oar_is_worth_transposing_once(&matmul->outputs[0]->type, view, uses)) return;
  oar_set_location(self, right, oar_add_copy(self, right));
}

// Sets `operands` to [batch..., M, K] and [batch..., K, N] views that BLAS can take. An input whose
// strides do not allow that is copied, and the views are then worked out again.
static void locate_matrices(oar_bufferizer *self, const oar_op *op, oar_operand operands[2]) {
  oar_operand inputs[] = {self->locations[op->inputs[0]->id], self->locations[op->inputs[1]->id]};
  bool has_copied = true;
  while (has_copied && !oar_bufferizer_failed(self)) {
    has_copied = false;
    operands[0] = inputs[0];
    operands[1] = inputs[1];
    oar_matmul_views(&operands[0].view, &operands[1].view);
    for (int i = 0; i < 2; i++) {
      if (oar_normalize_blas_strides(&operands[i].view)) continue;
      inputs[i] = oar_add_copy(self, op->inputs[i]);
      has_copied = true;
    }
  }
  if (!oar_bufferizer_failed(self)) oar_fold_batch_into_rows(&operands[0].view, &operands[1].view);
}

static void add_matmul(oar_bufferizer *self, const oar_op *op) {
  if (self->target->fusion.matmul_epilogues) share_transpose(self, op);
  oar_operand operands[2] = {0};
  locate_matrices(self, op, operands);
  if (oar_bufferizer_failed(self)) return;
  if (self->target->fusion.matmul_epilogues &&
      oar_is_worth_copying_to_fold(&operands[0].view, &operands[1].view)) {
    oar_set_location(self, op->inputs[0], oar_add_copy(self, op->inputs[0]));
    locate_matrices(self, op, operands);
    if (oar_bufferizer_failed(self)) return;
  }

  const oar_view *right = &operands[1].view;
  const oar_node matmul = {.kind = OAR_NODE_MATMUL,
                           .op = op,
                           .elements = oar_element_count(&op->outputs[0]->type),
                           .columns = right->shape[right->rank - 1],
                           .operand_count = 2,
                           .output_count = 1};
  oar_node *node = oar_add_node(self->flow, matmul);
  if (!node) return;
  for (size_t i = 0; i < 2; i++) oar_set_operand(self->flow, node, i, operands[i]);
  oar_locate_output(self, node, 0);
}

// Adds a node that runs once for each element of the op's result, to which it broadcasts its
// inputs.
static void add_elementwise(oar_bufferizer *self, const oar_op *op) {
  const oar_type *domain = &op->outputs[0]->type;
  oar_node *node = oar_add_node(self->flow, (oar_node){.kind = OAR_NODE_ELEMENTWISE,
                                                       .op = op,
                                                       .elements = oar_element_count(domain),
                                                       .operand_count = oar_operand_count(op),
                                                       .output_count = 1});
  if (!node) return;
  for (size_t i = 0; i < node->operand_count; i++) {
    oar_operand operand = self->locations[op->inputs[i]->id];
    operand.view = oar_view_broadcast(&operand.view, domain);
    oar_set_operand(self->flow, node, i, operand);
  }
  oar_locate_output(self, node, 0);
}

// ---- The walk -----------------------------------------------------------------------------------

static void add_op(oar_bufferizer *self, const oar_op *op) {
  // A state is located already. An update comes later, and any other effect runs nothing.
  if (op->state || !op->output_count) return;
  const oar_op_def *def = op->def;
  const oar_value *output = op->outputs[0];
  bool is_source = def->kind == OAR_KIND_INPUT || def->kind == OAR_KIND_CONSTANT;
  bool is_standalone = self->target->runs_reference_kernels || !(def->is_view || def->is_fusible);

  if (is_source) {
    oar_set_location(self, output, oar_whole_buffer(source_buffer(self, op)));
  } else if (def->kind == OAR_KIND_FENCE) {
    oar_set_location(self, output, fenced_location(self, op->inputs[0]));
  } else if (def->kind == OAR_KIND_ALL_REDUCE) {
    add_all_reduce(self, op);
  } else if (def->kind == OAR_KIND_LOOP) {
    add_loop(self, op);
  } else if (oar_is_attention(op) && !self->target->runs_reference_kernels) {
    add_attention(self, op);
  } else if (oar_takes_indices(op) && !self->target->runs_reference_kernels) {
    oar_add_indexing(self, op);
  } else if (is_standalone) {
    add_standalone(self, op,
                   def->kind == OAR_KIND_WINDOW ? shared_dense_location : oar_dense_location);
  } else if (def->is_view) {
    oar_set_location(self, output, view_location(self, op));
  } else if (def->kind == OAR_KIND_MATMUL) {
    add_matmul(self, op);
  } else if (def->kind == OAR_KIND_REDUCE) {
    oar_add_reduction(self, op);
  } else {
    add_elementwise(self, op);
  }
}

// Each result must be a dense temporary, so that it does not change with a state or with a feed.
static void add_result(oar_bufferizer *self, const oar_value *result) {
  oar_buffer *buffer = oar_dense_location(self, result).buffer;
  if (buffer && oar_canonical_buffer(buffer)->role != OAR_BUFFER_TEMPORARY) {
    buffer = oar_add_copy(self, result).buffer;
  }
  if (!buffer) return;
  oar_dataflow_buffer *stored = oar_dataflow_buffer_of(buffer);
  stored->is_result = true;
  OAR_PUSH(self->flow->scratch, self->flow->results, stored);
}

// Whether an update's new value is all of the state itself, as it is after scatters in place.
static bool is_written_already(const oar_bufferizer *self, const oar_op *update) {
  const oar_operand *new_value = &self->locations[update->inputs[1]->id];
  const oar_buffer *state = oar_hash_table_get(&self->states, update->inputs[0]->op->name);
  return oar_canonical_buffer(new_value->buffer) == state && oar_is_whole_buffer(new_value);
}

// If an update's new value is a view of a state, another update could overwrite that state first,
// as when two states are swapped. Such a value is copied before any update runs.
static oar_operand new_value_location(oar_bufferizer *self, const oar_op *update) {
  const oar_value *new_value = update->inputs[1];
  const oar_operand location = self->locations[new_value->id];
  return oar_lies_in_state(location.buffer) ? oar_add_copy(self, new_value) : location;
}

// An update overwrites its state in place. It therefore waits for the barrier, and for every node
// that reads what the state held until then.
static void add_update(oar_bufferizer *self, const oar_op *op, oar_operand new_value,
                       oar_node *barrier) {
  const oar_value *state = op->inputs[0];
  int64_t elements = oar_element_count(&state->type);
  if (!elements) return;
  oar_node *node = oar_add_node(self->flow, (oar_node){.kind = OAR_NODE_UPDATE,
                                                       .op = op,
                                                       .elements = elements,
                                                       .operand_count = 1,
                                                       .output_count = 1});
  if (!node) return;
  node->outputs[0] = oar_dataflow_buffer_of(oar_hash_table_get(&self->states, state->op->name));
  oar_set_operand(self->flow, node, 0, new_value);
  oar_add_edge(self->flow, barrier, node);
  const oar_dataflow_buffer *held = oar_dataflow_buffer_of(node->outputs[0]->latest_version);
  OAR_EACH (consumer, held->consumers) oar_add_edge(self->flow, *consumer, node);
}

typedef struct {
  const oar_op *op;
  oar_operand new_value;
} pending_update;

static void add_updates(oar_bufferizer *self, const oar_graph *graph) {
  OAR_LIST(pending_update) updates = {0};
  OAR_EACH (op, graph->ops) {
    if (oar_bufferizer_failed(self)) return;
    if ((*op)->def->kind != OAR_KIND_UPDATE || is_written_already(self, *op)) continue;
    const pending_update update = {.op = *op, .new_value = new_value_location(self, *op)};
    OAR_PUSH(self->flow->scratch, updates, update);
  }
  oar_node *barrier = oar_add_node(self->flow, (oar_node){.kind = OAR_NODE_BARRIER});
  if (!barrier) return;
  oar_order_after_faults(self->flow, self->last_all_reduce, barrier);
  oar_add_late_writes(self, barrier);
  OAR_EACH (update, updates) add_update(self, update->op, update->new_value, barrier);
}

static void add_ops(oar_bufferizer *self, oar_op *const *ops, size_t count) {
  for (size_t i = 0; i < count && !oar_bufferizer_failed(self); i++) add_op(self, ops[i]);
  if (!oar_bufferizer_failed(self)) oar_order_faults_after_loops(self->flow);
}

// Allocates the tables of locations and last uses. The caller then adds the uses as results.
static void find_last_uses(oar_bufferizer *self, oar_op *const *ops, size_t count,
                           size_t value_count) {
  self->locations = OAR_NEW(self->flow->scratch, oar_operand, value_count);
  self->last_uses = OAR_NEW(self->flow->scratch, size_t, value_count);
  for (size_t index = 0; index < count && !oar_bufferizer_failed(self); index++) {
    const oar_op *op = ops[index];
    // An update reads its new value at the end, and does not read the state that it names.
    bool is_update = op->def->kind == OAR_KIND_UPDATE;
    size_t use = is_update ? OAR_USED_AT_THE_END : index;
    for (size_t i = is_update ? 1 : 0; i < op->input_count; i++) {
      const oar_value *input = op->inputs[i];
      if (input && use > self->last_uses[input->id]) self->last_uses[input->id] = use;
    }
  }
}

void oar_bufferize(const oar_graph *graph, const oar_target *target, oar_dataflow *flow) {
  oar_bufferizer self = {
      .flow = flow, .target = target, .use_counts = oar_count_uses(graph, flow->scratch)};
  find_last_uses(&self, graph->ops.items, graph->ops.count, graph->value_count);
  if (oar_bufferizer_failed(&self)) return;
  OAR_EACH (result, graph->results) self.last_uses[(*result)->id] = OAR_USED_AT_THE_END;
  OAR_EACH (op, graph->ops) {
    if ((*op)->state) locate_state(&self, *op);
  }
  if (!oar_bufferizer_failed(&self)) oar_find_state_writes(&self, graph);
  add_ops(&self, graph->ops.items, graph->ops.count);
  OAR_EACH (result, graph->results) {
    if (!oar_bufferizer_failed(&self)) add_result(&self, *result);
  }
  add_updates(&self, graph);
}

void oar_bufferize_body(const oar_node *node, const oar_target *target, oar_dataflow *flow,
                        oar_loop_kernel *loop) {
  const oar_subgraph *body = oar_loop_body(node->op);
  oar_bufferizer self = {
      .flow = flow, .target = target, .use_counts = oar_count_block_uses(body, flow->scratch)};
  find_last_uses(&self, body->ops.items, body->ops.count, body->value_count);
  if (oar_bufferizer_failed(&self)) return;
  oar_locate_loop_arguments(&self, node, loop);
  add_ops(&self, body->ops.items, body->ops.count);
  oar_locate_loop_results(&self, node, loop);
}
