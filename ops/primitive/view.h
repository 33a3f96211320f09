// Strided views: how reshape, transpose, slice and broadcast move through memory without copying.
#ifndef OARLOCK_OPS_PRIMITIVE_VIEW_H_
#define OARLOCK_OPS_PRIMITIVE_VIEW_H_

#include "framework/ir/op_def.h"

// A tensor's place in a buffer. The offset and the strides count elements, not bytes. A broadcast
// axis has stride 0.
typedef struct {
  int rank;
  int64_t offset;
  int64_t shape[OAR_MAX_RANK], strides[OAR_MAX_RANK];
} oar_view;

// Returns the row-major view of a tensor with a static shape.
oar_view oar_view_dense(const oar_type *type);
// Returns `view`, broadcast to the shape of `to`.
oar_view oar_view_broadcast(const oar_view *view, const oar_type *to);
// Gives the view a new shape. Returns false, and changes nothing, if no strides can describe the
// result, so that the elements must be copied.
bool oar_view_reshape(oar_view *view, const int64_t *shape, int rank);
// Returns a view of the same elements in the same order, with no axes of size 1 and with
// neighbouring axes merged wherever their strides allow.
oar_view oar_view_coalesce(const oar_view *view);
// Whether the view visits the buffer's first `count` elements, in order.
bool oar_view_is_dense(const oar_view *view, int64_t count);

// Whether a coalesced view repeats one element.
static inline bool oar_view_is_uniform(const oar_view *coalesced) {
  return coalesced->rank == 0 || (coalesced->rank == 1 && coalesced->strides[0] == 0);
}

// Returns the offset in the buffer of element `index`, counted in row-major order.
static inline int64_t oar_view_locate(const oar_view *view, int64_t index) {
  int64_t offset = view->offset;
  for (int axis = view->rank - 1; axis > 0; axis--) {
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a view that has this element has no size 0.
    offset += index % view->shape[axis] * view->strides[axis];
    index /= view->shape[axis];
  }
  return view->rank ? offset + index * view->strides[0] : offset;
}

// Turns a view of a view op's input into a view of its output. Returns false if the op is a reshape
// that needs a copy.
bool oar_view_through(const oar_op *op, oar_view *view);

// Returns the part of `whole` that a `slice` or `unslice` op selects.
oar_view oar_view_slice(const oar_op *op, const oar_view *whole);

// Returns how many elements a slice of an axis takes, by Python's rules. Stores the index of the
// first in `*first`.
int64_t oar_slice_length(int64_t size, int64_t start, int64_t end, int64_t step, int64_t *first);

// Stores, for each axis of a `transpose` op's output, the input axis that it comes from.
void oar_transpose_order(const oar_op *op, int *order);

// The reference kernel of every view op.
oar_reference_kernel oar_view_reference;

#endif  // OARLOCK_OPS_PRIMITIVE_VIEW_H_
