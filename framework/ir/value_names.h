// The names that users give to values: which names are allowed, and binding one to a value.
#ifndef OARLOCK_FRAMEWORK_IR_VALUE_NAMES_H_
#define OARLOCK_FRAMEWORK_IR_VALUE_NAMES_H_

#include "framework/ir/builder_core.h"

// Fails and returns false unless a user may choose `name`: it must be non-empty UTF-8 with no
// control characters, and must not begin with '@', which marks the runtime's own names.
bool oar_require_name(oar_builder *b, const char *name);

// Binds a name, which is copied, to a value. If the value has a name already, this adds an alias.
// Fails if the name is not allowed or belongs to another value.
void oar_name_value(oar_builder *b, const char *name, oar_value *value);

#endif  // OARLOCK_FRAMEWORK_IR_VALUE_NAMES_H_
