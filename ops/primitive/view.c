// The arithmetic of strided views, which follows NumPy's.
#include "ops/primitive/view.h"

#include <string.h>

oar_view oar_view_dense(const oar_type *type) {
  oar_view view = {.rank = type->rank};
  int64_t stride = 1;
  for (int axis = type->rank; axis-- > 0;) {
    view.shape[axis] = type->shape[axis];
    view.strides[axis] = stride;
    stride *= type->shape[axis];
  }
  return view;
}

oar_view oar_view_broadcast(const oar_view *view, const oar_type *to) {
  oar_view result = {.rank = to->rank, .offset = view->offset};
  for (int axis = 0; axis < to->rank; axis++) {
    int from = axis - (to->rank - view->rank);
    result.shape[axis] = to->shape[axis];
    result.strides[axis] = from >= 0 && view->shape[from] != 1 ? view->strides[from] : 0;
  }
  return result;
}

oar_view oar_view_coalesce(const oar_view *view) {
  oar_view result = {.offset = view->offset};
  for (int axis = 0; axis < view->rank; axis++) {
    int64_t size = view->shape[axis];
    if (size == 1) continue;
    if (result.rank && result.strides[result.rank - 1] == size * view->strides[axis]) {
      result.shape[result.rank - 1] *= size;
    } else {
      result.shape[result.rank++] = size;
    }
    result.strides[result.rank - 1] = view->strides[axis];
  }
  return result;
}

bool oar_view_is_dense(const oar_view *view, int64_t count) {
  oar_view runs = oar_view_coalesce(view);
  return runs.offset == 0 && oar_product(runs.shape, runs.rank) == count &&
         (runs.rank == 0 || (runs.rank == 1 && runs.strides[0] == 1));
}

bool oar_view_reshape(oar_view *view, const int64_t *shape, int rank) {
  // Each new axis must be cut from within one run of evenly spaced elements.
  oar_view runs = oar_view_coalesce(view);
  oar_view result = {.rank = rank, .offset = view->offset};
  bool empty = oar_product(shape, rank) == 0;
  int run = runs.rank - 1;
  for (int axis = rank; axis-- > 0;) {
    result.shape[axis] = shape[axis];
    if (shape[axis] == 1 || empty) continue;
    if (runs.shape[run] % shape[axis]) return false;
    result.strides[axis] = runs.strides[run];
    runs.strides[run] *= shape[axis];
    runs.shape[run] /= shape[axis];
    if (runs.shape[run] == 1) run--;
  }
  *view = result;
  return true;
}

int64_t oar_slice_length(int64_t size, int64_t start, int64_t end, int64_t step, int64_t *first) {
  int64_t lowest = step > 0 ? 0 : -1;
  start = oar_max(lowest, oar_min(start < 0 ? start + size : start, size + lowest));
  end = oar_max(lowest, oar_min(end < 0 ? end + size : end, size + lowest));
  int64_t span = step > 0 ? end - start : start - end;
  *first = span > 0 ? start : 0;
  int64_t stride = step > 0 ? oar_saturated_size(step) : -oar_saturated_size(step);
  return span > 0 ? oar_ceil_div(span, stride) : 0;
}

oar_view oar_view_slice(const oar_op *op, const oar_view *whole) {
  const oar_attribute *starts = oar_op_attribute(op, "starts");
  const oar_attribute *ends = oar_op_attribute(op, "ends");
  const oar_attribute *axes = oar_op_attribute(op, "axes");
  const oar_attribute *steps = oar_op_attribute(op, "steps");
  oar_view part = *whole;
  for (size_t i = 0; i < starts->count; i++) {
    int64_t axis = axes ? (axes->ints[i] + part.rank) % part.rank : (int64_t)i;
    int64_t step = steps ? steps->ints[i] : 1;
    int64_t first;
    part.shape[axis] =
        oar_slice_length(part.shape[axis], starts->ints[i], ends->ints[i], step, &first);
    part.offset += first * part.strides[axis];
    if (part.shape[axis] > 1) part.strides[axis] *= step;
  }
  return part;
}

void oar_transpose_order(const oar_op *op, int *order) {
  const oar_attribute *axes = oar_op_attribute(op, "axes");
  int rank = op->inputs[0]->type.rank;
  for (int i = 0; i < rank; i++) {
    order[i] = axes ? (int)(axes->ints[i] + rank) % rank : rank - 1 - i;
  }
}

static oar_view transposed(const oar_op *op, const oar_view *view) {
  int order[OAR_MAX_RANK] = {0};
  oar_transpose_order(op, order);
  oar_view result = *view;
  for (int axis = 0; axis < view->rank; axis++) {
    result.shape[axis] = view->shape[order[axis]];
    result.strides[axis] = view->strides[order[axis]];
  }
  return result;
}

bool oar_view_through(const oar_op *op, oar_view *view) {
  const oar_type *type = &op->outputs[0]->type;
  switch (op->def->kind) {
    case OAR_KIND_TRANSPOSE: *view = transposed(op, view); return true;
    case OAR_KIND_SLICE: *view = oar_view_slice(op, view); return true;
    case OAR_KIND_BROADCAST: *view = oar_view_broadcast(view, type); return true;
    case OAR_KIND_RESHAPE: return oar_view_reshape(view, type->shape, type->rank);
    default: return false;  // No strides describe the result of any other kind of op.
  }
}

void oar_view_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                        oar_fault *fault) {
  (void)fault;
  oar_view view = oar_view_dense(&op->inputs[0]->type);
  oar_view_through(op, &view);
  int64_t size = (int64_t)oar_dtype_size(op->outputs[0]->type.dtype);
  int64_t count = oar_element_count(&op->outputs[0]->type);
  for (int64_t i = 0; i < count; i++) {
    memcpy((char *)outputs[0] + i * size, (char *)inputs[0] + oar_view_locate(&view, i) * size,
           (size_t)size);
  }
}
