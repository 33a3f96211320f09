// The shape rule and the reference kernel of the elementwise primitives, from the table in
// scalar_maps.h.
#include "ops/primitive/map.h"

#include <math.h>

#include "framework/ir/philox.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/view.h"

#define OAR_MATH(function) function
#define CASE(name, arity, expression) \
  case OAR_MAP_##name: return expression;

double oar_map_floats(oar_map map, double a, double b, double c) {
  typedef double T;
  switch (map) {
    OAR_FLOATING_MAPS(CASE)
    OAR_COMPARISONS(CASE)
    OAR_SELECTIONS(CASE)
    default: return NAN;  // No schema lets floats reach a map that has no floating row.
  }
}

// No schema lets integers reach a map that has no integer row, so the default is never taken.
#define DEFINE_INTEGER_MAP(function, type, unsigned_type)        \
  static int64_t function(oar_map map, type a, type b, type c) { \
    typedef type T;                                              \
    typedef unsigned_type U;                                     \
    switch (map) {                                               \
      OAR_INTEGER_MAPS(CASE)                                     \
      OAR_COMPARISONS(CASE)                                      \
      OAR_SELECTIONS(CASE)                                       \
      OAR_PHILOX_MAPS(CASE)                                      \
      default: return 0;                                         \
    }                                                            \
  }

DEFINE_INTEGER_MAP(map_int64, int64_t, uint64_t)
DEFINE_INTEGER_MAP(map_int32, int32_t, uint32_t)
DEFINE_INTEGER_MAP(map_uint8, uint8_t, uint8_t)

int64_t oar_map_ints(oar_map map, oar_dtype dtype, int64_t a, int64_t b, int64_t c) {
  if (dtype == OAR_INT64) return map_int64(map, a, b, c);
  if (dtype == OAR_INT32) return map_int32(map, (int32_t)a, (int32_t)b, (int32_t)c);
  return map_uint8(map, (uint8_t)a, (uint8_t)b, (uint8_t)c);
}

double oar_map_identity(oar_map map, oar_dtype dtype) {
  // Storing an infinity in an integer type saturates.
  if (map == OAR_MAP_maximum) return dtype == OAR_BOOL ? 0 : -INFINITY;
  return map == OAR_MAP_minimum ? INFINITY : 0;
}

void oar_map_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                       oar_fault *fault) {
  (void)fault;
  const oar_type *result = &op->outputs[0]->type;
  oar_dtype dtype = op->inputs[op->input_count - 1]->type.dtype;
  oar_map map = (oar_map)op->def->map;
  oar_view views[3];
  for (size_t k = 0; k < op->input_count; k++) {
    oar_view dense = oar_view_dense(&op->inputs[k]->type);
    oar_view broadcast = oar_view_broadcast(&dense, result);
    views[k] = oar_view_coalesce(&broadcast);
  }
  int64_t count = oar_element_count(result);
  for (int64_t i = 0; i < count; i++) {
    double floats[3] = {0};
    int64_t ints[3] = {0};
    for (size_t k = 0; k < op->input_count; k++) {
      int64_t at = oar_view_locate(&views[k], i);
      if (oar_is_floating(dtype)) {
        floats[k] = oar_load_float(op->inputs[k]->type.dtype, inputs[k], at);
      } else {
        ints[k] = oar_load_int(op->inputs[k]->type.dtype, inputs[k], at);
      }
    }
    if (oar_is_floating(dtype)) {
      oar_store_float(result->dtype, outputs[0], i,
                      oar_map_floats(map, floats[0], floats[1], floats[2]));
    } else {
      oar_store_int(result->dtype, outputs[0], i,
                    oar_map_ints(map, dtype, ints[0], ints[1], ints[2]));
    }
  }
}

// Arithmetic on sizes is followed symbolically, so that its results can serve as shapes.
static void infer_symbolic_data(oar_builder *b, oar_op *op) {
  oar_size (*operation)(oar_symbol_table *, oar_size, oar_size);
  switch (op->def->map) {
    case OAR_MAP_add: operation = oar_size_add; break;
    case OAR_MAP_subtract: operation = oar_size_subtract; break;
    case OAR_MAP_multiply: operation = oar_size_multiply; break;
    case OAR_MAP_floor_divide: operation = oar_size_divide; break;
    default: return;  // The result of any other map is ordinary data, not a size.
  }
  const oar_value *x = op->inputs[0];
  const oar_value *y = op->inputs[1];
  if (!x->symbolic_data || !y->symbolic_data) return;
  oar_size contents[OAR_MAX_RANK];
  for (int64_t i = 0; i < oar_element_count(&op->outputs[0]->type); i++) {
    contents[i] = operation(&b->graph->sizes, x->symbolic_data[i % oar_element_count(&x->type)],
                            y->symbolic_data[i % oar_element_count(&y->type)]);
  }
  oar_set_symbolic_data(b, op->outputs[0], contents);
}

bool oar_map_is_transcendental(oar_map map) {
#define ROW(name, arity, expression) [OAR_MAP_##name] = true,
  static const bool is_transcendental[OAR_MAP_COUNT] = {OAR_TRANSCENDENTAL_MAPS(ROW)};
#undef ROW
  return is_transcendental[map];
}

void oar_infer_map(oar_builder *b, oar_op *op) {
  oar_map map = (oar_map)op->def->map;
  size_t first_typed = map == OAR_MAP_where ? 1 : 0;  // The condition of `where` is a bool.
  oar_require_one_dtype(b, op, first_typed, op->input_count);
  oar_type type = op->inputs[0]->type;
  for (size_t i = 1; i < op->input_count; i++) {
    if (oar_broadcast_shapes(b, &type, &op->inputs[i]->type)) continue;
    oar_fail(b, "shapes %s and %s do not broadcast",
             oar_sizes_phrase(&b->graph->sizes, type.shape, type.rank).text,
             oar_value_shape_phrase(op->inputs[i]).text);
    return;
  }
  type.dtype = op->def->compares ? OAR_BOOL : op->inputs[op->input_count - 1]->type.dtype;
  op->outputs[0]->type = type;
  infer_symbolic_data(b, op);
}
