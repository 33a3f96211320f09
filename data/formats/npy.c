// Reads and writes the header of a .npy file. It consists of the magic bytes, a version, a length,
// and a Python dictionary literal of that length, such as
//   {'descr': '<f4', 'fortran_order': False, 'shape': (60000, 784), }
#include "data/formats/npy.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/text.h"

enum { MAX_HEADER_SIZE = UINT16_MAX, HEADER_ALIGNMENT = 64 };

// How every .npy file starts.
typedef struct {
  char magic[6];
  uint8_t major, minor;
} preamble;

static const preamble version_1 = {.magic = "\x93NUMPY", .major = 1};

// ---- Reading ------------------------------------------------------------------------------------

static oar_error *damaged(void) { return oar_errorf(OAR_ERROR_DATA, "its .npy header is damaged"); }

// Skips white space, and then `token` if it comes next. Returns whether it did.
static bool skip(const char **at, const char *token) {
  *at += strspn(*at, " \t\n");
  bool found = strncmp(*at, token, strlen(token)) == 0;
  if (found) *at += strlen(token);
  return found;
}

static bool read_string(const char **at, oar_phrase *string) {
  if (!skip(at, "'") && !skip(at, "\"")) return false;
  char quote = (*at)[-1];
  const char *end = strchr(*at, quote);
  if (!end) return false;
  *string = oar_phrasef("%.*s", (int)(end - *at), *at);
  *at = end + 1;
  return true;
}

static const char *describe_unsupported(char kind) {
  if (kind == 'O') return "Python objects";
  return kind == 'S' || kind == 'U' ? "strings" : "no real numbers";
}

// Reads a type such as '<f4': an optional byte order, a kind and a size.
static oar_error *read_type(const char **at, oar_array_layout *layout) {
  if (skip(at, "[")) {
    return oar_errorf(OAR_ERROR_DATA, "holds records with named fields, not plain numbers");
  }
  oar_phrase type;
  if (!read_string(at, &type)) return damaged();
  const char *kind = type.text;
  if (*kind && strchr("<>|=", *kind)) kind++;
  if (!*kind) return damaged();
  if (!strchr("fiub", *kind)) {
    return oar_errorf(OAR_ERROR_DATA, "holds %s (type '%s'); convert it with astype()",
                      describe_unsupported(*kind), type.text);
  }
  char *end;
  layout->big_endian = *type.text == '>';
  layout->kind = *kind;
  layout->element_size = strtoul(kind + 1, &end, 10);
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
    if (*end == 'L') end++;  // Python 2 wrote long integers with this suffix.
    *at = end;
    if (!skip(at, ",") && **at != ')') return damaged();
  }
  return NULL;
}

// Reads the dictionary, which must have all three keys, in any order, and no others.
static oar_error *read_dictionary(const char *at, oar_array_layout *layout) {
  static const struct {
    const char *key;
    oar_error *(*read)(const char **at, oar_array_layout *layout);
  } entries[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_shape}};
  enum { KEY_COUNT = OAR_COUNT(entries), ALL_KEYS = (1 << KEY_COUNT) - 1 };

  unsigned seen = 0;
  if (!skip(&at, "{")) return damaged();
  while (!skip(&at, "}")) {
    oar_phrase key;
    if (!read_string(&at, &key) || !skip(&at, ":")) return damaged();
    int i = 0;
    while (i < KEY_COUNT && strcmp(entries[i].key, key.text) != 0) i++;
    if (i == KEY_COUNT) return damaged();
    OAR_TRY(entries[i].read(&at, layout));
    seen |= 1U << i;
    skip(&at, ",");
  }
  return seen == ALL_KEYS ? NULL : damaged();
}

oar_error *oar_read_npy_header(oar_span *file, oar_array_layout *layout) {
  preamble start;
  OAR_TRY(oar_span_take_header(file, &start, sizeof start));
  if (memcmp(start.magic, version_1.magic, sizeof start.magic) != 0) return damaged();
  if (start.major < 1 || start.major > 3 || start.minor != 0) {
    return oar_errorf(OAR_ERROR_DATA, ".npy version %d.%d is not supported", start.major,
                      start.minor);
  }
  uint32_t length = 0;
  size_t length_size = start.major == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  OAR_TRY(oar_span_take_header(file, &length, length_size));
  if (length > MAX_HEADER_SIZE) return damaged();
  char *dictionary = calloc(length + 1, 1);
  if (!dictionary) return oar_out_of_memory();
  oar_error *error = oar_span_take_header(file, dictionary, length);
  if (!error) error = read_dictionary(dictionary, layout);
  free(dictionary);
  return error;
}

// ---- Writing ------------------------------------------------------------------------------------

// Formats a shape as a Python tuple: "()", "(3,)" or "(2, 3)".
static oar_phrase shape_tuple(const oar_type *type) {
  oar_phrase bracketed = oar_shape_phrase(type->shape, type->rank);
  int inner_length = (int)strlen(bracketed.text) - 2;
  return oar_phrasef("(%.*s%s)", inner_length, bracketed.text + 1, type->rank == 1 ? "," : "");
}

void oar_write_npy_header(FILE *stream, const oar_type *type) {
  static const char *const codes[] = {
      [OAR_FLOAT32] = "<f4", [OAR_FLOAT64] = "<f8", [OAR_FLOAT16] = "<f2", [OAR_BFLOAT16] = "<f4",
      [OAR_INT32] = "<i4",   [OAR_INT64] = "<i8",   [OAR_UINT8] = "|u1",   [OAR_BOOL] = "|b1",
  };
  oar_phrase dictionary = oar_phrasef("{'descr': '%s', 'fortran_order': False, 'shape': %s, }",
                                      codes[type->dtype], shape_tuple(type).text);
  // Spaces and a final newline pad the dictionary, so that the elements are aligned.
  int64_t start = sizeof version_1 + sizeof(uint16_t);
  int64_t end = oar_round_up(start + (int64_t)strlen(dictionary.text) + 1, HEADER_ALIGNMENT);
  uint16_t length = (uint16_t)(end - start);
  fwrite(&version_1, sizeof version_1, 1, stream);
  fwrite(&length, sizeof length, 1, stream);
  fprintf(stream, "%-*s\n", length - 1, dictionary.text);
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
