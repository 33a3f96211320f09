#include "passes/print/cost.h"

#include <math.h>

static double bytes_of(const oar_operand *operand) {
  if (!operand->buffer) return 0;
  double bytes = (double)oar_dtype_size(operand->buffer->value->type.dtype);
  for (int axis = 0; axis < operand->view.rank; axis++) {
    if (operand->view.strides[axis]) bytes *= (double)operand->view.shape[axis];
  }
  return fmin(bytes, (double)operand->buffer->bytes);
}

static double total_bytes(const oar_buffer_list *buffers) {
  double bytes = 0;
  OAR_EACH (buffer, *buffers) bytes += *buffer ? (double)(*buffer)->bytes : 0;
  return bytes;
}

// A body may read only a part of a buffer. Every other kernel reads its inputs whole.
static double bytes_read(const oar_kernel *kernel) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (!body) return total_bytes(&kernel->inputs);
  double bytes = 0;
  if (kernel->kind == OAR_KERNEL_MATMUL) {
    bytes = bytes_of(&kernel->matmul.left) + bytes_of(&kernel->matmul.right);
  }
  OAR_EACH (instruction, body->code) {
    if (instruction->opcode == OAR_DO_LOAD) bytes += bytes_of(&instruction->operand);
  }
  return bytes;
}

oar_cost oar_kernel_cost(const oar_kernel *kernel) {
  const oar_op *op = kernel->op;
  return (oar_cost){.flops = op && op->def->flops ? op->def->flops(op) : 0,
                    .bytes = bytes_read(kernel) + total_bytes(&kernel->outputs)};
}
