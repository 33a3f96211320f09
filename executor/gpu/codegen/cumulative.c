// Prints cumsum and cumprod, as calls of cumulative.cu.
#include "executor/gpu/codegen/emitter.h"

enum { ENOUGH_LINES = 1 << 14, SHORTEST_CHUNK = 256 };

// A thread goes through its chunk and over the chunks before it, so the two should be as long.
static int64_t chunk_length(oar_map fold, oar_axis_extents x) {
  if (fold != OAR_MAP_add || x.outer * x.inner >= ENOUGH_LINES) return x.size;
  int64_t length = SHORTEST_CHUNK;
  while (length * length < x.size) length *= 2;
  return oar_min(length, x.size);
}

void oar_gpu_emit_cumulative(oar_gpu_emitter *w, const oar_cumulative_kernel *kernel) {
  const oar_axis_extents x = kernel->extents;
  oar_dtype dtype = oar_buffer_dtype(kernel->result);
  oar_dtype wide = oar_is_floating(dtype) ? OAR_FLOAT64 : OAR_INT64;
  int64_t chunk = chunk_length(kernel->fold, x),
          threads = x.outer * oar_ceil_div(x.size, chunk) * x.inner;
  const char *skeleton =
      oar_gpu_format(w, "cumulative<%s, %s, I, %" PRId64 ", %" PRId64 ", %" PRId64 ", %s>",
                     oar_gpu_type_name(dtype), wide == OAR_INT64 ? "uint64_t" : "double", x.size,
                     x.inner, chunk, kernel->reverse ? "true" : "false");
  oar_gpu_subkernel part = {.buffer_count = 3, .extent = x.outer * x.size * x.inner, .lanes = 1};

  const oar_buffer *chunk_sums = chunk < x.size ? oar_gpu_add_scratch(w, threads, wide) : NULL;
  if (chunk_sums) {
    oar_gpu_begin_flat_subkernel(w, part, 0, threads);
    const char *terms = oar_gpu_input_pointer(w, kernel->x, dtype);
    oar_gpu_emit_line(w, "EACH_PACK(i, team) %s::sum_chunk(i, %s, %s);", skeleton, terms,
                      oar_gpu_output_pointer(w, chunk_sums, wide));
    oar_gpu_end_subkernel(w);
    part.stage = OAR_GPU_SECOND_PHASE;
  }

  oar_gpu_begin_flat_subkernel(w, part, 0, threads);
  const char *terms = oar_gpu_input_pointer(w, kernel->x, dtype);
  const char *result = oar_gpu_output_pointer(w, kernel->result, dtype);
  if (kernel->fold == OAR_MAP_add) {
    oar_gpu_emit_line(w, "EACH_PACK(i, team) %s::sums(i, %s, %s, %s);", skeleton, terms,
                      chunk_sums ? oar_gpu_input_pointer(w, chunk_sums, wide) : "nullptr", result);
  } else {
    oar_gpu_emit_line(w, "EACH_PACK(i, team) %s::products(i, %s, %s);", skeleton, terms, result);
  }
  oar_gpu_end_subkernel(w);
}
