// Reads and writes the JSON header of a safetensors file, and checks that the tensors which it
// lists cover the rest of the file with no gap or overlap.
#include "data/formats/safetensors.h"

#include <stdlib.h>
#include <string.h>

#include "base/file_kind.h"
#include "base/json.h"
#include "base/text.h"
#include "data/formats/array_layout.h"
#include "data/formats/inflate.h"

static const char metadata_key[] = "__metadata__";

static const char *const dtype_codes[] = {
    [OAR_FLOAT32] = "F32", [OAR_FLOAT64] = "F64", [OAR_FLOAT16] = "F16", [OAR_BFLOAT16] = "BF16",
    [OAR_INT32] = "I32",   [OAR_INT64] = "I64",   [OAR_UINT8] = "U8",    [OAR_BOOL] = "BOOL",
};

// Oarlock has no dtype for these integer types, but a raw array can read them as a wider one.
static const struct {
  const char *code;
  char kind;
  size_t size;
} other_integers[] = {
    {.code = "I8", .kind = 'i', .size = 1},  {.code = "I16", .kind = 'i', .size = 2},
    {.code = "U16", .kind = 'u', .size = 2}, {.code = "U32", .kind = 'u', .size = 4},
    {.code = "U64", .kind = 'u', .size = 8},
};

static int64_t tensor_size(const oar_named_tensor *entry) {
  return (int64_t)oar_byte_count(&entry->tensor.type);
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const oar_named_tensor *)a)->name, ((const oar_named_tensor *)b)->name);
}

// Puts the widest elements first, so that every tensor is aligned without padding.
static int by_alignment(const void *a, const void *b) {
  const oar_named_tensor *first = a, *second = b;
  int wider = (int)oar_dtype_size(second->tensor.type.dtype) -
              (int)oar_dtype_size(first->tensor.type.dtype);
  return wider ? wider : by_name(a, b);
}

// An empty tensor comes before another that starts where it does.
static int by_offset(const void *a, const void *b) {
  const oar_named_tensor *first = a, *second = b;
  if (first->offset != second->offset) return first->offset < second->offset ? -1 : 1;
  if (!first->size) return second->size ? -1 : 0;
  return second->size ? 0 : 1;
}

static void sort(oar_safetensors *file, int (*order)(const void *, const void *)) {
  if (!file->tensors.count) return;
  qsort(file->tensors.items, file->tensors.count, sizeof *file->tensors.items, order);
}

void oar_safetensors_sort_by_name(oar_safetensors *file) { sort(file, by_name); }

void oar_safetensors_free(oar_safetensors *file) {
  OAR_EACH (shard, file->shards) oar_safetensors_free(*shard);
  json_decref(file->metadata);
  oar_file_buffer_free(&file->contents);
  oar_arena_free(&file->arena);
}

// ---- Writing ------------------------------------------------------------------------------------

// Returns a tensor's entry in the header, or NULL if memory ran out.
static json_t *describe(const oar_named_tensor *entry) {
  const oar_type *type = &entry->tensor.type;
  json_t *shape = json_array();
  for (int axis = 0; axis < type->rank; axis++) {
    if (json_array_append_new(shape, json_integer(type->shape[axis])) == 0) continue;
    json_decref(shape);
    return NULL;
  }
  json_int_t start = entry->offset;
  json_int_t end = start + tensor_size(entry);
  return json_pack("{ss so s[II]}", "dtype", dtype_codes[type->dtype], "shape", shape,
                   "data_offsets", start, end);
}

static oar_error *fill_header(oar_safetensors *file, json_t *header) {
  if (json_object_set(header, metadata_key, file->metadata) != 0) return oar_out_of_memory();
  int64_t offset = 0;
  OAR_EACH (entry, file->tensors) {
    if (strcmp(entry->name, metadata_key) == 0) {
      return oar_errorf(OAR_ERROR_PROGRAM, "safetensors reserves the name \"%s\"", metadata_key);
    }
    entry->offset = offset;
    offset += tensor_size(entry);
    if (json_object_set_new(header, entry->name, describe(entry)) != 0) return oar_out_of_memory();
  }
  return NULL;
}

