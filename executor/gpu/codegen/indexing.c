// Emits gather, and the sort-based scatters, as calls of kernels/indexing.cu.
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

static int64_t buffer_elements(const oar_buffer *buffer) {
  return (int64_t)(buffer->bytes / oar_dtype_size(oar_buffer_dtype(buffer)));
}

static oar_gpu_subkernel subkernel_for(const oar_indexing_kernel *kernel) {
  int64_t bound = oar_max(elements_of_x(kernel), indexed_elements(kernel));
  if (kernel->x) bound = oar_max(bound, buffer_elements(kernel->x));
  // Even if those tensors are empty, the template's sizes must fit in the index type. A merge may
  // probe beyond the last index.
  bound = oar_max(bound, 4 * kernel->index_count);
  bound = oar_max(bound, oar_max(kernel->extents.size, kernel->extents.inner));
  return (oar_gpu_subkernel){.max_buffers = 3,
                             .index_bound = bound,
                             .vector_width = oar_gpu_vector_width(kernel->extents.inner)};
}

// Opens a subkernel with a thread for each index.
static void begin_over_indices(oar_gpu_emitter *e, const oar_indexing_kernel *kernel) {
  oar_gpu_subkernel subkernel = subkernel_for(kernel);
  subkernel.vector_width = 1;
  oar_gpu_begin_flat_subkernel(e, subkernel, 0, kernel->index_count);
}

// The indices are checked by a subkernel of their own, because the result may be empty.
static void emit_index_check(oar_gpu_emitter *e, const oar_indexing_kernel *kernel) {
  if (!kernel->index_count || kernel->has_checked_indices) return;
  begin_over_indices(e, kernel);
  oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::check(i, %s, status, %s);",
                    template_instance(e, kernel), input(e, kernel->indices),
                    oar_gpu_fault_site(e, e->kernel->op));
  oar_gpu_end_subkernel(e);
}

// ---- Gather -------------------------------------------------------------------------------------

// Whether the offset and the strides of a view's first `axes` axes are multiples of `width`.
static bool keeps_alignment(const oar_view *view, int axes, int width) {
  for (int axis = 0; axis < axes; axis++) {
    if (view->strides[axis] % width) return false;
  }
  return view->offset % width == 0;
}

// Whether each vector of a gather's result is consecutive and aligned in x too.
static bool can_load_vectors(const oar_indexing_kernel *kernel, int width) {
  const oar_view *row = &kernel->row, *matrices = &kernel->matrices;
  int last = row->rank - 1;
  return last >= 0 && row->strides[last] == 1 && row->shape[last] % width == 0 &&
         keeps_alignment(row, last, width) && keeps_alignment(matrices, matrices->rank, width) &&
         kernel->row_stride % width == 0 && buffer_elements(kernel->x) % width == 0;
}

void oar_gpu_emit_gather(oar_gpu_emitter *e, const oar_indexing_kernel *kernel) {
  emit_index_check(e, kernel);
  if (!kernel->result || !indexed_elements(kernel)) return;
  oar_gpu_subkernel subkernel = subkernel_for(kernel);
  if (!can_load_vectors(kernel, subkernel.vector_width)) subkernel.vector_width = 1;
  oar_gpu_begin_flat_subkernel(e, subkernel, 0, indexed_elements(kernel));
  const char *x = input(e, kernel->x);
  const char *indices = input(e, kernel->indices);
  const char *result = output(e, kernel->result);
  int64_t inner = kernel->extents.inner;
  const char *matrix = oar_gpu_format(e, "(i / %" PRId64 "u)", kernel->index_count * inner);
  const char *column = oar_gpu_format(e, "(i %% %" PRId64 "u)", inner);
  oar_gpu_emit_line(e,
                    "EACH_VECTOR(i, mapping) %s::gather<%" PRId64 ">(i, %s, (%s) + (%s), %s, %s);",
                    template_instance(e, kernel), kernel->row_stride, x,
                    oar_gpu_offset_expression(e, &kernel->matrices, matrix),
                    oar_gpu_offset_expression(e, &kernel->row, column), indices, result);
  oar_gpu_end_subkernel(e);
}

// ---- Scatters -----------------------------------------------------------------------------------

