#include "trainer/array_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "proto/file_kind.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read as little-endian");

static const struct {
  char kind;
  uint8_t size;
  oar_dtype dtype;
} element_types[] = {
    {'f', 2, OAR_FLOAT16}, {'f', 4, OAR_FLOAT32}, {'f', 8, OAR_FLOAT64}, {'i', 1, OAR_INT32},
    {'i', 2, OAR_INT32},   {'i', 4, OAR_INT32},   {'i', 8, OAR_INT64},   {'u', 1, OAR_UINT8},
    {'u', 2, OAR_INT32},   {'u', 4, OAR_INT64},   {'u', 8, OAR_INT64},   {'b', 1, OAR_BOOL},
};

// ---- Bytes --------------------------------------------------------------------------------------

// Reads fewer than `size` bytes only at the file's end.
static oar_error *read_some(gzFile file, void *bytes, size_t size, size_t *count) {
  *count = gzfread(bytes, 1, size, file);
  int status;
  gzerror(file, &status);
  char buffer[128];
  switch (status) {
    case Z_OK: return NULL;
    case Z_MEM_ERROR: return oar_out_of_memory();
    case Z_ERRNO:
      return oar_errorf(OAR_ERROR_IO, "cannot read: %s", strerror_r(errno, buffer, sizeof buffer));
    case Z_BUF_ERROR: return oar_errorf(OAR_ERROR_DATA, "cut short: its gzip stream does not end");
    default: return oar_errorf(OAR_ERROR_DATA, "its gzip stream is damaged");
  }
}

oar_error *oar_read_header_bytes(gzFile file, void *bytes, size_t size) {
  size_t count;
  OAR_TRY(read_some(file, bytes, size, &count));
  return count == size ? NULL : oar_errorf(OAR_ERROR_DATA, "cut short within its header");
}

// A header may lie, so memory grows only as the bytes arrive.
static oar_error *read_elements(gzFile file, size_t size, oar_tensor *tensor) {
  size_t filled = 0, capacity = 0;
  do {
    capacity = (size_t)oar_smaller((int64_t)size + 1, 2 * (int64_t)capacity + (1 << 20));
    char *larger = realloc(tensor->data, capacity);
    if (!larger) return oar_out_of_memory();
    tensor->data = larger;
    size_t count;
    OAR_TRY(read_some(file, larger + filled, capacity - filled, &count));
    filled += count;
  } while (filled == capacity && filled <= size);
  if (filled == size) return NULL;
  oar_phrase shape = oar_shape_phrase(tensor->type.shape, tensor->type.rank);
  if (filled > size) {
    return oar_errorf(OAR_ERROR_DATA, "holds more than the %zu bytes of its header's shape %s",
                      size, shape.text);
  }
  return oar_errorf(OAR_ERROR_DATA,
                    "cut short: shape %s needs %zu bytes, but %zu follow the header", shape.text,
                    size, filled);
}

// ---- From the file's layout to ours -------------------------------------------------------------

static void swap_bytes(uint8_t *element, int64_t count, size_t size) {
  for (int64_t i = 0; i < count; i++, element += size) {
    for (size_t low = 0, high = size - 1; low < high; low++, high--) {
      uint8_t byte = element[low];
      element[low] = element[high];
      element[high] = byte;
    }
  }
}

static oar_error *widen(const oar_array_layout *layout, oar_tensor *tensor) {
  void *wide = realloc(tensor->data, oar_byte_count(&tensor->type) + 1);
  if (!wide) return oar_out_of_memory();
  tensor->data = wide;
  size_t size = layout->element_size;
  int64_t sign = layout->kind == 'i' ? (int64_t)1 << (8 * size - 1) : 0;
  for (int64_t i = oar_element_count(&tensor->type) - 1; i >= 0; i--) {
    int64_t bits = 0;
    memcpy(&bits, (char *)wide + (size_t)i * size, size);
    oar_store_int(tensor->type.dtype, wide, i, (bits ^ sign) - sign);
  }
  return NULL;
}

static oar_error *make_row_major(oar_tensor *tensor) {
  const oar_type *type = &tensor->type;
  size_t size = oar_dtype_size(type->dtype);
  char *rows = malloc(oar_byte_count(type) + 1);
  if (!rows) return oar_out_of_memory();
  for (int64_t i = 0, count = oar_element_count(type); i < count; i++) {
    int64_t source = 0, rest = i;
    for (int axis = type->rank - 1; axis >= 0; axis--) {
      source = source * type->shape[axis] + rest % type->shape[axis];
      rest /= type->shape[axis];
    }
    memcpy(rows + (size_t)i * size, (char *)tensor->data + (size_t)source * size, size);
  }
  free(tensor->data);
  tensor->data = rows;
  return NULL;
}

static oar_error *normalize(const oar_array_layout *layout, oar_tensor *tensor) {
  oar_dtype dtype = tensor->type.dtype;
  int64_t count = oar_element_count(&tensor->type);
  size_t size = layout->element_size;
  if (layout->big_endian && size > 1) swap_bytes(tensor->data, count, size);
  if (size < oar_dtype_size(dtype)) OAR_TRY(widen(layout, tensor));
  if (dtype == OAR_BOOL) oar_cast_elements(dtype, tensor->data, dtype, tensor->data, count);
  for (int64_t i = 0; layout->kind == 'u' && size == sizeof(int64_t) && i < count; i++) {
    if (oar_load_int(dtype, tensor->data, i) < 0) {
      return oar_errorf(OAR_ERROR_DATA, "holds a uint64 that is too large for int64");
    }
  }
  return layout->column_major ? make_row_major(tensor) : NULL;
}

// ---- Files --------------------------------------------------------------------------------------

static oar_error *read_header(gzFile file, oar_array_layout *layout) {
  uint8_t start[64];
  size_t size, more;
  OAR_TRY(read_some(file, start, OAR_MAGIC_SIZE, &size));
  if (size == 0) return oar_errorf(OAR_ERROR_DATA, "the file is empty");
  if (size < OAR_MAGIC_SIZE) return oar_errorf(OAR_ERROR_DATA, "cut short within its header");
  if (memcmp(start, "\x93NUM", OAR_MAGIC_SIZE) == 0) return oar_read_npy_header(file, layout);
  if (!start[0] && !start[1]) return oar_read_idx_header(file, start, layout);

  OAR_TRY(read_some(file, start + size, sizeof start - size, &more));
  const char *kind = oar_is_plain_text(start, size + more) ? "text" : NULL;
  if (!kind) kind = oar_file_kind(start, size + more);
  return oar_errorf(OAR_ERROR_DATA, "not an IDX or .npy file%s%s", kind ? ": it is " : "",
                    kind ? kind : "");
}

oar_error *oar_read_array(gzFile file, oar_tensor *tensor) {
  oar_array_layout layout = {0};
  OAR_TRY(read_header(file, &layout));
  oar_feed header = {.rank = layout.rank, .shape = layout.shape};
  for (size_t i = 0; i < OAR_COUNT(element_types); i++) {
    if (element_types[i].kind == layout.kind && element_types[i].size == layout.element_size) {
      header.dtype = element_types[i].dtype;
    }
  }
  if (!header.dtype) {
    return oar_errorf(OAR_ERROR_DATA, "holds numbers of %zu bytes each; convert it with astype()",
                      layout.element_size);
  }
  OAR_TRY(oar_type_of_feed(&header, &tensor->type));
  size_t size = (size_t)oar_element_count(&tensor->type) * layout.element_size;
  OAR_TRY(read_elements(file, size, tensor));
  return normalize(&layout, tensor);
}
