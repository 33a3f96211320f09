// The table of element types, checks on shapes, and conversion of elements one at a time.
#include "framework/ir/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/arena.h"
#include "framework/ir/numbers.h"

typedef struct {
  const char *name;
  size_t size;
  int64_t lowest, highest;  // The range of a type that is not floating.
} dtype_info;

// Indexed by oar_dtype. The entry of OAR_ANY_DTYPE is empty.
static const dtype_info dtypes[] = {
    [OAR_FLOAT32] = {.name = "float32", .size = 4},
    [OAR_FLOAT64] = {.name = "float64", .size = 8},
    [OAR_FLOAT16] = {.name = "float16", .size = 2},
    [OAR_BFLOAT16] = {.name = "bfloat16", .size = 2},
    [OAR_INT32] = {.name = "int32", .size = 4, .lowest = INT32_MIN, .highest = INT32_MAX},
    [OAR_INT64] = {.name = "int64", .size = 8, .lowest = INT64_MIN, .highest = INT64_MAX},
    [OAR_UINT8] = {.name = "uint8", .size = 1, .lowest = 0, .highest = UINT8_MAX},
    [OAR_BOOL] = {.name = "bool", .size = 1, .lowest = 0, .highest = 1},
};

const char *oar_dtype_name(oar_dtype dtype) {
  return (unsigned)dtype < OAR_COUNT(dtypes) ? dtypes[dtype].name : NULL;
}

size_t oar_dtype_size(oar_dtype dtype) {
  return (unsigned)dtype < OAR_COUNT(dtypes) ? dtypes[dtype].size : 0;
}

oar_dtype oar_dtype_named(const char *name) {
  for (size_t i = 0; i < OAR_COUNT(dtypes); i++) {
    if (dtypes[i].name && strcmp(dtypes[i].name, name) == 0) return (oar_dtype)i;
  }
  return OAR_ANY_DTYPE;
}

// ---- Shapes ----

oar_error *oar_type_of_feed(const oar_feed *feed, oar_type *type) {
  if (!oar_dtype_size(feed->dtype)) {
    return oar_errorf(OAR_ERROR_DATA, "%d is not an element type", feed->dtype);
  }
  if (feed->rank < 0 || feed->rank > OAR_MAX_RANK) {
    return oar_errorf(OAR_ERROR_DATA, "rank %d is not between 0 and %d", feed->rank, OAR_MAX_RANK);
  }
  if (feed->rank && !feed->shape) return oar_errorf(OAR_ERROR_DATA, "the shape is NULL");
  *type = (oar_type){.dtype = feed->dtype, .rank = feed->rank};
  for (int axis = 0; axis < feed->rank; axis++) type->shape[axis] = feed->shape[axis];
  if (oar_type_is_static(type) && oar_type_fits(type)) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "shape %s has %s",
                    oar_shape_phrase(type->shape, type->rank).text,
                    oar_type_is_static(type) ? "too many elements" : "a negative size");
}

bool oar_type_is_static(const oar_type *type) {
  for (int axis = 0; axis < type->rank; axis++) {
    if (type->shape[axis] < 0) return false;
  }
  return true;
}

