// gather and scatter_add, which read and write at indices that are data. An index may therefore be
// out of range, which fails the step.
#include <inttypes.h>
#include <string.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/fault_phrases.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/summation.h"

static oar_type gathered_type(oar_builder *b, const oar_op *op) {
  const oar_type *x = &op->inputs[0]->type;
  const oar_type *indices = &op->inputs[1]->type;
  int axis = oar_resolve_axis(b, oar_int_attribute(op, "axis"), x->rank);
  if (x->rank - 1 + indices->rank > OAR_MAX_RANK) {
    oar_fail(b, "the result would have more than %d axes", OAR_MAX_RANK);
  }
  oar_type type = {.dtype = x->dtype};
  for (int i = 0; i < x->rank && oar_builder_ok(b); i++) {
    if (i == axis) {
      for (int j = 0; j < indices->rank; j++) type.shape[type.rank++] = indices->shape[j];
    } else {
      type.shape[type.rank++] = x->shape[i];
    }
  }
  return type;
}

static oar_axis_extents indexed_axis(const oar_op *op) {
  return oar_extents_around(&op->inputs[0]->type, op->attributes[0].i);
}

static bool indices_are_valid(const oar_op *op, const void *indices, oar_fault *fault) {
  const oar_type *type = &op->inputs[1]->type;
  int64_t size = indexed_axis(op).size;
  for (int64_t i = 0; i < oar_element_count(type); i++) {
    int64_t index = oar_load_int(type->dtype, indices, i);
    if (index >= -size && index < size) continue;
    *fault = (oar_fault){.op = op, .position = i, .value = (double)index};
    return false;
  }
  return true;
}

static int64_t index_at(const oar_op *op, const void *indices, int64_t i, int64_t size) {
  int64_t index = oar_load_int(op->inputs[1]->type.dtype, indices, i);
  return index < 0 ? index + size : index;
}

static oar_phrase explain_index(const oar_fault *fault) {
  return oar_phrasef("index %s%s is outside an axis of size %" PRId64,
                     oar_fault_value_phrase(fault).text, oar_fault_row_phrase(fault).text,
                     indexed_axis(fault->op).size);
}

static void gather_infer(oar_builder *b, oar_op *op) {
  op->outputs[0]->type = gathered_type(b, op);
}

static void gather_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                             oar_fault *fault) {
  if (!indices_are_valid(op, inputs[1], fault)) return;
  oar_axis_extents x = indexed_axis(op);
  int64_t count = oar_element_count(&op->inputs[1]->type);
  int64_t bytes = x.inner * (int64_t)oar_dtype_size(op->inputs[0]->type.dtype);
  for (int64_t outer = 0; bytes && outer < x.outer; outer++) {
    for (int64_t i = 0; i < count; i++) {
      int64_t from = outer * x.size + index_at(op, inputs[1], i, x.size);
      memcpy((char *)outputs[0] + (outer * count + i) * bytes, (char *)inputs[0] + from * bytes,
             (size_t)bytes);
    }
  }
}

static void gather_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *zeros = oar_full_like(b, args->inputs[0], 0);
  input_grads[0] =
      OAR_EMIT(b, "scatter_add", OAR_INPUTS(zeros, args->inputs[1], args->output_grads[0]),
               .attributes = args->op->attributes, .attribute_count = 1);
}

// The result has the axes of x, with the indexed one replaced by the axes of the indices.
static int gather_label(const oar_op *op, size_t input, int axis) {
  int indexed = oar_axis_attribute(op);
  if (input == 1) return indexed + axis;
  if (axis == indexed) return OAR_AXIS_MIXED;
  return axis < indexed ? axis : axis - 1 + op->inputs[1]->type.rank;
}

static const oar_op_def gather_op = {
    .type = "gather",
    .summary =
        "The slices of x at the given indices along an axis, as NumPy's take. A negative index "
        "counts from the end. An index that is out of range fails the step.",
    .inputs = {{"x", OAR_ANY}, {"indices", OAR_INTEGER}},
    .outputs = {{"result"}},
    .attributes =
        {{OAR_INT("axis", 0),
          .summary =
              "The axis of x that is indexed. In the result, the axes of the indices replace it."}},
    .infer = gather_infer,
    .vjp = gather_vjp,
    .kind = OAR_KIND_GATHER,
    .widens_vjp = true,
    .sharding = {.label = gather_label},
    .reference = gather_reference,
    .explain = explain_index,
    .checked_input = 1,
};

