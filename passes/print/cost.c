// A kernel's FLOPs come from its op's definition, and its bytes from its operands and buffers.
#include "passes/print/cost.h"

#include <math.h>

// The bytes that a view covers. A broadcast axis reads the same elements again, so it adds none.
static double operand_bytes(const oar_operand *operand) {
  double bytes = (double)oar_dtype_size(oar_buffer_dtype(operand->buffer));
  for (int axis = 0; axis < operand->view.rank; axis++) {
    bool is_broadcast = operand->view.strides[axis] == 0;
    if (!is_broadcast) bytes *= (double)operand->view.shape[axis];
  }
  return fmin(bytes, (double)operand->buffer->bytes);
}

static double total_bytes(const oar_buffer_list *buffers) {
  double bytes = 0;
  OAR_EACH (buffer, *buffers) {
    if (*buffer) bytes += (double)(*buffer)->bytes;
  }
  return bytes;
}

// A gather reads only the slices that it picks, which come to no more than its result.
static double bytes_gathered(const oar_indexing_kernel *gather) {
  double picked = gather->result ? (double)gather->result->bytes : 0;
  return (double)gather->indices->bytes + fmin((double)gather->x->bytes, picked);
}

// A scatter touches only the slices that it updates. To add to them, it must read them too.
static double bytes_scattered(const oar_kernel *kernel) {
  const oar_indexing_kernel *scatter = &kernel->indexing;
  double touched = fmin((double)scatter->x->bytes, (double)scatter->updates->bytes);
  double passes = kernel->kind == OAR_KERNEL_SCATTER_ADD ? 2 : 1;
  return (double)scatter->indices->bytes + (double)scatter->updates->bytes + passes * touched;
}

static double bytes_attended(const oar_attention_kernel *attention) {
  double bytes = 0;
  for (size_t i = 0; i < OAR_ATTENTION_INPUT_COUNT; i++) {
    if (attention->inputs[i].buffer) bytes += operand_bytes(&attention->inputs[i]);
  }
  return bytes;
}

// A gather, attention or a body may read only a part of a buffer. Any other kernel counts its
// inputs in full.
static double bytes_read(const oar_kernel *kernel) {
  if (kernel->kind == OAR_KERNEL_GATHER) return bytes_gathered(&kernel->indexing);
  if (kernel->kind == OAR_KERNEL_ATTENTION || kernel->kind == OAR_KERNEL_ATTENTION_GRADIENT)
    return bytes_attended(&kernel->attention);
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (!body) return total_bytes(&kernel->inputs);
  double bytes = 0;
  if (kernel->kind == OAR_KERNEL_MATMUL) {
    bytes = operand_bytes(&kernel->matmul.left) + operand_bytes(&kernel->matmul.right);
  }
  if (kernel->kind == OAR_KERNEL_CONVOLUTION) {
    bytes =
        total_bytes(&(oar_buffer_list){.items = kernel->inputs.items, .count = OAR_WINDOW_INPUTS});
  }
  OAR_EACH (instruction, body->code) {
    if (instruction->opcode == OAR_DO_LOAD) bytes += operand_bytes(&instruction->operand);
  }
  return bytes;
}

// A double buffer may have to be copied once, at the end.
static oar_cost loop_cost(const oar_loop_kernel *loop) {
  oar_cost total = {0};
  oar_add_cost(&total, oar_cost_of_waves(&loop->waves), (double)loop->length);
  OAR_EACH (carry, loop->carries) {
    if (carry->spare) total.bytes += 2 * (double)carry->spare->bytes;
  }
  return total;
}

oar_cost oar_kernel_cost(const oar_kernel *kernel) {
  if (kernel->kind == OAR_KERNEL_LOOP) return loop_cost(&kernel->loop);
  if (oar_kernel_scatters(kernel)) return (oar_cost){.bytes = bytes_scattered(kernel)};
  const oar_op *op = kernel->op;
  return (oar_cost){.flops = op && op->def->flops ? op->def->flops(op) : 0,
                    .bytes = bytes_read(kernel) + total_bytes(&kernel->outputs)};
}

oar_cost oar_cost_of_waves(const oar_wave_list *waves) {
  oar_cost total = {0};
  OAR_EACH (wave, *waves) {
    for (size_t i = 0; i < wave->count; i++)
      oar_add_cost(&total, oar_kernel_cost(&wave->kernels[i]), 1);
  }
  return total;
}
