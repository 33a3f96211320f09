// The values of op attributes: checking them against a schema, copying, comparing and printing.
#ifndef OARLOCK_FRAMEWORK_IR_ATTRIBUTE_H_
#define OARLOCK_FRAMEWORK_IR_ATTRIBUTE_H_

#include "framework/ir/op_def.h"

// Returns "int", "floats" and so on.
const char *oar_attribute_type_name(oar_attribute_type type);

// Copies `given` into `arena`, converted to the type that `def` declares. An int may stand for a
// float, one number for a list, and numbers for a tensor. A block is not copied.
oar_error *oar_attribute_coerce(oar_arena *arena, const oar_attribute_def *def,
                                const oar_attribute *given, oar_attribute *result);

// Makes an op's attribute array, in the schema's order, from the attributes that were given by name
// and the schema's defaults. It is not an error here for a required attribute to be missing.
oar_error *oar_attributes_resolve(oar_arena *arena, const oar_op_def *def,
                                  const oar_attribute *given, size_t count,
                                  const oar_attribute **resolved);

// Appends the attribute's value to a hash key. Two attributes that are not blocks give the same
// bytes exactly when their values are the same.
void oar_attribute_encode(const oar_attribute *attribute, oar_text *key);

// Whether an attribute is unset or equals its default, so that a model file can leave it out.
bool oar_attribute_is_default(const oar_attribute_def *def, const oar_attribute *attribute);

// Prints an attribute that is not a block, for a listing. A long list or tensor is cut short.
void oar_attribute_print(const oar_attribute *attribute, oar_text *out);

#endif  // OARLOCK_FRAMEWORK_IR_ATTRIBUTE_H_
