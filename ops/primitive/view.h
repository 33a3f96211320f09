// Strided views: how reshape, transpose, slice and broadcast move through memory without copying.
#ifndef OARLOCK_OPS_PRIMITIVE_VIEW_H_
#define OARLOCK_OPS_PRIMITIVE_VIEW_H_

#include "framework/ir/op_def.h"

// In elements. A broadcast axis has stride 0.
typedef struct {
  int rank;
  int64_t offset;
  int64_t shape[OAR_MAX_RANK], strides[OAR_MAX_RANK];
} oar_view;

oar_view oar_view_dense(const oar_type *type);
oar_view oar_view_broadcast(const oar_view *view, const oar_type *to);
// False if the elements in the new shape are no strided view, and so must be copied.
bool oar_view_reshape(oar_view *view, const int64_t *shape, int rank);
// The same elements in the same order, with no axes of size 1 and as few others as can be.
oar_view oar_view_coalesce(const oar_view *view);
// Whether the view visits `count` elements from the start, in order.
bool oar_view_is_dense(const oar_view *view, int64_t count);

// Whether a coalesced view repeats one element.
static inline bool oar_view_is_uniform(const oar_view *coalesced) {
  return coalesced->rank == 0 || (coalesced->rank == 1 && coalesced->strides[0] == 0);
}

// Where element `index`, in row-major order, lies.
static inline int64_t oar_view_locate(const oar_view *view, int64_t index) {
  int64_t offset = view->offset;
  for (int axis = view->rank - 1; axis > 0; axis--) {
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a view that has this element has no size 0.
    offset += index % view->shape[axis] * view->strides[axis];
    index /= view->shape[axis];
  }
  return view->rank ? offset + index * view->strides[0] : offset;
}

// Turns a view of a view op's input into one of its output. False as for oar_view_reshape().
bool oar_view_through(const oar_op *op, oar_view *view);

// What a `slice` or `unslice` op selects from a view of the whole.
oar_view oar_view_slice(const oar_op *op, const oar_view *whole);

// How many elements a slice of an axis takes, by Python's rules, and the index of the first.
int64_t oar_slice_length(int64_t size, int64_t start, int64_t end, int64_t step, int64_t *first);

// Which input axis each output axis of a `transpose` is.
void oar_transpose_order(const oar_op *op, int *order);

// The reference kernel of every view op.
oar_reference_kernel oar_view_reference;

#endif  // OARLOCK_OPS_PRIMITIVE_VIEW_H_
