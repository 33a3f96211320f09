#include "passes/print/cost.h"

#include <math.h>

#include "ops/nn/attention.h"
#include "ops/primitive/window.h"

static double bytes_of(const oar_operand *operand) {
  if (!operand->buffer) return 0;
  double bytes = (double)oar_dtype_size(operand->buffer->value->type.dtype);
  for (int axis = 0; axis < operand->view.rank; axis++) {
    if (operand->view.strides[axis]) bytes *= (double)operand->view.shape[axis];
  }
  return fmin(bytes, (double)operand->buffer->bytes);
}

static double total_bytes(oar_buffer *const *buffers, size_t count) {
  double bytes = 0;
  for (size_t i = 0; i < count; i++) bytes += buffers[i] ? (double)buffers[i]->bytes : 0;
  return bytes;
}

oar_cost oar_kernel_cost(const oar_kernel *kernel) {
  oar_cost cost = {0};
  if (kernel->op) {
    cost.bytes = total_bytes(kernel->inputs, kernel->op->input_count) +
                 total_bytes(kernel->outputs, kernel->op->output_count);
  }
  if (kernel->op && oar_is_composite(kernel->op->def)) cost.flops = oar_attention_flops(kernel->op);
  if (kernel->op && kernel->op->def->kind == OAR_KIND_WINDOW) {
    const oar_window window = oar_window_of(kernel->op);
    if (window.kind == OAR_WINDOW_DOT || window.kind == OAR_WINDOW_OUTER)
      cost.flops = oar_window_flops(&window);
  }
  if (kernel->multiplies) {
    const oar_view *left = &kernel->left.view;
    cost.flops =
        2. * (double)(kernel->rows * kernel->columns) * (double)left->shape[left->rank - 1];
    cost.bytes += bytes_of(&kernel->left) + bytes_of(&kernel->right);
  }
  OAR_EACH (instruction, kernel->body) {
    const oar_buffer *buffer = instruction->operand.buffer;
    if (instruction->opcode == OAR_DO_LOAD) {
      cost.bytes += bytes_of(&instruction->operand);
    } else if (buffer) {
      cost.bytes += (double)buffer->bytes;
    }
  }
  return cost;
}
