// Destination passing for loops. A carried value starts in its initial value's buffer, a scanned
// row is read where it lies, and each result of the body is computed straight into its destination.
// A copy is added only where one value has two destinations, and it then fuses with its producer.
#include "passes/schedule/loop_buffers.h"

#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "passes/schedule/matmul_layout.h"

// A view of the first row of `rows`.
static oar_view first_row(const oar_view *rows) {
  oar_view row = {.rank = rows->rank - 1, .offset = rows->offset};
  for (int axis = 0; axis < row.rank; axis++) {
    row.shape[axis] = rows->shape[axis + 1];
    row.strides[axis] = rows->strides[axis + 1];
  }
  return row;
}

// Whether all the rows are the same elements, as after a broadcast.
static bool repeats_one_row(const oar_view *rows) { return rows->strides[0] == 0; }

// ---- The loop's node ----------------------------------------------------------------------------

// Each row must be dense, but the rows may lie at any distance from each other.
static oar_operand scanned_location(oar_bufferizer *self, const oar_value *value) {
  const oar_operand rows = self->locations[value->id];
  oar_view row = first_row(&rows.view);
  row.offset = 0;
  bool has_dense_rows = oar_view_is_dense(&row, oar_product(row.shape, row.rank));
  return has_dense_rows || repeats_one_row(&rows.view) ? rows : oar_add_copy(self, value);
}

// Whether an op of a body would copy or repack one of its inputs, if that were a strided view, and
// one copy before the loop is cheaper.
static bool would_copy(const oar_target *target, const oar_loop *loop, const oar_op *op,
                       size_t input, const oar_view *view) {
  if (op->def->kind == OAR_KIND_MATMUL) {
    return target->fusion.matmul_epilogues && input == 1 &&
           oar_is_worth_transposing_once(&op->outputs[0]->type, view, loop->length);
  }
  if (oar_takes_indices(op) && input == OAR_INDEXED) return false;
  bool is_kernel = op->output_count && !op->def->is_view && !op->def->is_fusible;
  return is_kernel && !oar_is_loop(op);
}

// Copies, once, the invariants that every iteration would otherwise copy.
static void pack_invariants(oar_bufferizer *self, const oar_op *op, oar_operand *operands) {
  const oar_loop loop = oar_loop_of(op);
  const oar_subgraph *body = oar_loop_body(op);
  // The index of the loop's input that each invariant argument stands for, by id. Others have 0.
  size_t *inputs = OAR_NEW(self->flow->scratch, size_t, body->value_count);
  if (!inputs) return;
  for (size_t i = loop.carried.count + loop.scanned.count; i < body->arguments.count; i++) {
    inputs[body->arguments.items[i]->id] = OAR_LOOP_OPERANDS + i;
  }
  OAR_EACH (item, body->ops) {
    const oar_op *reader = *item;
    for (size_t i = 0; i < reader->input_count && !oar_bufferizer_failed(self); i++) {
      size_t input = reader->inputs[i] ? inputs[reader->inputs[i]->id] : 0;
      if (!input || oar_is_whole_buffer(&operands[input])) continue;
      if (!would_copy(self->target, &loop, reader, i, &operands[input].view)) continue;
      operands[input] = oar_add_copy(self, op->inputs[input]);
    }
  }
}

oar_node *oar_add_loop_node(oar_bufferizer *self, const oar_op *op) {
  const oar_loop loop = oar_loop_of(op);
  oar_operand *operands = OAR_NEW(self->flow->scratch, oar_operand, op->input_count);
  if (!operands) return NULL;
  if (loop.count) operands[OAR_LOOP_COUNT] = oar_dense_location(self, loop.count);
  oar_operand *next = operands + OAR_LOOP_OPERANDS;
  OAR_EACH (value, loop.carried) *next++ = oar_overwritable_location(self, *value, op);
  OAR_EACH (value, loop.scanned) *next++ = scanned_location(self, *value);
  OAR_EACH (value, loop.invariants) *next++ = self->locations[(*value)->id];
  if (loop.length > 1) pack_invariants(self, op, operands);

  oar_node *node = oar_add_standalone(self, op, operands);
  for (size_t i = 0; node && i < loop.carried.count; i++) {
    oar_overwrite(self, node, OAR_LOOP_OPERANDS + i, i);
  }
  return node;
}

// ---- The body's arguments -----------------------------------------------------------------------

static oar_operand add_carry(const oar_bufferizer *body, const oar_value *argument,
                             oar_buffer *last, oar_loop_kernel *loop) {
  oar_buffer *current = oar_add_buffer(body->flow, OAR_BUFFER_TEMPORARY, argument);
  if (!current) return (oar_operand){0};
  oar_dataflow_buffer_of(current)->is_carried = true;
  OAR_PUSH(body->flow->schedule_arena, loop->carries,
           (oar_carry){.last = last, .current = current});
  return oar_whole_buffer(current);
}

