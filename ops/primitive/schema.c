// Reads and forwards the attributes of ops.
#include "ops/primitive/schema.h"

#include <string.h>

const char *const oar_dtype_choices[] = {"float32", "float64", "float16", "bfloat16", "int32",
                                         "int64",   "uint8",   "bool",    NULL};

size_t oar_copy_attributes(const oar_op *op, size_t count, oar_attribute *copies) {
  size_t set = 0;
  for (size_t i = 0; i < count; i++) {
    if (op->attributes[i].name) copies[set++] = op->attributes[i];
  }
  return set;
}

bool oar_has_attribute(const oar_attribute *attributes, size_t count, const char *name) {
  for (size_t i = 0; i < count; i++) {
    if (strcmp(attributes[i].name, name) == 0) return true;
  }
  return false;
}

oar_value *oar_emit_like(oar_builder *b, const oar_op *op, oar_value *const *inputs) {
  oar_op_add(b, oar_pending_copy(b, op, inputs));
  return oar_builder_output(b, 0);
}
