#include "data/formats/array_file.h"

#include <string.h>

#include "base/arena.h"

static const struct {
  char kind;
  uint8_t size;
  oar_dtype dtype;
} element_types[] = {
    {'f', 2, OAR_FLOAT16}, {'f', 4, OAR_FLOAT32}, {'f', 8, OAR_FLOAT64}, {'i', 1, OAR_INT32},
    {'i', 2, OAR_INT32},   {'i', 4, OAR_INT32},   {'i', 8, OAR_INT64},   {'u', 1, OAR_UINT8},
    {'u', 2, OAR_INT32},   {'u', 4, OAR_INT64},   {'u', 8, OAR_INT64},   {'b', 1, OAR_BOOL},
};

oar_error *oar_take_header_bytes(oar_span *file, void *bytes, size_t size) {
  if (file->size < size) return oar_errorf(OAR_ERROR_DATA, "cut short within its header");
  memcpy(bytes, file->bytes, size);
  *file = (oar_span){file->bytes + size, file->size - size};
  return NULL;
}

oar_error *oar_describe_array(const oar_array_layout *layout, oar_raw_array *stored) {
  oar_feed header = {.rank = layout->rank, .shape = layout->shape};
  for (size_t i = 0; i < OAR_COUNT(element_types); i++) {
    if (element_types[i].kind == layout->kind && element_types[i].size == layout->element_size) {
      header.dtype = element_types[i].dtype;
    }
  }
  if (!header.dtype) {
    return oar_errorf(OAR_ERROR_DATA, "holds numbers of %zu bytes each; convert it with astype()",
                      layout->element_size);
  }
  oar_tensor tensor = {0};
  OAR_TRY(oar_type_of_feed(&header, &tensor.type));
  *stored = oar_raw_array_of_tensor(&tensor);
  stored->element_size = layout->element_size;
  stored->is_signed = layout->kind == 'i';
  stored->big_endian = layout->big_endian && layout->element_size > 1;
  if (layout->column_major) *stored = oar_raw_array_column_major(stored);
  return NULL;
}

oar_error *oar_read_array_header(oar_span start, oar_raw_array *stored, size_t *header_size) {
  oar_array_layout layout = {0};
  oar_span rest = start;
  bool is_idx = start.size && !start.bytes[0];
  OAR_TRY(is_idx ? oar_read_idx_header(&rest, &layout) : oar_read_npy_header(&rest, &layout));
  *header_size = start.size - rest.size;
  return oar_describe_array(&layout, stored);
}

oar_error *oar_check_array_size(const oar_raw_array *stored, size_t available) {
  size_t size = oar_raw_array_byte_count(stored);
  if (available == size) return NULL;
  oar_phrase shape = oar_shape_phrase(stored->type.shape, stored->type.rank);
  if (available > size) {
    return oar_errorf(OAR_ERROR_DATA, "holds more than the %zu bytes of its header's shape %s",
                      size, shape.text);
  }
  return oar_errorf(OAR_ERROR_DATA,
                    "cut short: shape %s needs %zu bytes, but %zu follow the header", shape.text,
                    size, available);
}
