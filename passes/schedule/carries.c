// Coalescing, as in a register allocator: the next value takes the current one's memory if their
// live ranges in the body do not interfere. This comes after fusion and ordering, so that it
// constrains neither. A double buffer costs memory, but no time in an iteration.
#include "passes/schedule/carries.h"

#include "passes/schedule/locations.h"

// Waves count from 1 here, so that 0 means that the body never touches the buffer.
static void note_accesses(const oar_buffer_list *buffers, size_t wave) {
  OAR_EACH (buffer, *buffers) {
    if (!*buffer || oar_dataflow_buffer_of(*buffer)->is_borrowed) continue;
    oar_dataflow_buffer *root = oar_root_of(*buffer);
    if (!root->is_carried) continue;
    if (!root->first_access) root->first_access = wave;
    root->last_access = wave;
  }
}

static bool has_alias_of(const oar_buffer_list *buffers, const oar_buffer *root) {
  OAR_EACH (buffer, *buffers) {
    if (*buffer && oar_canonical_buffer(*buffer) == root) return true;
  }
  return false;
}

// Whether a kernel loads each element of `current` only before it stores that element of `next`.
static bool updates_elementwise(const oar_kernel *kernel, const oar_buffer *current,
                                const oar_buffer *next) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (!body || oar_body_reduces(body)) return false;
  if (kernel->kind == OAR_KERNEL_MATMUL) {
    if (oar_canonical_buffer(kernel->matmul.left.buffer) == current) return false;
    if (oar_canonical_buffer(kernel->matmul.right.buffer) == current) return false;
  }
  bool has_stored = false;
  OAR_EACH (instruction, body->code) {
    if (!instruction->operand.buffer) continue;
    const oar_buffer *root = oar_canonical_buffer(instruction->operand.buffer);
    if (root == current && (has_stored || !oar_is_whole_buffer(&instruction->operand)))
      return false;
    has_stored |= root == next;
  }
  return has_stored;
}

static bool interfere(const oar_loop_kernel *loop, const oar_dataflow_buffer *current,
                      const oar_dataflow_buffer *next) {
  if (!next->first_access || current->last_access < next->first_access) return false;
  if (current->last_access > next->first_access) return true;
  const oar_wave *wave = &loop->waves.items[next->first_access - 1];
  for (size_t i = 0; i < wave->count; i++) {
    const oar_kernel *kernel = &wave->kernels[i];
    if (!has_alias_of(&kernel->inputs, &current->buffer)) continue;
    if (!updates_elementwise(kernel, &current->buffer, &next->buffer)) return true;
  }
  return false;
}

static void lay_over(oar_buffer *buffer, oar_buffer *storage) {
  buffer->alias = OAR_ALIAS_FIXED;
  buffer->storage = storage;
}

static void alternate(oar_buffer *buffer, oar_buffer *even, oar_buffer *odd,
                      oar_loop_kernel *loop) {
  buffer->alias = OAR_ALIAS_ALTERNATING;
  buffer->storage = even;
  buffer->odd_storage = odd;
  buffer->loop = loop;
}

void oar_place_carries(const oar_dataflow *body, const oar_target *target, oar_loop_kernel *loop) {
  for (size_t wave = 0; wave < loop->waves.count; wave++) {
    for (size_t i = 0; i < loop->waves.items[wave].count; i++) {
      const oar_kernel *kernel = &loop->waves.items[wave].kernels[i];
      note_accesses(&kernel->inputs, wave + 1);
      note_accesses(&kernel->outputs, wave + 1);
    }
  }
  OAR_EACH (carry, loop->carries) {
    oar_dataflow_buffer *current = oar_root_of(carry->current), *next = oar_root_of(carry->next);
    if (next == current || (target->optimize && !interfere(loop, current, next))) {
      lay_over(&current->buffer, carry->last);
      lay_over(&next->buffer, carry->last);
    } else {
      carry->spare = oar_add_buffer(body, OAR_BUFFER_TEMPORARY, carry->last->value);
      alternate(&current->buffer, carry->last, carry->spare, loop);
      alternate(&next->buffer, carry->spare, carry->last, loop);
    }
  }
}
