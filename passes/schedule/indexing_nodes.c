// Locates the operands of gathers and scatters, and decides when each write of a state runs.
#include "passes/schedule/indexing_nodes.h"

#include "ops/primitive/indexing.h"

// ---- Index checks -------------------------------------------------------------------------------

// Whether an op's indices are constants in range, or an earlier node checks them against a size
// that is no larger. A gather's gradient can thus fail only if the gather has. It comes at the end
// of the backward pass, so waiting for it would hold up every update.
static bool has_checked_indices(const oar_op *op, oar_buffer *indices) {
  const oar_node *check = oar_dataflow_buffer_of(indices)->index_check;
  if (check && oar_indexed_extents(check->op).size <= oar_indexed_extents(op).size) return true;
  return oar_has_valid_indices(op);
}

// Makes a node check its indices, or else wait for the node that does.
static void arrange_index_check(const oar_bufferizer *self, oar_node *node) {
  oar_dataflow_buffer *indices = oar_dataflow_buffer_of(node->operands[OAR_INDICES].buffer);
  node->has_checked_indices = has_checked_indices(node->op, &indices->buffer);
  if (!node->has_checked_indices) {
    indices->index_check = node;
  } else if (!oar_has_valid_indices(node->op)) {
    oar_add_edge(self->flow, indices->index_check, node);
  }
}

// ---- Gathers ------------------------------------------------------------------------------------

// A gather reads any view where it lies. A copy is cheaper only if the gather would pick more
// elements than the view has, one at a time.
static oar_operand gathered_location(oar_bufferizer *self, const oar_op *op) {
  const oar_value *x = op->inputs[OAR_INDEXED];
  bool rereads = oar_element_count(&op->outputs[0]->type) > oar_element_count(&x->type);
  return rereads ? oar_dense_location(self, x) : self->locations[x->id];
}

static void add_gather(oar_bufferizer *self, const oar_op *op) {
  oar_operand operands[2];
  operands[OAR_INDEXED] = gathered_location(self, op);
  operands[OAR_INDICES] = oar_dense_location(self, op->inputs[OAR_INDICES]);
  oar_node *node = oar_add_standalone(self, op, operands);
  if (node) arrange_index_check(self, node);
}

// Adds a gather of the rows that a scatter is about to write, and returns their buffer. Unless
// `saves_rows`, the gather only checks the indices, and the result is NULL.
static oar_buffer *gather_before(oar_bufferizer *self, const oar_op *scatter,
                                 const oar_operand *operands, bool saves_rows) {
  oar_node *node = oar_add_node(self->flow, (oar_node){.kind = OAR_NODE_STANDALONE,
                                                       .op = scatter,
                                                       .operand_count = 2,
                                                       .output_count = saves_rows ? 1 : 0});
  if (!node) return NULL;
  node->precedes_scatter = true;
  for (size_t i = 0; i < 2; i++) oar_set_operand(self->flow, node, i, operands[i]);
  arrange_index_check(self, node);
  return saves_rows ? oar_add_output(self->flow, node, 0, scatter->inputs[OAR_UPDATES]) : NULL;
}

// ---- Scatters -----------------------------------------------------------------------------------

void oar_find_state_writes(oar_bufferizer *self, const oar_graph *graph) {
  self->state_writes = OAR_NEW(self->flow->scratch, oar_state_write, graph->ops.count);
  if (!self->state_writes || !self->target->optimize) return;
  OAR_EACH (item, graph->ops) {
    const oar_op *update = *item;
    if (update->def->kind != OAR_KIND_UPDATE) continue;
    const oar_value *value = update->inputs[1], *start = oar_scatter_chain_start(value);
    if (self->locations[start->id].buffer != self->locations[update->inputs[0]->id].buffer)
      continue;
    oar_state_write write = OAR_WRITES_STATE_LATE;
    for (; value != start; value = value->op->inputs[OAR_INDEXED]) {
      if (self->use_counts[value->id] > 1) write = OAR_WRITES_STATE_EARLY;
      self->state_writes[value->op->index] = write;
    }
  }
}

// The value as a dense buffer that keeps its contents until the step ends.
static oar_operand lasting_location(oar_bufferizer *self, const oar_value *value) {
  oar_operand location = oar_dense_location(self, value);
  if (location.buffer && oar_lies_in_state(location.buffer)) location = oar_add_copy(self, value);
  if (location.buffer) oar_dataflow_buffer_of(location.buffer)->last_use = OAR_USED_AT_THE_END;
  return location;
}