bool oar_same_shape(const oar_type *a, const oar_type *b) {
  return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

bool oar_type_fits(const oar_type *type) {
  int64_t count = 1;
  for (int axis = 0; axis < type->rank; axis++) {
    if (type->shape[axis] <= 0) continue;
    if (type->shape[axis] > OAR_MAX_ELEMENTS / count) return false;
    count *= type->shape[axis];
  }
  return true;
}

int64_t oar_product(const int64_t *sizes, int count) {
  int64_t product = 1;
  for (int i = 0; i < count; i++) product *= sizes[i];
  return product;
}

int64_t oar_element_count(const oar_type *type) { return oar_product(type->shape, type->rank); }

size_t oar_byte_count(const oar_type *type) {
  return (size_t)oar_element_count(type) * oar_dtype_size(type->dtype);
}

oar_phrase oar_shape_phrase(const int64_t *shape, int rank) {
  oar_phrase sizes = {""};
  for (int axis = 0; axis < rank; axis++) {
    sizes = oar_phrasef("%s%s%" PRId64, sizes.text, axis ? ", " : "", shape[axis]);
  }
  return oar_phrasef("[%s]", sizes.text);
}

// ---- Elements ----

double oar_load_float(oar_dtype dtype, const void *data, int64_t index) {
  switch (dtype) {
    case OAR_FLOAT32: return ((const float *)data)[index];
    case OAR_FLOAT64: return ((const double *)data)[index];
    case OAR_FLOAT16: return oar_from_float16(((const uint16_t *)data)[index]);
    case OAR_BFLOAT16: return oar_from_bfloat16(((const uint16_t *)data)[index]);
    default: return (double)oar_load_int(dtype, data, index);
  }
}

int64_t oar_load_int(oar_dtype dtype, const void *data, int64_t index) {
  switch (dtype) {
    case OAR_INT32: return ((const int32_t *)data)[index];
    case OAR_INT64: return ((const int64_t *)data)[index];
    case OAR_UINT8: return ((const uint8_t *)data)[index];
    case OAR_BOOL: return ((const uint8_t *)data)[index] != 0;
    default: return oar_truncate(oar_load_float(dtype, data, index), INT64_MIN, INT64_MAX);
  }
}

void oar_store_float(oar_dtype dtype, void *data, int64_t index, double value) {
  switch (dtype) {
    case OAR_FLOAT32: ((float *)data)[index] = (float)value; break;
    case OAR_FLOAT64: ((double *)data)[index] = value; break;
    case OAR_FLOAT16: ((uint16_t *)data)[index] = oar_to_float16((float)value); break;
    case OAR_BFLOAT16: ((uint16_t *)data)[index] = oar_to_bfloat16((float)value); break;
    case OAR_BOOL: ((uint8_t *)data)[index] = value != 0; break;
    default:
      oar_store_int(dtype, data, index,
                    oar_truncate(value, dtypes[dtype].lowest, dtypes[dtype].highest));
  }
}

void oar_store_int(oar_dtype dtype, void *data, int64_t index, int64_t value) {
  switch (dtype) {
    case OAR_INT32: ((int32_t *)data)[index] = (int32_t)value; break;
    case OAR_INT64: ((int64_t *)data)[index] = value; break;
    case OAR_UINT8: ((uint8_t *)data)[index] = (uint8_t)value; break;
    case OAR_BOOL: ((uint8_t *)data)[index] = value != 0; break;
    case OAR_FLOAT64: ((double *)data)[index] = (double)value; break;
    // Convert straight to float, because going through a double would round twice.
    default: oar_store_float(dtype, data, index, (float)value);
  }
}

bool oar_dtype_holds(oar_dtype dtype, double value) {
  if (oar_is_floating(dtype)) return true;
  // INT64_MAX rounds up to 2^63 as a double, so the upper bound must be exclusive.
  return value == trunc(value) && value >= (double)dtypes[dtype].lowest &&
         value < (double)dtypes[dtype].highest + 1;
}

void oar_cast_elements(oar_dtype from, const void *source, oar_dtype to, void *target,
                       int64_t count) {
  // Bools are never copied as bytes, so that any nonzero byte becomes 1.
  if (from == to && from != OAR_BOOL) {
    if (count) memcpy(target, source, (size_t)count * oar_dtype_size(to));
  } else if (oar_is_floating(from)) {
    for (int64_t i = 0; i < count; i++) {
      oar_store_float(to, target, i, oar_load_float(from, source, i));
    }
  } else {
    for (int64_t i = 0; i < count; i++) oar_store_int(to, target, i, oar_load_int(from, source, i));
  }
}

oar_error *oar_convert(oar_dtype from, const void *source, oar_dtype to, void *target,
                       size_t count) {
  if (!oar_dtype_size(from) || !oar_dtype_size(to)) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "cannot convert from element type %d to %d", from, to);
  }
  oar_cast_elements(from, source, to, target, (int64_t)count);
  return NULL;
}
