// What the op families share: pieces of shape rules, and of schemas.
#ifndef OARLOCK_OPS_PRIMITIVE_SHAPE_INFERENCE_H_
#define OARLOCK_OPS_PRIMITIVE_SHAPE_INFERENCE_H_

#include "framework/ir/emit.h"

// A list of ops, such as `OAR_FAMILY(oar_loss_ops, &cross_entropy_op)`. families.h lists the lists.
#define OAR_FAMILY(name, ...) const oar_op_def *const name[] = {__VA_ARGS__, NULL}

#define OAR_LIST_ATTRIBUTE(key) OAR_INTS(key, NULL, 0)

static inline int64_t oar_int_attribute(const oar_op *op, const char *name) {
  return oar_op_attribute(op, name)->i;
}
static inline double oar_float_attribute(const oar_op *op, const char *name) {
  return oar_op_attribute(op, name)->f;
}
static inline bool oar_flag_attribute(const oar_op *op, const char *name) {
  return oar_op_attribute(op, name)->b;
}
static inline bool oar_attribute_is(const oar_op *op, const char *name, const char *choice) {
  return strcmp(oar_op_attribute(op, name)->s, choice) == 0;
}

// The choices of an attribute that names an element type.
extern const char *const oar_dtype_choices[];

// Copies those of an op's first `count` attributes that are set, to pass them on. Returns how many.
size_t oar_copy_attributes(const oar_op *op, size_t count, oar_attribute *copies);

// For an upgrade: whether one of the attributes that a file gives has this name.
bool oar_has_attribute(const oar_attribute *attributes, size_t count, const char *name);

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

// The faulty element. Devices report it as a double, so a huge integer is "about" that number.
oar_phrase oar_fault_value_phrase(const oar_fault *fault);
// " in row 5", or nothing for a scalar.
oar_phrase oar_fault_row_phrase(const oar_fault *fault);

// Adds a copy of `op` that reads other inputs. Returns its first output.
oar_value *oar_emit_like(oar_builder *b, const oar_op *op, oar_value *const *inputs);

void oar_identity_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads);

#endif  // OARLOCK_OPS_PRIMITIVE_SHAPE_INFERENCE_H_
