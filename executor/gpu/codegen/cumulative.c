// Emits cumsum and cumprod as calls of the two-level scan in kernels/cumulative.cu.
#include <inttypes.h>

#include "executor/gpu/codegen/emit_kernels.h"

enum {
  ENOUGH_LINES = 1 << 14,  // With so many lines, one thread for each keeps the GPU busy.
  MIN_CHUNK_LENGTH = 256,
};

// A thread loops over the sums of the earlier chunks and then over its own chunk. The two loops
// are shortest together when a chunk's length is about the square root of the line's.
static int64_t chunk_length(const oar_cumulative_kernel *kernel) {
  const oar_axis_extents x = kernel->extents;
  if (kernel->fold != OAR_MAP_add || x.outer * x.inner >= ENOUGH_LINES) return x.size;
  int64_t length = MIN_CHUNK_LENGTH;
  while (length * length < x.size) length *= 2;
  return oar_min(length, x.size);
}

void oar_gpu_emit_cumulative(oar_gpu_emitter *e, const oar_cumulative_kernel *kernel) {
  const oar_axis_extents x = kernel->extents;
  oar_dtype dtype = oar_buffer_dtype(kernel->result);
  oar_dtype wide = oar_is_floating(dtype) ? OAR_FLOAT64 : OAR_INT64;
  const char *accumulator = oar_is_floating(dtype) ? "double" : "uint64_t";
  int64_t length = chunk_length(kernel);
  int64_t chunks = x.outer * oar_ceil_div(x.size, length) * x.inner;
  const char *instance =
      oar_gpu_format(e, "cumulative<%s, %s, I, %" PRId64 ", %" PRId64 ", %" PRId64 ", %s>",
                     oar_gpu_type_name(dtype), accumulator, x.size, x.inner, length,
                     kernel->reverse ? "true" : "false");
  oar_gpu_subkernel subkernel = {
      .max_buffers = 3, .index_bound = x.outer * x.size * x.inner, .vector_width = 1};

  const oar_buffer *chunk_sums = length < x.size ? oar_gpu_add_scratch(e, chunks, wide) : NULL;
  if (chunk_sums) {
    oar_gpu_begin_flat_subkernel(e, subkernel, 0, chunks);
    const char *terms = oar_gpu_input_pointer(e, kernel->x, dtype);
    const char *sums = oar_gpu_output_pointer(e, chunk_sums, wide);
    oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::sum_chunk(i, %s, %s);", instance, terms,
                      sums);
    oar_gpu_end_subkernel(e);
    subkernel.phase = OAR_GPU_SECOND_PHASE;
  }

  oar_gpu_begin_flat_subkernel(e, subkernel, 0, chunks);
  const char *terms = oar_gpu_input_pointer(e, kernel->x, dtype);
  const char *result = oar_gpu_output_pointer(e, kernel->result, dtype);
  if (kernel->fold == OAR_MAP_add) {
    const char *sums = chunk_sums ? oar_gpu_input_pointer(e, chunk_sums, wide) : "nullptr";
    oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::running_sums(i, %s, %s, %s);", instance,
                      terms, sums, result);
  } else {
    oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::running_products(i, %s, %s);", instance,
                      terms, result);
  }
  oar_gpu_end_subkernel(e);
}