// A chain leaves its state for good once one of its scatters has had to work on a copy.
static oar_state_write state_write_of(const oar_bufferizer *self, const oar_op *op) {
  oar_buffer *x = self->locations[op->inputs[OAR_INDEXED]->id].buffer;
  if (!self->state_writes || !oar_lies_in_state(x)) return OAR_WRITES_NO_STATE;
  oar_state_write write = self->state_writes[op->index];
  bool is_read_later = oar_dataflow_buffer_of(x)->last_use > op->index;
  return write == OAR_WRITES_STATE_EARLY && is_read_later ? OAR_WRITES_NO_STATE : write;
}

// Adds a scatter's node, whose result lies over its first operand. That result becomes the latest
// version of a state that it writes.
static oar_node *add_in_place(oar_bufferizer *self, const oar_op *op, const oar_operand *operands) {
  oar_node *node = oar_add_standalone(self, op, operands);
  if (!node) return NULL;
  oar_overwrite(self, node, OAR_INDEXED, 0);
  arrange_index_check(self, node);
  oar_buffer *result = &node->outputs[0]->buffer;
  if (oar_lies_in_state(result)) oar_root_of(result)->latest_version = result;
  return node;
}

static void add_early_write(oar_bufferizer *self, const oar_op *op) {
  oar_operand operands[3] = {self->locations[op->inputs[OAR_INDEXED]->id]};
  operands[OAR_INDICES] = lasting_location(self, op->inputs[OAR_INDICES]);
  operands[OAR_UPDATES] = oar_dense_location(self, op->inputs[OAR_UPDATES]);
  if (operands[OAR_UPDATES].buffer == operands[OAR_INDEXED].buffer) {
    operands[OAR_UPDATES] = oar_add_copy(self, op->inputs[OAR_UPDATES]);
  }
  if (oar_bufferizer_failed(self)) return;
  oar_buffer *old_rows = gather_before(self, op, operands, /*saves_rows=*/true);
  oar_node *node = add_in_place(self, op, operands);
  if (node) node->old_rows = old_rows;
}

static void defer_write(oar_bufferizer *self, const oar_op *op) {
  oar_late_write write = {.op = op, .operands = {self->locations[op->inputs[OAR_INDEXED]->id]}};
  write.operands[OAR_INDICES] = lasting_location(self, op->inputs[OAR_INDICES]);
  write.operands[OAR_UPDATES] = lasting_location(self, op->inputs[OAR_UPDATES]);
  if (oar_bufferizer_failed(self)) return;
  if (!has_checked_indices(op, write.operands[OAR_INDICES].buffer)) {
    gather_before(self, op, write.operands, /*saves_rows=*/false);
  }
  oar_set_location(self, op->outputs[0], write.operands[OAR_INDEXED]);
  OAR_PUSH(self->flow->scratch, self->late_writes, write);
}

static void add_scatter(oar_bufferizer *self, const oar_op *op) {
  switch (state_write_of(self, op)) {
    case OAR_WRITES_STATE_EARLY: add_early_write(self, op); return;
    case OAR_WRITES_STATE_LATE: defer_write(self, op); return;
    case OAR_WRITES_NO_STATE: break;
  }
  oar_operand operands[3];
  operands[OAR_INDEXED] = oar_overwritable_location(self, op->inputs[OAR_INDEXED], op);
  operands[OAR_INDICES] = oar_dense_location(self, op->inputs[OAR_INDICES]);
  operands[OAR_UPDATES] = oar_dense_location(self, op->inputs[OAR_UPDATES]);
  add_in_place(self, op, operands);
}

void oar_add_indexing(oar_bufferizer *self, const oar_op *op) {
  if (oar_is_scatter(op)) {
    add_scatter(self, op);
  } else {
    add_gather(self, op);
  }
}

void oar_add_late_writes(oar_bufferizer *self, oar_node *barrier) {
  OAR_EACH (write, self->late_writes) {
    oar_operand *x = &write->operands[OAR_INDEXED];
    *x = oar_whole_buffer(oar_root_of(x->buffer)->latest_version);
    oar_node *node = add_in_place(self, write->op, write->operands);
    if (!node) return;
    node->group->traits.commits = true;
    oar_add_edge(self->flow, barrier, node);
  }
}
