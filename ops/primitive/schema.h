// Helpers for declaring ops, and for reading and forwarding their attributes.
#ifndef OARLOCK_OPS_PRIMITIVE_SCHEMA_H_
#define OARLOCK_OPS_PRIMITIVE_SCHEMA_H_

#include "framework/ir/builder.h"

// Defines the list of a source file's ops, as in `OAR_FAMILY(oar_linear_ops, &linear_op);`. The
// registry finds the list through ops/families.h.
#define OAR_FAMILY(name, ...)            \
  extern const oar_op_def *const name[]; \
  const oar_op_def *const name[] = {__VA_ARGS__, NULL}

// Declares an attribute that is a list of integers, with no default.
#define OAR_LIST_ATTRIBUTE(key) OAR_INTS(key, NULL, 0)

// These read an attribute that is sure to be set, because it is required or has a default.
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

// Copies an op's first `count` attributes, so that a rule can forward them to another op.
// Attributes that are not set are skipped. Returns the number of copies.
size_t oar_copy_attributes(const oar_op *op, size_t count, oar_attribute *copies);

// Returns whether a list of attributes, such as an upgrade is given, has one of this name.
bool oar_has_attribute(const oar_attribute *attributes, size_t count, const char *name);

// Adds a copy of `op` that reads other inputs. Returns its first output.
oar_value *oar_emit_like(oar_builder *b, const oar_op *op, oar_value *const *inputs);

#endif  // OARLOCK_OPS_PRIMITIVE_SCHEMA_H_
