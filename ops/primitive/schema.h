// Helpers for declaring ops, and for reading and forwarding their attributes.
#ifndef OARLOCK_OPS_PRIMITIVE_SCHEMA_H_
#define OARLOCK_OPS_PRIMITIVE_SCHEMA_H_

#include "framework/ir/builder.h"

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

// Adds a copy of `op` that reads other inputs. Returns its first output.
oar_value *oar_emit_like(oar_builder *b, const oar_op *op, oar_value *const *inputs);

#endif  // OARLOCK_OPS_PRIMITIVE_SCHEMA_H_