static void scatter_add_infer(oar_builder *b, oar_op *op) {
  oar_type expected = gathered_type(b, op);
  const oar_value *updates = op->inputs[2];
  if (updates->type.dtype != expected.dtype || !oar_shapes_may_match(&expected, &updates->type)) {
    oar_fail(b, "updates must be %s%s, not %s%s", oar_dtype_name(expected.dtype),
             oar_sizes_phrase(&b->graph->sizes, expected.shape, expected.rank).text,
             oar_dtype_name(updates->type.dtype), oar_value_shape_phrase(updates).text);
  }
  op->outputs[0]->type = op->inputs[0]->type;
}

// A step allocates nothing, so the reference kernel keeps its accumulators on the stack, and works
// through the result this many elements at a time.
enum { SCATTERED_AT_ONCE = 4096 };

// Adds the updates to the elements from `first` up to `end` of the result, which is a copy of x.
static void add_updates(const oar_op *op, void *const *inputs, void *result, int64_t first,
                        int64_t end) {
  oar_dtype dtype = op->outputs[0]->type.dtype;
  const oar_axis_extents x = indexed_axis(op);
  int64_t count = oar_element_count(&op->inputs[1]->type);
  int64_t outer = first / x.inner / x.size;
  oar_accumulator sums[SCATTERED_AT_ONCE];
  memset(sums, 0, (size_t)(end - first) * sizeof *sums);
  for (int64_t i = 0; i < count; i++) {
    int64_t row = (outer * x.size + index_at(op, inputs[1], i, x.size)) * x.inner;
    for (int64_t at = oar_max(row, first); at < oar_min(row + x.inner, end); at++) {
      int64_t from = (outer * count + i) * x.inner + at - row;
      if (oar_is_floating(dtype)) {
        oar_accumulate(&sums[at - first], oar_load_float(dtype, inputs[2], from));
      } else {
        uint64_t sum = (uint64_t)oar_load_int(dtype, result, at) +
                       (uint64_t)oar_load_int(dtype, inputs[2], from);
        oar_store_int(dtype, result, at, (int64_t)sum);
      }
    }
  }
  for (int64_t at = first; at < end; at++) {
    if (!sums[at - first].terms) continue;
    double sum = oar_load_float(dtype, result, at) + oar_accumulated(&sums[at - first]);
    oar_store_float(dtype, result, at, sum);
  }
}

static void scatter_add_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                                  oar_fault *fault) {
  if (!indices_are_valid(op, inputs[1], fault)) return;
  const oar_type *type = &op->outputs[0]->type;
  const oar_axis_extents x = indexed_axis(op);
  oar_cast_elements(type->dtype, inputs[0], type->dtype, outputs[0], oar_element_count(type));
  for (int64_t outer = 0; outer < x.outer; outer++) {
    int64_t start = outer * x.size * x.inner, end = start + x.size * x.inner;
    for (int64_t first = start; first < end; first += SCATTERED_AT_ONCE) {
      add_updates(op, inputs, outputs[0], first, oar_min(first + SCATTERED_AT_ONCE, end));
    }
  }
}

static void scatter_add_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  input_grads[0] = args->output_grads[0];
  if (args->stop_gradients[2]) return;
  input_grads[2] = OAR_EMIT(b, "gather", OAR_INPUTS(args->output_grads[0], args->inputs[1]),
                            .attributes = args->op->attributes, .attribute_count = 1);
}

// The axes of the indices are contracted, both in the indices and in the updates.
static int scatter_add_label(const oar_op *op, size_t input, int axis) {
  int indexed = oar_axis_attribute(op);
  int index_rank = op->inputs[1]->type.rank;
  if (input == 0) return axis == indexed ? OAR_AXIS_MIXED : axis;
  if (input == 1) return oar_contracted_axis(axis);
  if (axis < indexed) return axis;
  if (axis < indexed + index_rank) return oar_contracted_axis(axis - indexed);
  return axis - index_rank + 1;
}

static const oar_op_def scatter_add_op = {
    .type = "scatter_add",
    .summary =
        "x with the updates added at the given indices along an axis. The updates go to the slices "
        "that gather would read. Several updates to one index are added in order.",
    .inputs = {{"x", OAR_NUMERIC}, {"indices", OAR_INTEGER}, {"updates", OAR_NUMERIC}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("axis", 0), .summary = "The axis of x that is indexed."}},
    .infer = scatter_add_infer,
    .vjp = scatter_add_vjp,
    .kind = OAR_KIND_SCATTER_ADD,
    .accumulates = true,
    .sharding = {.label = scatter_add_label, .adds_to_first_input = true},
    .reference = scatter_add_reference,
    .explain = explain_index,
    .checked_input = 1,
};

OAR_FAMILY(oar_indexing_ops, &gather_op, &scatter_add_op);
