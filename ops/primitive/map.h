// What the elementwise primitives share: one shape rule and one reference kernel. Such an op is
// called a map, and applies one row of scalar_maps.h to each element.
#ifndef OARLOCK_OPS_PRIMITIVE_MAP_H_
#define OARLOCK_OPS_PRIMITIVE_MAP_H_

#include "framework/ir/builder.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/sharding.h"

// The fields of an op that applies a scalar map, with broadcasting.
#define OAR_MAP_OP(name)                                                                \
  .type = #name, .outputs = {{"result"}}, .infer = oar_infer_map, .kind = OAR_KIND_MAP, \
  .is_fusible = true, .widens_vjp = true, .sharding.label = oar_label_elementwise,      \
  .map = OAR_MAP_##name, .reference = oar_map_reference

static inline bool oar_is_map(const oar_op *op, oar_map map) {
  return op->def->kind == OAR_KIND_MAP && op->def->map == (int)map;
}

// The shape rule and the reference kernel of every map.
void oar_infer_map(oar_builder *b, oar_op *op);
oar_reference_kernel oar_map_reference;

// These apply one map to scalars, and ignore the arguments that it does not take. All floating
// types compute in float64.
double oar_map_floats(oar_map map, double a, double b, double c);
int64_t oar_map_ints(oar_map map, oar_dtype dtype, int64_t a, int64_t b, int64_t c);

// Whether the map is one of OAR_TRANSCENDENTAL_MAPS, which cost far more than an addition.
bool oar_map_is_transcendental(oar_map map);

// Returns the identity element of add, maximum or minimum: what a reduction gives for no elements.
double oar_map_identity(oar_map map, oar_dtype dtype);

// The fields of an op that compares two tensors.
#define OAR_COMPARISON_OP \
  .inputs = {{"x", OAR_ANY}, {"y", OAR_ANY}}, .no_gradient = "it gives bools", .compares = true

#endif  // OARLOCK_OPS_PRIMITIVE_MAP_H_
