// Emits gather, and the sort-based scatter-add, as calls of kernels/indexing.cu.
#include <inttypes.h>

#include "executor/gpu/codegen/emit_kernels.h"
#include "executor/gpu/codegen/expressions.h"
#include "executor/gpu/kernels/tiling.h"

static const char *input(oar_gpu_emitter *e, const oar_buffer *buffer) {
  return oar_gpu_input_pointer(e, buffer, oar_buffer_dtype(buffer));
}

static const char *output(oar_gpu_emitter *e, const oar_buffer *buffer) {
  return oar_gpu_output_pointer(e, buffer, oar_buffer_dtype(buffer));
}

static const char *template_instance(oar_gpu_emitter *e, const oar_indexing_kernel *kernel) {
  return oar_gpu_format(e, "indexing<I, V, %" PRId64 ", %" PRId64 ", %" PRId64 ">",
                        kernel->extents.size, kernel->extents.inner, kernel->index_count);
}

static int64_t elements_of_x(const oar_indexing_kernel *kernel) {
  return kernel->extents.outer * kernel->extents.size * kernel->extents.inner;
}

// Returns the size of a gather's result, or of a scatter's updates.
static int64_t indexed_elements(const oar_indexing_kernel *kernel) {
  return kernel->extents.outer * kernel->index_count * kernel->extents.inner;
}

static oar_gpu_subkernel subkernel_for(const oar_indexing_kernel *kernel) {
  int64_t bound = oar_max(elements_of_x(kernel), indexed_elements(kernel));
  // Even if those tensors are empty, the template's sizes must fit in the index type.
  bound = oar_max(bound, kernel->index_count);
  bound = oar_max(bound, oar_max(kernel->extents.size, kernel->extents.inner));
  return (oar_gpu_subkernel){.max_buffers = kernel->updates ? 4 : 3,
                             .index_bound = bound,
                             .vector_width = oar_gpu_vector_width(kernel->extents.inner)};
}

// The indices are checked by a subkernel of their own, because the result may be empty.
static void emit_index_check(oar_gpu_emitter *e, const oar_indexing_kernel *kernel) {
  if (!kernel->index_count) return;
  oar_gpu_subkernel subkernel = subkernel_for(kernel);
  subkernel.vector_width = 1;
  oar_gpu_begin_flat_subkernel(e, subkernel, 0, kernel->index_count);
  oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::check(i, %s, status, %s);",
                    template_instance(e, kernel), input(e, kernel->indices),
                    oar_gpu_fault_site(e, e->kernel->op));
  oar_gpu_end_subkernel(e);
}

void oar_gpu_emit_gather(oar_gpu_emitter *e, const oar_indexing_kernel *kernel) {
  emit_index_check(e, kernel);
  if (!indexed_elements(kernel)) return;
  oar_gpu_begin_flat_subkernel(e, subkernel_for(kernel), 0, indexed_elements(kernel));
  const char *x = input(e, kernel->x);
  const char *indices = input(e, kernel->indices);
  const char *result = output(e, kernel->result);
  oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::gather(i, %s, %s, %s);",
                    template_instance(e, kernel), x, indices, result);
  oar_gpu_end_subkernel(e);
}

// Emits one block to sort each run of the indices. Returns the scratch buffer of sorted keys.
static const oar_buffer *emit_sort(oar_gpu_emitter *e, const oar_indexing_kernel *kernel,
                                   int64_t run_length) {
  oar_gpu_subkernel subkernel = subkernel_for(kernel);
  subkernel.blocks = oar_ceil_div(kernel->index_count, run_length);
  const oar_buffer *sorted = oar_gpu_add_scratch(e, subkernel.blocks * run_length, OAR_INT64);
  if (!kernel->index_count) return sorted;
  oar_gpu_begin_subkernel(e, subkernel);
  const char *indices = input(e, kernel->indices);
  const char *keys = oar_gpu_output_pointer(e, sorted, OAR_INT64);
  oar_gpu_emit_line(e, "%s::sort_run<%" PRId64 ">(block, %s, sort_keys, %s);",
                    template_instance(e, kernel), run_length, indices, keys);
  oar_gpu_end_subkernel(e);
  return sorted;
}

void oar_gpu_emit_scatter_add(oar_gpu_emitter *e, const oar_indexing_kernel *kernel) {
  emit_index_check(e, kernel);
  if (!elements_of_x(kernel)) return;
  int64_t run_length = oar_min(oar_next_power_of_two(kernel->index_count), OAR_GPU_MAX_SORT_RUN);
  const oar_buffer *sorted = emit_sort(e, kernel, run_length);

  oar_gpu_subkernel subkernel = subkernel_for(kernel);
  subkernel.phase = OAR_GPU_SECOND_PHASE;
  oar_gpu_begin_flat_subkernel(e, subkernel, 0, elements_of_x(kernel));
  oar_dtype dtype = oar_buffer_dtype(kernel->result);
  const char *x = input(e, kernel->x);
  const char *keys = oar_gpu_input_pointer(e, sorted, OAR_INT64);
  const char *updates = input(e, kernel->updates);
  const char *result = output(e, kernel->result);
  oar_gpu_emit_line(
      e, "EACH_VECTOR(i, mapping) %s::scatter_add<%" PRId64 ", %s, %s>(i, %s, %s, %s, %s);",
      template_instance(e, kernel), run_length, oar_gpu_type_name(dtype),
      oar_gpu_map_function(e, OAR_MAP_add, dtype), x, keys, updates, result);
  oar_gpu_end_subkernel(e);
}
