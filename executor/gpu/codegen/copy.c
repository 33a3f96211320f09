// Emits concat and unslice, which copy tensors into parts of a larger one. Both have one thread for
// each vector that they write.
#include <inttypes.h>

#include "executor/gpu/codegen/emit_kernels.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"

// Seen as matrices whose rows start at the concatenated axis, each input is a band of the result's
// columns. Each is copied by a fused body of one load and one store.
void oar_gpu_emit_concat(oar_gpu_emitter *e, const oar_kernel *kernel) {
  const oar_op *op = kernel->op;
  oar_dtype dtype = op->outputs[0]->type.dtype;
  int64_t axis = oar_int_attribute(op, "axis");
  oar_axis_extents whole = oar_extents_around(&op->outputs[0]->type, axis);
  int64_t rows = whole.outer;
  int64_t first_column = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    int64_t columns = oar_extents_around(&op->inputs[i]->type, axis).size * whole.inner;
    if (!rows || !columns) continue;
    const oar_view from = {.rank = 2, .shape = {rows, columns}, .strides = {columns, 1}};
    const oar_view to = {.rank = 2,
                         .offset = first_column,
                         .shape = {rows, columns},
                         .strides = {whole.size * whole.inner, 1}};
    oar_instruction code[] = {
        {.opcode = OAR_DO_LOAD,
         .dtype = dtype,
         .operand = {.buffer = kernel->inputs.items[i], .view = oar_view_coalesce(&from)}},
        {.opcode = OAR_DO_STORE,
         .dtype = dtype,
         .argument_count = 1,
         .arguments = {0},
         .operand = {.buffer = kernel->outputs.items[0], .view = oar_view_coalesce(&to)}},
    };
    const oar_fused_body copy = {
        .code = {.items = code, .count = OAR_COUNT(code)}, .rows = rows, .columns = columns};
    oar_gpu_emit_fused_body(e, &copy, OAR_GPU_FIRST_PHASE);
    first_column += columns;
  }
}

// Emits the test of whether element i lies in the slice on one axis (kernels/indexing.cu).
static void emit_slice_test(oar_gpu_emitter *e, const oar_op *op, int axis) {
  const oar_type *type = &op->outputs[0]->type;
  oar_view along = oar_view_dense(type);
  int64_t inner = along.strides[axis];
  // Slicing a view that moves only along this axis gives the slice's first index and its step.
  for (int other = 0; other < type->rank; other++) along.strides[other] = other == axis ? 1 : 0;
  oar_view slice = oar_view_slice(op, &along);
  oar_gpu_emit_line(e,
                    "inside &= is_in_slice<I, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                    ", %" PRId64 ">(i, from);",
                    inner, type->shape[axis], slice.offset, slice.strides[axis], slice.shape[axis]);
}

// Each element of the result works out whether the slice covers it, and is zero otherwise. So the
// result is written once, and need not be cleared first.
void oar_gpu_emit_unslice(oar_gpu_emitter *e, const oar_kernel *kernel) {
  const oar_op *op = kernel->op;
  const oar_type *type = &op->outputs[0]->type;
  int64_t count = oar_element_count(type);
  if (!count) return;
  const oar_gpu_subkernel subkernel = {
      .max_buffers = op->input_count + 1, .index_bound = count, .vector_width = 1};
  oar_gpu_begin_flat_subkernel(e, subkernel, 0, count);
  oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) {");
  oar_gpu_emit_line(e, "I from = 0;");
  oar_gpu_emit_line(e, "bool inside = true;");
  for (int axis = 0; axis < type->rank; axis++) emit_slice_test(e, op, axis);
  const char *x = oar_gpu_input_pointer(e, kernel->inputs.items[0], type->dtype);
  const char *result = oar_gpu_output_pointer(e, kernel->outputs.items[0], type->dtype);
  oar_gpu_emit_line(e, "%s[i] = inside ? %s[from] : 0;", result, x);
  oar_gpu_emit_line(e, "}");
  oar_gpu_end_subkernel(e);
}