oar_error *oar_safetensors_write_header(oar_safetensors *file, FILE *stream) {
  sort(file, by_alignment);
  json_t *header = json_object();
  oar_error *error = fill_header(file, header);
  oar_text text = {0};
  if (!error) oar_json_write(header, JSON_COMPACT, &text);
  json_decref(header);
  char *json = NULL;
  if (!error) error = oar_text_finish(&text, &json);
  OAR_TRY(error);
  // Spaces pad the header, so that the first tensor is aligned.
  int64_t length = oar_round_up((int64_t)strlen(json), sizeof length);
  fwrite(&length, sizeof length, 1, stream);
  fprintf(stream, "%-*s", (int)length, json);
  free(json);
  return NULL;
}

// ---- Reading ------------------------------------------------------------------------------------

// Sets the type of `entry->tensor` and the layout of `entry->raw`.
static oar_error *read_type(const json_t *shape, oar_named_tensor *entry) {
  oar_array_layout layout = {.rank = (int)json_array_size(shape)};
  for (int axis = 0; axis < layout.rank && axis < OAR_MAX_RANK; axis++) {
    const json_t *size = json_array_get(shape, (size_t)axis);
    layout.shape[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
  }
  oar_type *type = &entry->tensor.type;
  // The shape is checked even if the element type turns out to be unknown.
  oar_feed declared = {.dtype = OAR_UINT8, .rank = layout.rank, .shape = layout.shape};
  OAR_TRY(oar_type_of_feed(&declared, type));
  type->dtype = OAR_ANY_DTYPE;
  for (size_t i = 0; i < OAR_COUNT(dtype_codes); i++) {
    if (dtype_codes[i] && strcmp(dtype_codes[i], entry->type_code) == 0) type->dtype = (oar_dtype)i;
  }
  entry->raw = oar_raw_array_of_tensor(&entry->tensor);
  for (size_t i = 0; i < OAR_COUNT(other_integers); i++) {
    if (strcmp(other_integers[i].code, entry->type_code) != 0) continue;
    layout.kind = other_integers[i].kind;
    layout.element_size = other_integers[i].size;
    return oar_raw_array_of_layout(&layout, &entry->raw);
  }
  return NULL;
}

oar_error *oar_safetensors_refuse_type(const oar_named_tensor *entry) {
  return oar_errorf(OAR_ERROR_DATA, "\"%s\": type %s is not supported", entry->name,
                    entry->type_code);
}

static oar_error *read_entry(oar_safetensors *file, const char *name, json_t *description) {
  const char *code;
  json_t *shape;
  json_int_t start, end;
  if (json_unpack(description, "{ss so s[II!]}", "dtype", &code, "shape", &shape, "data_offsets",
                  &start, &end) != 0 ||
      !json_is_array(shape) || start < 0 || end < start) {
    return oar_json_unpack_error("its description is damaged");
  }
  oar_named_tensor entry = {
      .name = oar_arena_string(&file->arena, name),
      .offset = start,
      .size = end - start,
      .type_code = oar_arena_string(&file->arena, code),
  };
  if (file->arena.failed) return oar_out_of_memory();
  OAR_TRY(read_type(shape, &entry));
  if (entry.raw.type.dtype && (size_t)entry.size != oar_raw_array_byte_count(&entry.raw)) {
    return oar_errorf(OAR_ERROR_DATA, "its offsets do not fit its shape");
  }
  return OAR_PUSH(&file->arena, file->tensors, entry) ? NULL : oar_out_of_memory();
}

static oar_error *read_metadata(oar_safetensors *file, json_t *metadata) {
  if (json_is_null(metadata)) return NULL;
  bool is_valid = json_is_object(metadata);
  for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
    if (!json_is_string(json_object_iter_value(at))) is_valid = false;
  }
  if (!is_valid) return oar_errorf(OAR_ERROR_DATA, "it is not a JSON object of strings");
  file->metadata = json_incref(metadata);
  return NULL;
}

static oar_error *parse_header(oar_safetensors *file, const char *text, size_t length) {
  json_t *header;
  OAR_TRY(oar_error_prefix(oar_json_read(text, length, &header), "its header is damaged"));
  oar_error *error = NULL;
  for (void *at = json_object_iter(header); at && !error; at = json_object_iter_next(header, at)) {
    const char *name = json_object_iter_key(at);
    json_t *value = json_object_iter_value(at);
    error = strcmp(name, metadata_key) == 0 ? read_metadata(file, value)
                                            : read_entry(file, name, value);
    error = oar_error_prefix(error, "\"%s\"", name);
  }
  json_decref(header);
  return error;
}

