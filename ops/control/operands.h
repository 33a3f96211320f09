// The schema and the operand checks that the control-flow ops share.
//
// These ops hold blocks and keep their dynamic sizes, so they can be differentiated and saved as
// they are. Once the sizes are bound, passes/loops/lower_control_flow.c replaces them by
// the `loop` primitive.
#ifndef OARLOCK_OPS_CONTROL_OPERANDS_H_
#define OARLOCK_OPS_CONTROL_OPERANDS_H_

#include "framework/ir/builder.h"

#define OAR_BLOCK_ATTRIBUTE(key, text) \
  { OAR_BLOCK(key, NULL), OAR_REQUIRED, text }

#define OAR_CONTROL_OPERANDS .inputs = {{"operands", OAR_ANY, OAR_PORT_VARIADIC}}

#define OAR_CONTROL_RESULTS .outputs = {{"results", .use = OAR_PORT_VARIADIC}}

// Formats a value's type, as in "float32[2, 3]".
oar_phrase oar_operand_type_phrase(const oar_value *value);

// Whether two values have one element type, and shapes that may be equal once sizes are bound.
bool oar_types_may_match(const oar_value *a, const oar_value *b);

// Fails the builder unless `value` is a bool scalar.
void oar_require_predicate(oar_builder *b, const oar_value *value);

// Reads an attribute that counts operands, which by default are all the `available` ones. Fails the
// builder, and returns 0, unless the count lies in [least, available].
size_t oar_read_operand_count(oar_builder *b, const oar_op *op, const char *name, int64_t least,
                              size_t available);

// Returns the values' types in the graph's arena, or NULL if memory has run out.
oar_type *oar_types_of(oar_builder *b, oar_value *const *values, size_t count);

#endif  // OARLOCK_OPS_CONTROL_OPERANDS_H_
