// Tells .npy from IDX, and checks a file's size against its header.
#include "data/formats/array_file.h"

#include "base/text.h"
#include "data/formats/array_layout.h"
#include "data/formats/idx.h"
#include "data/formats/npy.h"
#include "framework/ir/tensor.h"

oar_error *oar_read_array_header(oar_span head, oar_raw_array *array, size_t *header_size) {
  oar_array_layout layout = {0};
  oar_span rest = head;
  bool is_idx = head.size && head.bytes[0] == 0;
  OAR_TRY(is_idx ? oar_read_idx_header(&rest, &layout) : oar_read_npy_header(&rest, &layout));
  *header_size = head.size - rest.size;
  return oar_raw_array_of_layout(&layout, array);
}

oar_error *oar_check_array_size(const oar_raw_array *array, size_t available) {
  size_t size = oar_raw_array_byte_count(array);
  if (available == size) return NULL;
  oar_phrase shape = oar_shape_phrase(array->type.shape, array->type.rank);
  if (available > size) {
    return oar_errorf(OAR_ERROR_DATA, "holds more than the %zu bytes of its header's shape %s",
                      size, shape.text);
  }
  return oar_errorf(OAR_ERROR_DATA,
                    "cut short: shape %s needs %zu bytes, but %zu follow the header", shape.text,
                    size, available);
}
