// What the passes ask of `gather`, `scatter_add` and `scatter`.
#ifndef OARLOCK_OPS_PRIMITIVE_INDEXING_H_
#define OARLOCK_OPS_PRIMITIVE_INDEXING_H_

#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"

// The inputs of the three ops. A gather has no updates.
enum { OAR_INDEXED, OAR_INDICES, OAR_UPDATES };

// Whether the op is a `scatter_add` or a `scatter`.
static inline bool oar_is_scatter(const oar_op *op) {
  return op->def->kind == OAR_KIND_SCATTER_ADD || op->def->kind == OAR_KIND_SCATTER;
}

static inline bool oar_takes_indices(const oar_op *op) {
  return op->def->kind == OAR_KIND_GATHER || oar_is_scatter(op);
}

// The static shape of x, around the indexed axis.
static inline oar_axis_extents oar_indexed_extents(const oar_op *op) {
  return oar_extents_around(&op->inputs[OAR_INDEXED]->type, oar_int_attribute(op, "axis"));
}

// Follows a value back through reshapes and the first inputs of scatters, and returns the value
// that such a chain starts from.
const oar_value *oar_scatter_chain_start(const oar_value *value);

// Whether the op's indices are known to be in range at compile time, so that it cannot fail.
bool oar_has_valid_indices(const oar_op *op);

#endif  // OARLOCK_OPS_PRIMITIVE_INDEXING_H_
