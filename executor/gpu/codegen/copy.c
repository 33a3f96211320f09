// Prints the ops that move data and are kernels by themselves.
#include "executor/gpu/codegen/emitter.h"
#include "ops/primitive/shape_inference.h"

static const oar_type *input_type(const oar_kernel *kernel, size_t index) {
  return &kernel->op->inputs[index]->type;
}

static const oar_type *result_type(const oar_kernel *kernel) {
  return &kernel->op->outputs[0]->type;
}

static const char *input(oar_gpu_emitter *w, const oar_kernel *kernel, size_t index) {
  return oar_gpu_input_pointer(w, kernel->inputs.items[index], input_type(kernel, index)->dtype);
}

static const char *result(oar_gpu_emitter *w, const oar_kernel *kernel) {
  return oar_gpu_output_pointer(w, kernel->outputs.items[0], result_type(kernel)->dtype);
}

static oar_gpu_subkernel part_for(const oar_kernel *kernel) {
  oar_gpu_subkernel part = {.buffer_count = kernel->op->input_count + 1, .lanes = 1};
  part.extent = oar_element_count(result_type(kernel));
  for (size_t i = 0; i < kernel->op->input_count; i++) {
    if (kernel->inputs.items[i])
      part.extent = oar_max(part.extent, oar_element_count(input_type(kernel, i)));
  }
  return part;
}

// Each input is a body that copies it to its place.
void oar_gpu_emit_concat(oar_gpu_emitter *w, const oar_kernel *kernel) {
  oar_dtype dtype = result_type(kernel)->dtype;
  int64_t axis = oar_int_attribute(kernel->op, "axis"), start = 0;
  oar_axis_extents whole = oar_extents_around(result_type(kernel), axis);
  for (size_t i = 0; i < kernel->op->input_count; i++) {
    int64_t run = oar_extents_around(input_type(kernel, i), axis).size * whole.inner;
    if (!run || !whole.outer) continue;
    oar_view from = {2, 0, {whole.outer, run}, {run, 1}};
    oar_view to = {2, start, {whole.outer, run}, {whole.size * whole.inner, 1}};
    oar_instruction body[] = {
        {OAR_DO_LOAD, dtype, .operand = {kernel->inputs.items[i], oar_view_coalesce(&from)}},
        {OAR_DO_STORE, dtype, .argument_count = 1,
         .operand = {kernel->outputs.items[0], oar_view_coalesce(&to)}},
    };
    oar_fused_body copy = {.code = {body, OAR_COUNT(body)}, .rows = whole.outer, .columns = run};
    oar_gpu_emit_fused_body(w, &copy, OAR_GPU_FIRST_PHASE);
    start += run;
  }
}

void oar_gpu_emit_unslice(oar_gpu_emitter *w, const oar_kernel *kernel) {
  const oar_type *type = result_type(kernel);
  if (!oar_element_count(type)) return;
  oar_gpu_begin_flat_subkernel(w, part_for(kernel), 0, oar_element_count(type));
  oar_gpu_emit_line(w, "EACH_PACK(i, team) {");
  oar_gpu_emit_line(w, "I from = 0;");
  oar_gpu_emit_line(w, "bool inside = true;");
  for (int axis = 0; axis < type->rank; axis++) {
    // Slicing a view that moves along this axis alone gives the first index and the step.
    oar_view along = oar_view_dense(type);
    int64_t inner = along.strides[axis];
    for (int other = 0; other < type->rank; other++) along.strides[other] = other == axis;
    oar_view slice = oar_view_slice(kernel->op, &along);
    oar_gpu_emit_line(w,
                      "inside &= is_in_slice<I, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                      ", %" PRId64 ">(i, from);",
                      inner, type->shape[axis], slice.offset, slice.strides[axis],
                      slice.shape[axis]);
  }
  const char *x = input(w, kernel, 0);
  oar_gpu_emit_line(w, "%s[i] = inside ? %s[from] : 0;", result(w, kernel), x);
  oar_gpu_emit_line(w, "}");
  oar_gpu_end_subkernel(w);
}

// What a gather and a scatter share.
typedef struct {
  oar_gpu_subkernel part;
  int64_t index_count, result_count;
  const char *skeleton;
} indexing;

// Indices are checked by a part of their own, since there may be no results.
static indexing begin_indexing(oar_gpu_emitter *w, const oar_kernel *kernel) {
  oar_axis_extents x = kernel->indexing.extents;
  indexing it = {part_for(kernel), kernel->indexing.index_count,
                 oar_element_count(result_type(kernel))};
  it.part.extent = oar_max(it.part.extent, oar_max(x.size, x.inner));
  it.skeleton = oar_gpu_format(w, "indexing<I, V, %" PRId64 ", %" PRId64 ", %" PRId64 ">", x.size,
                               x.inner, it.index_count);
  if (it.index_count) {
    oar_gpu_begin_flat_subkernel(w, it.part, 0, it.index_count);
    oar_gpu_emit_line(w, "EACH_PACK(i, team) %s::check(i, %s, ledger, %zu);", it.skeleton,
                      input(w, kernel, 1), oar_gpu_fault_index(w, kernel->op));
    oar_gpu_end_subkernel(w);
  }
  it.part.lanes = x.inner % 4 ? 1 : 4;
  return it;
}

void oar_gpu_emit_gather(oar_gpu_emitter *w, const oar_kernel *kernel) {
  indexing it = begin_indexing(w, kernel);
  if (!it.result_count) return;
  oar_gpu_begin_flat_subkernel(w, it.part, 0, it.result_count);
  const char *x = input(w, kernel, 0), *indices = input(w, kernel, 1);
  oar_gpu_emit_line(w, "EACH_PACK(i, team) %s::gather(i, %s, %s, %s);", it.skeleton, x, indices,
                    result(w, kernel));
  oar_gpu_end_subkernel(w);
}

void oar_gpu_emit_scatter_add(oar_gpu_emitter *w, const oar_kernel *kernel) {
  indexing it = begin_indexing(w, kernel);
  if (!it.result_count) return;
  int64_t run = oar_min(oar_next_power_of_two(it.index_count), OAR_GPU_MAX_SORT_RUN);
  it.part.blocks = oar_ceil_div(it.index_count, run);
  const oar_buffer *sorted = oar_gpu_add_scratch(w, it.part.blocks * run, OAR_INT64);
  if (it.index_count) {
    oar_gpu_begin_subkernel(w, it.part);
    const char *indices = input(w, kernel, 1);
    oar_gpu_emit_line(w, "%s::sort_run<%" PRId64 ">(block, %s, sort_keys, %s);", it.skeleton, run,
                      indices, oar_gpu_output_pointer(w, sorted, OAR_INT64));
    oar_gpu_end_subkernel(w);
  }

  oar_dtype dtype = result_type(kernel)->dtype;
  it.part.stage = OAR_GPU_SECOND_PHASE;
  oar_gpu_begin_flat_subkernel(w, it.part, 0, it.result_count);
  const char *x = input(w, kernel, 0), *keys = oar_gpu_input_pointer(w, sorted, OAR_INT64);
  const char *updates = input(w, kernel, 2);
  oar_gpu_emit_line(
      w, "EACH_PACK(i, team) %s::scatter_add<%" PRId64 ", %s, %s>(i, %s, %s, %s, %s);", it.skeleton,
      run, oar_gpu_type_name(dtype), oar_gpu_map_function(w, OAR_MAP_add, dtype), x, keys, updates,
      result(w, kernel));
  oar_gpu_end_subkernel(w);
}
