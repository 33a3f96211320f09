// The range check and the wrapping of a scatter's indices, as primitives that fuse into one kernel.
#include "passes/sparse/scatter_indices.h"

#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "passes/graph/views.h"

oar_value *oar_flat_indices(oar_builder *b, const oar_op *scatter, oar_value *indices) {
  int64_t size = oar_indexed_extents(scatter).size;
  int64_t count = oar_element_count(&scatter->inputs[OAR_INDICES]->type);
  const oar_scope outer = b->scope;
  b->scope.source_info = scatter->source_info;

  indices = oar_cast(b, indices, OAR_INT64);
  oar_value *limit = oar_int64(b, size);
  oar_value *is_too_low = oar_greater(b, oar_int64(b, -size), indices);
  oar_value *is_valid = oar_greater(b, oar_greater(b, limit, indices), is_too_low);
  indices = OAR_EMIT(b, "check", OAR_INPUTS(indices, is_valid),
                     OAR_ATTRIBUTES(OAR_STRING("subject", "index"),
                                    OAR_STRING("complaint", "is outside an axis of size {limit}"),
                                    OAR_INT("limit", size)));
  if (indices) {
    indices->op->rows = scatter->rows;
    indices->op->iteration_axes = scatter->iteration_axes;
  }

  oar_value *is_negative = oar_greater(b, oar_int64(b, 0), indices);
  indices = oar_where(b, is_negative, oar_add(b, indices, limit), indices);
  indices = oar_reshape_to(b, indices, 1, &count);
  b->scope = outer;
  return indices;
}

oar_value *oar_concat_list(oar_builder *b, oar_value_list parts, int axis) {
  if (parts.count == 1) return parts.items[0];
  return OAR_EMIT(b, "concat", .inputs = parts.items, .input_count = parts.count,
                  OAR_ATTRIBUTES(OAR_INT("axis", axis)));
}
