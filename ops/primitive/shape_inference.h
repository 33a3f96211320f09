// The building blocks of shape rules: reading sizes and axes, and checking shapes.
//
// A dynamic size is a symbol until the feeds bind it. A check therefore fails only if it is sure to
// fail, and runs again once the sizes are bound. To fail means to record an error in the builder.
#ifndef OARLOCK_OPS_PRIMITIVE_SHAPE_INFERENCE_H_
#define OARLOCK_OPS_PRIMITIVE_SHAPE_INFERENCE_H_

#include "framework/ir/builder.h"

typedef struct {
  int count;
  oar_size items[OAR_MAX_RANK];
} oar_size_list;

// Reads a list of sizes or axes from the attribute input `name`, or else from the attribute of that
// name. The list is empty if neither is set.
oar_size_list oar_read_sizes(oar_builder *b, const oar_op *op, const char *name);
// Reads "shape" in the same way, as the type of a `dtype` tensor. A size may be -1 only if
// `wildcard` is true.
oar_type oar_read_shape(oar_builder *b, const oar_op *op, oar_dtype dtype, bool wildcard);

// Returns an axis in [0, rank), where a negative one counts from the end. Fails, and returns 0, if
// there is no such axis.
int oar_resolve_axis(oar_builder *b, int64_t axis, int rank);
// Returns a mask with a bit for each axis in the attribute "axis", or for every axis if the
// attribute is not set.
unsigned oar_resolve_axes(oar_builder *b, const oar_op *op, int rank);

// Fails unless inputs `first` up to `end` have one element type.
void oar_require_one_dtype(oar_builder *b, const oar_op *op, size_t first, size_t end);
// Whether the shapes are equal, or may be once their sizes are bound.
bool oar_shapes_may_match(const oar_type *a, const oar_type *b);
// Whether `from` broadcasts to `to`, or may once their sizes are bound.
bool oar_may_broadcast(const oar_type *from, const oar_type *to);
// Replaces the shape of `type` by its broadcast with `other`, by NumPy's rule. Returns false if the
// two do not broadcast.
bool oar_broadcast_shapes(oar_builder *b, oar_type *type, const oar_type *other);

// Records the elements of a small int64 scalar or vector, so that later ops can use it as a shape.
// Does nothing for any other value, or if `contents` is NULL.
void oar_set_symbolic_data(oar_builder *b, oar_value *value, const oar_size *contents);

// A tensor seen as [outer, size, inner] around one axis.
typedef struct {
  int64_t outer, size, inner;
} oar_axis_extents;
oar_axis_extents oar_extents_around(const oar_type *type, int64_t axis);

// Fails unless `number` lies in [least, most]. The message calls it `name`.
void oar_require_within(oar_builder *b, const char *name, int64_t number, int64_t least,
                        int64_t most);

// Fails if the channels cannot be divided into `groups` equal groups.
void oar_require_groups(oar_builder *b, oar_size channels, int64_t groups);

// Whether an int64 scalar that is made of sizes is certainly below a bound.
static inline bool oar_is_known_below(const oar_value *size, int64_t bound) {
  return size && size->symbolic_data && !oar_is_symbol(size->symbolic_data[0]) &&
         size->symbolic_data[0] < bound;
}

#endif  // OARLOCK_OPS_PRIMITIVE_SHAPE_INFERENCE_H_
