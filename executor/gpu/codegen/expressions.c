// Spells constants, casts, maps and offsets in device code.
#include "executor/gpu/codegen/expressions.h"

#include <inttypes.h>
#include <string.h>

#include "ops/primitive/map.h"

const char *oar_gpu_literal(oar_gpu_emitter *e, oar_dtype dtype, const void *element) {
  uint64_t bits = 0;
  memcpy(&bits, element, oar_dtype_size(dtype));
  if (dtype == OAR_FLOAT32) return oar_gpu_format(e, "oar_float_of(%#" PRIx64 ")", bits);
  if (dtype == OAR_FLOAT64) return oar_gpu_format(e, "DOUBLE_OF_BITS(%#" PRIx64 ")", bits);
  return oar_gpu_format(e, "(%s)%#" PRIx64, oar_gpu_type_name(dtype), bits);
}

// Returns the lowest and the highest value of an integer type, as two arguments.
static const char *integer_range(oar_dtype dtype) {
  if (dtype == OAR_UINT8) return "0, 0xff";
  if (dtype == OAR_INT32) return "-0x7fffffff - 1, 0x7fffffff";
  return "-0x7fffffffffffffff - 1, 0x7fffffffffffffff";
}

const char *oar_gpu_cast_expression(oar_gpu_emitter *e, const char *value, oar_dtype from,
                                    oar_dtype to) {
  if (oar_is_half(from)) value = oar_gpu_format(e, "oar_from_%s(%s)", oar_dtype_name(from), value);
  if (oar_is_half(to)) return oar_gpu_format(e, "oar_to_%s(%s)", oar_dtype_name(to), value);
  if (to == OAR_BOOL) return oar_gpu_format(e, "%s != 0", value);
  if (oar_is_floating(from) && !oar_is_floating(to)) {
    value = oar_gpu_format(e, "oar_truncate(%s, %s)", value, integer_range(to));
  }
  return oar_gpu_format(e, "(%s)%s", oar_gpu_type_name(to), value);
}

// Each table has the names of the maps in one family of functions, and NULL for the other maps.
#define MAP_NAME(name, arity, expression) [OAR_MAP_##name] = #name,
// clang-format off
static const char *const any_maps[OAR_MAP_COUNT] = {
    OAR_COMPARISONS(MAP_NAME) OAR_SELECTIONS(MAP_NAME)};
static const char *const floating_maps[OAR_MAP_COUNT] = {
    OAR_FLOATING_MAPS(MAP_NAME)};
static const char *const integer_maps[OAR_MAP_COUNT] = {
    OAR_INTEGER_MAPS(MAP_NAME) OAR_PHILOX_MAPS(MAP_NAME)};
// clang-format on

const char *oar_gpu_map_function(oar_gpu_emitter *e, oar_map map, oar_dtype dtype) {
  if (any_maps[map]) return oar_gpu_format(e, "any_%s", any_maps[map]);
  if (oar_is_floating(dtype) && floating_maps[map]) {
    return oar_gpu_format(e, "floating_%s", floating_maps[map]);
  }
  if (!oar_is_floating(dtype) && integer_maps[map]) {
    return oar_gpu_format(e, "integer_%s", integer_maps[map]);
  }
  oar_gpu_refuse_kernel(e, "an elementwise op of an unsupported type");
  return "";
}

// The arithmetic is unsigned. With a negative stride a partial sum may wrap around, but the final
// offset is right.
const char *oar_gpu_offset_expression(oar_gpu_emitter *e, const oar_view *view, const char *index) {
  const char *sum = oar_gpu_format(e, "%" PRId64 "u", view->offset);
  for (int axis = 0; axis < view->rank; axis++) {
    int64_t stride = view->strides[axis];
    if (!stride) continue;
    int64_t distance = stride < 0 ? -stride : stride;
    int64_t inner = oar_product(view->shape + axis + 1, view->rank - axis - 1);

    const char *term = index;
    if (inner > 1) term = oar_gpu_format(e, "%s / %" PRId64 "u", term, inner);
    if (axis > 0) term = oar_gpu_format(e, "%s %% %" PRId64 "u", term, view->shape[axis]);
    if (distance > 1) term = oar_gpu_format(e, "%s * %" PRId64 "u", term, distance);

    if (stride > 0 && strcmp(sum, "0u") == 0) {
      sum = term;
    } else {
      sum = oar_gpu_format(e, "%s %c %s", sum, stride < 0 ? '-' : '+', term);
    }
  }
  return sum;
}
