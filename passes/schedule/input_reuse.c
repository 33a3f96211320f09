// Each store takes the first input that it may. The result's live range joins that of the input's
// memory, so a chain of kernels can work in one buffer.
#include "passes/schedule/input_reuse.h"

enum {
  MIN_BYTES = 16 << 10,   // A smaller result gains nothing.
  MAX_WAVE_KERNELS = 64,  // A larger wave is not searched, which keeps this pass linear.
};

static bool is_plain_temporary(const oar_buffer *buffer) {
  return buffer->role == OAR_BUFFER_TEMPORARY && !buffer->storage;
}

static bool is_read_beside(const oar_wave *wave, const oar_kernel *kernel,
                           const oar_buffer *memory) {
  for (const oar_kernel *other = wave->kernels; other < wave->kernels + wave->count; other++) {
    OAR_EACH (input, other->inputs) {
      if (other != kernel && *input && oar_lies_in(*input, memory)) return true;
    }
  }
  if (kernel->kind != OAR_KERNEL_MATMUL) return false;
  return oar_lies_in(kernel->matmul.left.buffer, memory) ||
         oar_lies_in(kernel->matmul.right.buffer, memory);
}

// Whether the body has finished with each element of `memory` by the time of the store.
static bool is_done_with(const oar_fused_body *body, const oar_instruction *store,
                         const oar_buffer *memory) {
  OAR_EACH (instruction, body->code) {
    const oar_operand *operand = &instruction->operand;
    if (instruction->opcode == OAR_DO_LOAD && oar_lies_in(operand->buffer, memory)) {
      bool is_aligned = oar_view_is_dense(&operand->view, store->operand.view.shape[0]) &&
                        oar_canonical_buffer(operand->buffer) == memory;
      if (instruction > store || !is_aligned) return false;
    }
    for (int k = 0; k < instruction->argument_count && instruction > store; k++) {
      const oar_instruction *argument = &body->code.items[instruction->arguments[k]];
      if (argument->opcode == OAR_DO_LOAD && oar_lies_in(argument->operand.buffer, memory))
        return false;
    }
  }
  return true;
}

static void reuse_an_input(const oar_wave *wave, const oar_kernel *kernel,
                           const oar_instruction *store) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  oar_buffer *result = store->operand.buffer;
  if (!is_plain_temporary(result) || result->bytes < MIN_BYTES) return;
  for (const oar_instruction *load = body->code.items; load < store; load++) {
    if (load->opcode != OAR_DO_LOAD) continue;
    oar_buffer *memory = (oar_buffer *)oar_canonical_buffer(load->operand.buffer);
    bool fits = memory->bytes == result->bytes &&
                oar_dtype_size(load->dtype) == oar_dtype_size(store->dtype);
    if (!fits || !is_plain_temporary(memory) || memory->last_wave != wave->index) continue;
    if (!is_done_with(body, store, memory) || is_read_beside(wave, kernel, memory)) continue;
    result->alias = OAR_ALIAS_FIXED;
    result->storage = memory;
    memory->last_wave = result->last_wave;
    return;
  }
}

void oar_reuse_inputs(oar_schedule *schedule) {
  OAR_EACH (wave, schedule->waves) {
    for (size_t i = 0; i < wave->count && wave->count <= MAX_WAVE_KERNELS; i++) {
      const oar_fused_body *body = oar_kernel_body(&wave->kernels[i]);
      if (!body) continue;
      OAR_EACH (store, body->code) {
        if (store->opcode == OAR_DO_STORE) reuse_an_input(wave, &wave->kernels[i], store);
      }
    }
  }
}