// Emits one block to sort each run of the indices into `sorted`.
static void emit_sorted_runs(oar_gpu_emitter *e, const oar_indexing_kernel *kernel,
                             int64_t run_length, const oar_buffer *sorted) {
  oar_gpu_subkernel subkernel = subkernel_for(kernel);
  subkernel.blocks = oar_ceil_div(kernel->index_count, run_length);
  oar_gpu_begin_subkernel(e, subkernel);
  const char *indices = input(e, kernel->indices);
  const char *keys = oar_gpu_output_pointer(e, sorted, OAR_INT64);
  oar_gpu_emit_line(e, "%s::sort_run<%" PRId64 ">(block, %s, sort_keys, %s);",
                    template_instance(e, kernel), run_length, indices, keys);
  oar_gpu_end_subkernel(e);
}

// Emits a merge sort of the indices, and returns the scratch buffer of sorted keys.
static const oar_buffer *emit_sort(oar_gpu_emitter *e, const oar_indexing_kernel *kernel) {
  int64_t count = kernel->index_count;
  if (kernel->extents.size >= INT64_MAX / count) {
    oar_gpu_exceed_limit(e, "too many indices", INT64_MAX / kernel->extents.size - 1);
  }
  int64_t run_length = oar_min(oar_next_power_of_two(count), OAR_GPU_MAX_SORT_RUN);
  const oar_buffer *sorted = oar_gpu_add_scratch(e, count, OAR_INT64);
  const oar_buffer *spare = run_length < count ? oar_gpu_add_scratch(e, count, OAR_INT64) : NULL;
  emit_sorted_runs(e, kernel, run_length, sorted);
  for (; run_length < count; run_length *= 2) {
    oar_gpu_finish_kernels(e);
    begin_over_indices(e, kernel);
    const char *runs = oar_gpu_input_pointer(e, sorted, OAR_INT64);
    const char *merged = oar_gpu_output_pointer(e, spare, OAR_INT64);
    oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::merge_runs<%" PRId64 ">(i, %s, %s);",
                      template_instance(e, kernel), run_length, runs, merged);
    oar_gpu_end_subkernel(e);
    const oar_buffer *written = spare;
    spare = sorted;
    sorted = written;
  }
  return sorted;
}

void oar_gpu_emit_scatter(oar_gpu_emitter *e, const oar_indexing_kernel *kernel) {
  emit_index_check(e, kernel);
  if (!elements_of_x(kernel) || !kernel->index_count) return;
  bool sorts = kernel->index_count > 1;
  const oar_buffer *sorted = sorts ? emit_sort(e, kernel) : NULL;

  oar_gpu_subkernel subkernel = subkernel_for(kernel);
  subkernel.phase = sorts ? OAR_GPU_SECOND_PHASE : OAR_GPU_FIRST_PHASE;
  oar_gpu_begin_flat_subkernel(e, subkernel, 0, indexed_elements(kernel));
  const char *function = "scatter";
  if (e->kernel->kind == OAR_KERNEL_SCATTER_ADD) {
    oar_dtype dtype = oar_buffer_dtype(kernel->result);
    function = oar_gpu_format(e, "scatter_add<%s, %s>", oar_gpu_type_name(dtype),
                              oar_gpu_map_function(e, OAR_MAP_add, dtype));
  }
  const char *keys =
      sorts ? oar_gpu_input_pointer(e, sorted, OAR_INT64) : input(e, kernel->indices);
  const char *updates = input(e, kernel->updates);
  const char *x = output(e, kernel->result);
  oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::%s(i, %s, %s, %s);",
                    template_instance(e, kernel), function, keys, updates, x);
  oar_gpu_end_subkernel(e);
}

void oar_gpu_emit_undo(oar_gpu_emitter *e, const oar_indexing_kernel *kernel) {
  if (!elements_of_x(kernel) || !kernel->index_count) return;
  oar_gpu_begin_flat_subkernel(e, subkernel_for(kernel), 0, indexed_elements(kernel));
  oar_gpu_emit_line(e, "if (!must_undo(status, site, %zu)) return;", kernel->result->first_wave);
  const char *indices = input(e, kernel->indices);
  const char *old_rows = input(e, kernel->old_rows);
  const char *x = output(e, kernel->result);
  oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) %s::restore(i, %s, %s, %s);",
                    template_instance(e, kernel), indices, old_rows, x);
  oar_gpu_end_subkernel(e);
}
