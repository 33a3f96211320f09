// Checks the operands of control-flow ops.
#include "ops/control/operands.h"

#include <inttypes.h>

#include "ops/primitive/shape_inference.h"

oar_phrase oar_operand_type_phrase(const oar_value *value) {
  return oar_phrasef("%s%s", oar_dtype_name(value->type.dtype), oar_value_shape_phrase(value).text);
}

bool oar_types_may_match(const oar_value *a, const oar_value *b) {
  return a->type.dtype == b->type.dtype && oar_shapes_may_match(&a->type, &b->type);
}

void oar_require_predicate(oar_builder *b, const oar_value *value) {
  if (value->type.dtype == OAR_BOOL && !value->type.rank) return;
  oar_fail(b, "the condition must be a bool scalar, not %s", oar_operand_type_phrase(value).text);
}

size_t oar_read_operand_count(oar_builder *b, const oar_op *op, const char *name, int64_t least,
                              size_t available) {
  const oar_attribute *given = oar_op_attribute(op, name);
  int64_t count = given ? given->i : (int64_t)available;
  if (count >= least && count <= (int64_t)available) return (size_t)count;
  oar_fail(b, "%s is %" PRId64 ", but must be between %" PRId64 " and the %zu input%s left for it",
           name, count, least, available, available == 1 ? "" : "s");
  return 0;
}

oar_type *oar_types_of(oar_builder *b, oar_value *const *values, size_t count) {
  oar_type *types = OAR_NEW(&b->graph->arena, oar_type, count);
  for (size_t i = 0; types && i < count; i++) types[i] = values[i]->type;
  return types;
}
