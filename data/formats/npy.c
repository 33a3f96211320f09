// NumPy's .npy: a version, a length, and a Python literal of that length such as
//   {'descr': '<f4', 'fortran_order': False, 'shape': (60000, 784), }
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/used_files.h"
#include "data/array.h"
#include "data/formats/array_file.h"
#include "data/formats/npy.h"

enum { LONGEST_HEADER = UINT16_MAX, HEADER_ALIGNMENT = 64 };

// ---- Reading ------------------------------------------------------------------------------------

static oar_error *damaged(void) { return oar_errorf(OAR_ERROR_DATA, "its .npy header is damaged"); }

static bool skip(const char **at, const char *word) {
  *at += strspn(*at, " \t\n");
  bool found = strncmp(*at, word, strlen(word)) == 0;
  if (found) *at += strlen(word);
  return found;
}

static bool read_string(const char **at, oar_phrase *string) {
  if (!skip(at, "'") && !skip(at, "\"")) return false;
  const char *end = strchr(*at, (*at)[-1]);
  if (!end) return false;
  *string = oar_phrasef("%.*s", (int)(end - *at), *at);
  *at = end + 1;
  return true;
}

static oar_error *read_type(const char **at, oar_array_layout *layout) {
  if (skip(at, "[")) {
    return oar_errorf(OAR_ERROR_DATA, "holds records with named fields, not plain numbers");
  }
  oar_phrase type;
  if (!read_string(at, &type)) return damaged();
  const char *code = type.text + (strspn(type.text, "<>|=") > 0);
  if (!*code) return damaged();
  if (!strchr("fiub", *code)) {
    const char *what = strchr("SU", *code) ? "strings" : "no real numbers";
    return oar_errorf(OAR_ERROR_DATA, "holds %s (type '%s'); convert it with astype()",
                      *code == 'O' ? "Python objects" : what, type.text);
  }
  char *end;
  layout->big_endian = *type.text == '>';
  layout->kind = *code;
  layout->element_size = strtoul(code + 1, &end, 10);
  return *end ? damaged() : NULL;
}

static oar_error *read_order(const char **at, oar_array_layout *layout) {
  layout->column_major = skip(at, "True");
  return layout->column_major || skip(at, "False") ? NULL : damaged();
}

static oar_error *read_shape(const char **at, oar_array_layout *layout) {
  if (!skip(at, "(")) return damaged();
  for (layout->rank = 0; !skip(at, ")"); layout->rank++) {
    char *end;
    int64_t size = strtoll(*at, &end, 10);
    if (end == *at) return damaged();
    if (layout->rank == OAR_MAX_RANK) {
      return oar_errorf(OAR_ERROR_DATA, "has more than %d axes", OAR_MAX_RANK);
    }
    layout->shape[layout->rank] = size;
    *at = end + (*end == 'L');  // As Python 2 wrote it.
    if (!skip(at, ",") && **at != ')') return damaged();
  }
  return NULL;
}

static oar_error *read_dictionary(const char *at, oar_array_layout *layout) {
  static const struct {
    const char *key;
    oar_error *(*read)(const char **at, oar_array_layout *layout);
  } entries[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_shape}};
  enum { COUNT = sizeof entries / sizeof *entries };

  unsigned seen = 0;
  if (!skip(&at, "{")) return damaged();
  while (!skip(&at, "}")) {
    oar_phrase key;
    if (!read_string(&at, &key) || !skip(&at, ":")) return damaged();
    int i = 0;
    while (i < COUNT && strcmp(entries[i].key, key.text) != 0) i++;
    if (i == COUNT) return damaged();
    OAR_TRY(entries[i].read(&at, layout));
    seen |= 1U << i;
    skip(&at, ",");
  }
  return seen == (1U << COUNT) - 1 ? NULL : damaged();
}

oar_error *oar_read_npy_header(oar_span *file, oar_array_layout *layout) {
  uint8_t start[8];  // "\x93NUMPY", and the version.
  OAR_TRY(oar_take_header_bytes(file, start, sizeof start));
  if (memcmp(start, "\x93NUMPY", 6) != 0) return damaged();
  if (start[6] < 1 || start[6] > 3 || start[7] != 0) {
    return oar_errorf(OAR_ERROR_DATA, ".npy version %d.%d is not supported", start[6], start[7]);
  }
  uint32_t length = 0;
  OAR_TRY(oar_take_header_bytes(file, &length, start[6] == 1 ? 2 : 4));
  if (length > LONGEST_HEADER) return damaged();
  char *header = calloc(length + 1, 1);
  if (!header) return oar_out_of_memory();
  oar_error *error = oar_take_header_bytes(file, header, length);
  if (!error) error = read_dictionary(header, layout);
  free(header);
  return error;
}

// ---- Writing ------------------------------------------------------------------------------------

void oar_write_npy_header(FILE *stream, const oar_type *type) {
  static const char start[8] = "\x93NUMPY\1\0";
  static const char *const codes[] = {
      [OAR_FLOAT32] = "<f4", [OAR_FLOAT64] = "<f8", [OAR_FLOAT16] = "<f2", [OAR_BFLOAT16] = "<f4",
      [OAR_INT32] = "<i4",   [OAR_INT64] = "<i8",   [OAR_UINT8] = "|u1",   [OAR_BOOL] = "|b1",
  };
  oar_phrase shape = oar_shape_phrase(type->shape, type->rank);
  oar_phrase header = oar_phrasef("{'descr': '%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                                  codes[type->dtype], (int)strlen(shape.text) - 2, shape.text + 1,
                                  type->rank == 1 ? "," : "");
  int64_t before = sizeof start + sizeof(uint16_t);
  int64_t end = oar_round_up(before + (int64_t)strlen(header.text) + 1, HEADER_ALIGNMENT);
  uint16_t length = (uint16_t)(end - before);
  fwrite(start, sizeof start, 1, stream);
  fwrite(&length, sizeof length, 1, stream);
  fprintf(stream, "%-*s\n", length - 1, header.text);
}

void oar_write_npy_elements(FILE *stream, const oar_tensor *tensor) {
  int64_t count = oar_element_count(&tensor->type);
  if (tensor->type.dtype != OAR_BFLOAT16) {
    if (count) fwrite(tensor->data, 1, oar_byte_count(&tensor->type), stream);
    return;
  }
  for (int64_t i = 0; i < count; i++) {
    float number = (float)oar_load_float(OAR_BFLOAT16, tensor->data, i);
    fwrite(&number, sizeof number, 1, stream);
  }
}

static oar_error *write_array(FILE *stream, void *context) {
  const oar_tensor *tensor = context;
  oar_write_npy_header(stream, &tensor->type);
  oar_write_npy_elements(stream, tensor);
  return NULL;
}

oar_error *oar_array_save(const oar_feed *tensor, const char *path) {
  oar_tensor checked;
  OAR_TRY(oar_error_prefix(oar_tensor_of_feed(tensor, &checked), "%s", path));
  OAR_TRY(oar_check_output(&(oar_used_files){0}, path, 0));
  return oar_file_replace(path, write_array, &checked);
}
