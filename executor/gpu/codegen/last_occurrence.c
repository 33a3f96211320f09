// Emits last_occurrence as calls of the hash table in kernels/last_occurrence.cu.
#include <inttypes.h>

#include "executor/gpu/codegen/emit_kernels.h"
#include "ops/primitive/key_hash.h"

enum {
  KEYS_PER_BLOCK = 512,
  MAX_BLOCKS = 64,  // Every block reads all the keys, so a limit keeps the work linear.
};

void oar_gpu_emit_last_occurrence(oar_gpu_emitter *e, const oar_kernel *kernel) {
  int64_t count = oar_element_count(&kernel->op->inputs[0]->type);
  int bits = oar_key_table_bits(count);
  int64_t slots = (int64_t)1 << bits;
  int64_t blocks = oar_min(oar_ceil_div(count, KEYS_PER_BLOCK), MAX_BLOCKS);
  const char *instance =
      oar_gpu_format(e, "last_occurrence<%" PRId64 ", %d, %" PRId64 ">", count, bits, blocks);
  const oar_buffer *table = oar_gpu_add_scratch(e, slots, OAR_INT32);

  oar_gpu_subkernel subkernel = {.max_buffers = 3, .index_bound = slots, .vector_width = 1};
  oar_gpu_begin_flat_subkernel(e, subkernel, 0, slots);
  oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::clear(i, %s);", instance,
                    oar_gpu_output_pointer(e, table, OAR_INT32));
  oar_gpu_end_subkernel(e);

  subkernel.phase = OAR_GPU_SECOND_PHASE;
  subkernel.blocks = blocks;
  oar_gpu_begin_subkernel(e, subkernel);
  const char *keys = oar_gpu_input_pointer(e, kernel->inputs.items[0], OAR_INT64);
  const char *entries = oar_gpu_output_pointer(e, table, OAR_INT32);
  const char *positions = oar_gpu_output_pointer(e, kernel->outputs.items[0], OAR_INT64);
  oar_gpu_emit_line(e, "%s::find(block, %s, %s, %s);", instance, keys, entries, positions);
  oar_gpu_end_subkernel(e);
}
