// gather, scatter_add and scatter, which read and write at indices that are data. An index may
// therefore be out of range, which fails the step.
#include "ops/primitive/indexing.h"

#include <inttypes.h>
#include <string.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/fault_phrases.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"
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

static bool indices_are_valid(const oar_op *op, const void *indices, oar_fault *fault) {
  const oar_type *type = &op->inputs[1]->type;
  int64_t size = oar_indexed_extents(op).size;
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
                     oar_indexed_extents(fault->op).size);
}

// Emits the indexing op `type`, along the axis that `op` indexes. A gather has no `updates`.
static oar_value *along_axis_of(oar_builder *b, const oar_op *op, const char *type, oar_value *x,
                                oar_value *indices, oar_value *updates) {
  oar_value *inputs[] = {x, indices, updates};
  return OAR_EMIT(b, type, .inputs = inputs, .input_count = updates ? 3 : 2,
                  .attributes = op->attributes, .attribute_count = 1);
}

// ---- gather ----

static void gather_infer(oar_builder *b, oar_op *op) {
  op->outputs[0]->type = gathered_type(b, op);
}

static void gather_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                             oar_fault *fault) {
  if (!indices_are_valid(op, inputs[1], fault)) return;
  oar_axis_extents x = oar_indexed_extents(op);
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
      along_axis_of(b, args->op, "scatter_add", zeros, args->inputs[1], args->output_grads[0]);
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

// ---- scatter_add ----

static void scatter_infer(oar_builder *b, oar_op *op) {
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
  const oar_axis_extents x = oar_indexed_extents(op);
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
  const oar_axis_extents x = oar_indexed_extents(op);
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
  input_grads[2] =
      along_axis_of(b, args->op, "gather", args->output_grads[0], args->inputs[1], NULL);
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
    .infer = scatter_infer,
    .vjp = scatter_add_vjp,
    .kind = OAR_KIND_SCATTER_ADD,
    .accumulates = true,
    .sharding = {.label = scatter_add_label, .adds_to_first_input = true},
    .reference = scatter_add_reference,
    .explain = explain_index,
    .checked_input = 1,
};

// ---- scatter ----

static void scatter_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                              oar_fault *fault) {
  if (!indices_are_valid(op, inputs[1], fault)) return;
  const oar_type *type = &op->outputs[0]->type;
  const oar_axis_extents x = oar_indexed_extents(op);
  int64_t count = oar_element_count(&op->inputs[1]->type);
  int64_t bytes = x.inner * (int64_t)oar_dtype_size(type->dtype);
  if (!oar_element_count(type)) return;
  memcpy(outputs[0], inputs[0], oar_byte_count(type));
  for (int64_t outer = 0; outer < x.outer; outer++) {
    for (int64_t i = 0; i < count; i++) {
      int64_t to = outer * x.size + index_at(op, inputs[1], i, x.size);
      memcpy((char *)outputs[0] + to * bytes, (char *)inputs[2] + (outer * count + i) * bytes,
             (size_t)bytes);
    }
  }
}

// Returns whether each index is the last to name its slice, in a shape that broadcasts against the
// updates. The indices' own positions are scattered, and then read back.
static oar_value *is_last_update(oar_builder *b, const oar_vjp_args *args) {
  oar_value *x = args->inputs[0], *indices = args->inputs[1];
  int axis = oar_axis_attribute(args->op);
  oar_value *positions =
      OAR_EMIT(b, "arange", OAR_INPUTS(OAR_EMIT(b, "size", OAR_INPUTS(indices))));
  positions = oar_reshape_like(b, positions, indices);
  oar_value *size = oar_size_along(b, x, axis);
  oar_value *table =
      OAR_EMIT(b, "broadcast_to", OAR_INPUTS(oar_int64(b, 0), oar_shape_from(b, &size, 1)));
  table = OAR_EMIT(b, "scatter", OAR_INPUTS(table, indices, positions));
  oar_value *is_last = oar_equal(b, OAR_EMIT(b, "gather", OAR_INPUTS(table, indices)), positions);
  for (int i = axis + 1; i < x->type.rank; i++) is_last = oar_expand_dims(b, is_last, -1);
  return is_last;
}

// What is overwritten gets no gradient, whether it is a slice of x or an earlier update.
static void scatter_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  oar_value *gradient = args->output_grads[0], *indices = args->inputs[1];
  if (!args->stop_gradients[0]) {
    oar_value *zeros = oar_full_like(b, args->inputs[2], 0);
    input_grads[0] = along_axis_of(b, args->op, "scatter", gradient, indices, zeros);
  }
  if (args->stop_gradients[2]) return;
  input_grads[2] = along_axis_of(b, args->op, "gather", gradient, indices, NULL);
  bool may_repeat = !oar_type_is_static(&indices->type) || oar_element_count(&indices->type) > 1;
  if (may_repeat) input_grads[2] = oar_masked(b, is_last_update(b, args), input_grads[2]);
}

// No sum of the shards' results could say which update came last.
static int scatter_label(const oar_op *op, size_t input, int axis) {
  int label = scatter_add_label(op, input, axis);
  return oar_is_contracted_axis(label) ? OAR_AXIS_MIXED : label;
}

// A state is replicated. If each replica wrote only its own samples into it, the replicas would
// have to exchange all of it, and not just the updates. So would they after a replicated scatter.
static bool scatter_takes_whole_batch(const oar_op *op, size_t input, int axis) {
  if (scatter_label(op, input, axis) == OAR_AXIS_MIXED) return true;
  if (input == OAR_INDEXED) return false;
  const oar_op *source = op->inputs[0]->op;
  while (source->def->kind == OAR_KIND_RESHAPE) source = source->inputs[0]->op;
  return source->state || source->def->kind == OAR_KIND_SCATTER;
}

static const oar_op_def scatter_op = {
    .type = "scatter",
    .visibility = OAR_VISIBILITY_STORED,
    .summary =
        "x with the updates written at the given indices along an axis. The updates go to the "
        "slices that gather would read. Of several updates to one index, the last wins.",
    .inputs = {{"x", OAR_ANY}, {"indices", OAR_INTEGER}, {"updates", OAR_ANY}},
    .outputs = {{"result"}},
    .attributes = {{OAR_INT("axis", 0), .summary = "The axis of x that is indexed."}},
    .infer = scatter_infer,
    .vjp = scatter_vjp,
    .kind = OAR_KIND_SCATTER,
    .sharding = {.label = scatter_label, .takes_whole_batch = scatter_takes_whole_batch},
    .reference = scatter_reference,
    .explain = explain_index,
    .checked_input = 1,
};

OAR_FAMILY(oar_indexing_ops, &gather_op, &scatter_add_op, &scatter_op);