static oar_error *cut_short(const oar_file_buffer *contents) {
  return oar_errorf(OAR_ERROR_DATA, "cut short at %zu bytes", contents->size);
}

static oar_error *not_safetensors(oar_span head) {
  const char *kind = oar_file_kind(head.bytes, head.size);
  if (!kind) kind = oar_markup_kind(head.bytes, head.size);
  if (!kind && oar_is_plain_text(head.bytes, head.size)) kind = "text";
  const char *advice = oar_file_advice(head.bytes, head.size, OAR_USE_WEIGHTS);
  if (!kind) return oar_errorf(OAR_ERROR_DATA, "not a safetensors file; %s", advice);
  return oar_errorf(OAR_ERROR_DATA, "not a safetensors file: it is %s; %s", kind, advice);
}

static oar_error *check_offsets(const oar_file_buffer *contents, oar_safetensors *file) {
  sort(file, by_offset);
  int64_t offset = 0;
  int64_t available = (int64_t)(contents->size - file->header_size);
  OAR_EACH (entry, file->tensors) {
    if (entry->offset != offset) {
      return oar_errorf(OAR_ERROR_DATA, "\"%s\" does not start where the tensor before it ends",
                        entry->name);
    }
    offset += entry->size;
    if (offset > available) return cut_short(contents);
  }
  return offset == available ? NULL : oar_errorf(OAR_ERROR_DATA, "bytes follow its last tensor");
}

oar_error *oar_safetensors_read_header(const oar_file_buffer *contents, oar_safetensors *file) {
  uint64_t length;
  if (contents->size <= sizeof length) return cut_short(contents);
  oar_span head = oar_file_buffer_span(contents);
  if (!oar_is_safetensors(head.bytes, head.size)) return not_safetensors(head);
  memcpy(&length, contents->bytes, sizeof length);
  file->header_size = sizeof length + length;
  if (file->header_size > contents->size) return cut_short(contents);
  char *header = malloc(length + 1);
  if (!header) return oar_out_of_memory();
  oar_error *error = oar_file_buffer_read(contents, sizeof length, length, header);
  if (!error) error = parse_header(file, header, length);
  free(header);
  return error ? error : check_offsets(contents, file);
}

// Points an entry at its bytes. A tensor that another writer has left unaligned is copied.
static oar_error *attach_data(oar_safetensors *file, oar_named_tensor *entry) {
  char *bytes = file->contents.bytes + file->header_size + entry->offset;
  entry->raw.bytes = bytes;
  entry->tensor.data = bytes;
  oar_dtype dtype = entry->tensor.type.dtype;
  if (!dtype || (uintptr_t)bytes % oar_dtype_size(dtype) == 0) return NULL;
  entry->tensor.data = oar_arena_copy(&file->arena, bytes, (size_t)entry->size, 1);
  return entry->tensor.data ? NULL : oar_out_of_memory();
}

static oar_error *load_data(oar_safetensors *file) {
  OAR_TRY(oar_file_buffer_load(&file->contents));
  OAR_EACH (entry, file->tensors) OAR_TRY(attach_data(file, entry));
  return NULL;
}

oar_error *oar_safetensors_open(const char *path, oar_safetensors *file) {
  OAR_TRY(oar_file_buffer_open(path, &file->contents));
  return oar_error_prefix(oar_gunzip(&file->contents, NULL), "%s", path);
}

oar_error *oar_safetensors_load(oar_safetensors *file) {
  oar_error *error = oar_safetensors_read_header(&file->contents, file);
  if (!error) error = load_data(file);
  return oar_error_prefix(error, "%s", file->contents.path);
}

static oar_error *load_supported_types(oar_safetensors *file) {
  OAR_TRY(oar_safetensors_read_header(&file->contents, file));
  OAR_EACH (entry, file->tensors) {
    if (!entry->tensor.type.dtype) return oar_safetensors_refuse_type(entry);
  }
  return load_data(file);
}

oar_error *oar_safetensors_read(const char *path, oar_safetensors *file) {
  OAR_TRY(oar_safetensors_open(path, file));
  return oar_error_prefix(load_supported_types(file), "%s", path);
}
