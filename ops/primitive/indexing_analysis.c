// What is known of indexing at compile time: chains of scatters, and the range of indices.
#include "ops/primitive/indexing.h"

const oar_value *oar_scatter_chain_start(const oar_value *value) {
  while (oar_is_scatter(value->op) || value->op->def->kind == OAR_KIND_RESHAPE) {
    value = value->op->inputs[OAR_INDEXED];
  }
  return value;
}

static bool is_in_range(int64_t index, int64_t size) { return index >= -size && index < size; }

bool oar_has_valid_indices(const oar_op *op) {
  const oar_value *indices = op->inputs[OAR_INDICES];
  while (indices->op->def->is_view) indices = indices->op->inputs[0];
  int64_t size = oar_indexed_extents(op).size, count = oar_element_count(&indices->type);
  if (indices->op->def->kind == OAR_KIND_ARANGE) {
    const oar_op *arange = indices->op;
    int64_t first = oar_op_attribute(arange, "stop") ? oar_int_attribute(arange, "start") : 0;
    uint64_t last =
        (uint64_t)first + (uint64_t)(count - 1) * (uint64_t)oar_int_attribute(arange, "step");
    return is_in_range(first, size) && is_in_range((int64_t)last, size);
  }
  const void *data = oar_known_data(indices);
  for (int64_t i = 0; i < count; i++) {
    if (!data || !is_in_range(oar_load_int(indices->type.dtype, data, i), size)) return false;
  }
  return true;
}
