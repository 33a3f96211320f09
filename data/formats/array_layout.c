// Maps the element types of files to the dtypes in which Oarlock reads them.
#include "data/formats/array_layout.h"

#include "base/arena.h"
#include "framework/ir/tensor.h"

static const struct {
  char kind;
  uint8_t size;
  oar_dtype dtype;
} element_types[] = {
    {.kind = 'f', .size = 2, .dtype = OAR_FLOAT16}, {.kind = 'f', .size = 4, .dtype = OAR_FLOAT32},
    {.kind = 'f', .size = 8, .dtype = OAR_FLOAT64}, {.kind = 'i', .size = 1, .dtype = OAR_INT32},
    {.kind = 'i', .size = 2, .dtype = OAR_INT32},   {.kind = 'i', .size = 4, .dtype = OAR_INT32},
    {.kind = 'i', .size = 8, .dtype = OAR_INT64},   {.kind = 'u', .size = 1, .dtype = OAR_UINT8},
    {.kind = 'u', .size = 2, .dtype = OAR_INT32},   {.kind = 'u', .size = 4, .dtype = OAR_INT64},
    {.kind = 'u', .size = 8, .dtype = OAR_INT64},   {.kind = 'b', .size = 1, .dtype = OAR_BOOL},
};

// Returns OAR_ANY_DTYPE if no dtype holds the layout's elements.
static oar_dtype dtype_of(const oar_array_layout *layout) {
  for (size_t i = 0; i < OAR_COUNT(element_types); i++) {
    if (element_types[i].kind == layout->kind && element_types[i].size == layout->element_size) {
      return element_types[i].dtype;
    }
  }
  return OAR_ANY_DTYPE;
}

oar_error *oar_raw_array_of_layout(const oar_array_layout *layout, oar_raw_array *array) {
  oar_feed declared = {.dtype = dtype_of(layout), .rank = layout->rank, .shape = layout->shape};
  if (declared.dtype == OAR_ANY_DTYPE) {
    return oar_errorf(OAR_ERROR_DATA, "holds numbers of %zu bytes each; convert it with astype()",
                      layout->element_size);
  }
  oar_tensor tensor = {0};
  OAR_TRY(oar_type_of_feed(&declared, &tensor.type));
  *array = oar_raw_array_of_tensor(&tensor);
  array->element_size = layout->element_size;
  array->is_signed = layout->kind == 'i';
  array->big_endian = layout->big_endian && layout->element_size > 1;
  if (layout->column_major) *array = oar_raw_array_column_major(array);
  return NULL;
}
