// Attribute values: checked against an op's schema, copied, compared and printed.
#ifndef OARLOCK_FRAMEWORK_IR_ATTRIBUTE_H_
#define OARLOCK_FRAMEWORK_IR_ATTRIBUTE_H_

#include "framework/ir/op_def.h"

// "int", "floats" and so on.
const char *oar_attribute_type_name(oar_attribute_type type);

// Copies `given` into `arena`, as the type that `def` declares.
oar_error *oar_attribute_coerce(oar_arena *arena, const oar_attribute_def *def,
                                const oar_attribute *given, oar_attribute *adopted);

// Makes an op's attribute array from those given by name and the schema's defaults.
oar_error *oar_attributes_resolve(oar_arena *arena, const oar_op_def *def,
                                  const oar_attribute *given, size_t count,
                                  const oar_attribute **resolved);

// Appends bytes that are equal for two attributes of one type just if their values are.
void oar_attribute_encode(const oar_attribute *attribute, oar_text *key);

bool oar_attribute_is_default(const oar_attribute_def *def, const oar_attribute *attribute);

// For people: a long tensor is cut short.
void oar_attribute_print(const oar_attribute *attribute, oar_text *out);

#endif  // OARLOCK_FRAMEWORK_IR_ATTRIBUTE_H_