static oar_operand add_scanned_row(const oar_bufferizer *body, const oar_value *argument,
                                   const oar_operand *rows, oar_loop_kernel *loop) {
  if (repeats_one_row(&rows->view)) {
    return (oar_operand){.buffer = rows->buffer, .view = first_row(&rows->view)};
  }
  oar_buffer *row = oar_add_buffer(body->flow, OAR_BUFFER_TEMPORARY, argument);
  if (!row) return (oar_operand){0};
  int64_t element_size = row->bytes ? (int64_t)oar_dtype_size(argument->type.dtype) : 0;
  row->alias = OAR_ALIAS_ROW;
  row->storage = rows->buffer;
  row->offset_in_storage = (size_t)(rows->view.offset * element_size);
  row->row_stride = rows->view.strides[0] * element_size;
  row->loop = loop;
  oar_dataflow_buffer_of(row)->is_borrowed = true;
  OAR_PUSH(body->flow->schedule_arena, loop->scanned, row);
  return oar_whole_buffer(row);
}

// ---- The body's results -------------------------------------------------------------------------

// The value as a whole buffer that can still be put anywhere. NULL if memory ran out.
static oar_buffer *relocatable_buffer(oar_bufferizer *body, const oar_value *value) {
  const oar_operand *location = &body->locations[value->id];
  bool is_suitable = oar_is_whole_buffer(location) && oar_is_relocatable(location->buffer);
  return is_suitable ? location->buffer : oar_add_copy(body, value).buffer;
}

static void stack_result(oar_bufferizer *body, const oar_value *result, oar_buffer *rows,
                         oar_loop_kernel *loop) {
  oar_buffer *row = relocatable_buffer(body, result);
  if (!row) return;
  oar_dataflow_buffer_of(row)->is_result = true;
  oar_buffer *root = &oar_root_of(row)->buffer;
  root->alias = OAR_ALIAS_ROW;
  root->storage = rows;
  root->row_stride = (int64_t)row->bytes;
  root->loop = loop;
  OAR_PUSH(body->flow->schedule_arena, loop->stacked, row);
}

static void carry_result(oar_bufferizer *body, const oar_value *result, oar_carry *carry) {
  const oar_operand *location = &body->locations[result->id];
  bool is_in_place =
      oar_is_whole_buffer(location) && oar_canonical_buffer(location->buffer) == carry->current;
  carry->next = is_in_place ? location->buffer : relocatable_buffer(body, result);
  if (!carry->next) return;
  oar_dataflow_buffer_of(carry->next)->is_result = true;
  oar_root_of(carry->next)->is_carried = true;
}

// ---- Before and after the body's ops ------------------------------------------------------------

// An argument that is stacked, as a residual often is, is copied to its row first of all. The body
// is then free to write over it.
void oar_locate_loop_arguments(oar_bufferizer *body, const oar_node *node, oar_loop_kernel *loop) {
  const oar_loop described = oar_loop_of(node->op);
  const oar_subgraph *block = oar_loop_body(node->op);
  size_t carried = described.carried.count;
  for (size_t i = 0; i < block->results.count; i++) {
    const oar_value *result = block->results.items[i];
    if (i < carried || oar_block_producer(block, result))
      body->last_uses[result->id] = OAR_USED_AT_THE_END;
  }

  for (size_t i = 0; i < block->arguments.count; i++) {
    const oar_value *argument = block->arguments.items[i];
    oar_operand location = node->operands[OAR_LOOP_OPERANDS + i];
    if (i < carried) {
      location = add_carry(body, argument, &node->outputs[i]->buffer, loop);
    } else if (i < carried + described.scanned.count) {
      location = add_scanned_row(body, argument, &location, loop);
    }
    oar_set_location(body, argument, location);
  }
  if (body->flow->schedule_arena->failed) body->flow->scratch->failed = true;

  for (size_t i = carried; i < block->results.count && !oar_bufferizer_failed(body); i++) {
    const oar_value *result = block->results.items[i];
    if (!oar_block_producer(block, result))
      stack_result(body, result, &node->outputs[i]->buffer, loop);
  }
}

void oar_locate_loop_results(oar_bufferizer *body, const oar_node *node, oar_loop_kernel *loop) {
  const oar_subgraph *block = oar_loop_body(node->op);
  for (size_t i = 0; i < block->results.count && !oar_bufferizer_failed(body); i++) {
    const oar_value *result = block->results.items[i];
    if (i < loop->carries.count) {
      carry_result(body, result, &loop->carries.items[i]);
    } else if (oar_block_producer(block, result)) {
      stack_result(body, result, &node->outputs[i]->buffer, loop);
    }
  }
}
