// What the op families share: pieces of shape rules, and of schemas.
#ifndef OARLOCK_OPS_PRIMITIVE_SHAPE_INFERENCE_H_
#define OARLOCK_OPS_PRIMITIVE_SHAPE_INFERENCE_H_

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"

typedef struct {
  int count;
  oar_size items[OAR_MAX_RANK];
} oar_size_list;

// A list of sizes or axes, from the input of this name, or else from the attribute. Empty if
// neither is set.
oar_size_list oar_read_sizes(oar_builder *b, const oar_op *op, const char *name);
// The same as the shape of a `dtype` tensor. `wildcard` allows -1.
oar_type oar_read_shape(oar_builder *b, const oar_op *op, oar_dtype dtype, bool wildcard);

// Counts a negative axis from the end. Fails, and gives 0, if there is no such axis.
int oar_resolve_axis(oar_builder *b, int64_t axis, int rank);
// A bit for each axis in the attribute "axis", or for every axis if it is not set.
unsigned oar_resolve_axes(oar_builder *b, const oar_op *op, int rank);

// Fails unless inputs `first` up to `end` have one element type.
void oar_require_one_dtype(oar_builder *b, const oar_op *op, size_t first, size_t end);
// Whether the shapes are equal, or may be once their sizes are bound.
bool oar_shapes_may_match(const oar_type *a, const oar_type *b);
// Whether `from` broadcasts to `to`, or may.
bool oar_may_broadcast(const oar_type *from, const oar_type *to);
// Widens the shape of `type` by NumPy's rule. False if they cannot fit.
bool oar_broadcast_shapes(oar_builder *b, oar_type *type, const oar_type *other);

// Records what a small int64 value holds.
void oar_set_symbolic_data(oar_builder *b, oar_value *value, const oar_size *contents);

// A tensor seen as [outer, size, inner] around one axis.
typedef struct {
  int64_t outer, size, inner;
} oar_axis_extents;
oar_axis_extents oar_extents_around(const oar_type *type, int64_t axis);

void oar_require_within(oar_builder *b, const char *name, int64_t number, int64_t least,
                        int64_t most);

// Fails unless the channels make so many equal groups, or may.
void oar_require_groups(oar_builder *b, oar_size channels, int64_t groups);

// Whether an int64 scalar that is made of sizes is certainly below a bound.
static inline bool oar_is_known_below(const oar_value *size, int64_t bound) {
  return size && size->symbolic_data && !oar_is_symbol(size->symbolic_data[0]) &&
         size->symbolic_data[0] < bound;
}

#endif  // OARLOCK_OPS_PRIMITIVE_SHAPE_INFERENCE_H_
