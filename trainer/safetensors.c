#include "trainer/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/file_kind.h"
#include "trainer/json.h"

static const char metadata_key[] = "__metadata__";

static const char *const dtype_codes[] = {
    [OAR_FLOAT32] = "F32", [OAR_FLOAT64] = "F64", [OAR_FLOAT16] = "F16", [OAR_BFLOAT16] = "BF16",
    [OAR_INT32] = "I32",   [OAR_INT64] = "I64",   [OAR_UINT8] = "U8",    [OAR_BOOL] = "BOOL",
};

static int64_t size_of(const oar_named_tensor *entry) {
  return (int64_t)oar_byte_count(&entry->tensor.type);
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const oar_named_tensor *)a)->name, ((const oar_named_tensor *)b)->name);
}

// The widest elements first, so that each tensor is aligned with no gaps between.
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
  return (size_of(first) > 0) - (size_of(second) > 0);
}

static void sort(oar_safetensors *file, int (*order)(const void *, const void *)) {
  if (!file->tensors.count) return;
  qsort(file->tensors.items, file->tensors.count, sizeof *file->tensors.items, order);
}

void oar_safetensors_sort_by_name(oar_safetensors *file) { sort(file, by_name); }

void oar_safetensors_free(oar_safetensors *file) {
  json_decref(file->metadata);
  oar_contents_free(&file->contents);
  oar_arena_free(&file->arena);
}

// ---- Writing ------------------------------------------------------------------------------------

// NULL if memory ran out.
static json_t *describe(const oar_named_tensor *entry) {
  const oar_type *type = &entry->tensor.type;
  json_t *shape = json_array();
  for (int axis = 0; axis < type->rank; axis++) {
    if (json_array_append_new(shape, json_integer(type->shape[axis])) == 0) continue;
    json_decref(shape);
    return NULL;
  }
  json_int_t start = entry->offset, end = start + size_of(entry);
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
    offset += size_of(entry);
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
  int64_t length = oar_round_up((int64_t)strlen(json), sizeof length);
  fwrite(&length, sizeof length, 1, stream);
  fprintf(stream, "%-*s", (int)length, json);
  free(json);
  return NULL;
}

// ---- Reading ------------------------------------------------------------------------------------

static oar_error *read_type(const char *code, const json_t *shape, oar_type *type) {
  int64_t sizes[OAR_MAX_RANK];
  oar_feed stated = {.rank = (int)json_array_size(shape), .shape = sizes};
  for (oar_dtype dtype = OAR_FLOAT32; dtype <= OAR_BOOL; dtype++) {
    if (strcmp(dtype_codes[dtype], code) == 0) stated.dtype = dtype;
  }
  if (!stated.dtype) return oar_errorf(OAR_ERROR_DATA, "type %s is not supported", code);
  for (int axis = 0; axis < stated.rank && axis < OAR_MAX_RANK; axis++) {
    const json_t *size = json_array_get(shape, (size_t)axis);
    sizes[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
  }
  return oar_type_of_feed(&stated, type);
}

static oar_error *read_entry(oar_safetensors *file, const char *name, json_t *description) {
  const char *code;
  json_t *shape;
  json_int_t start, end;
  if (json_unpack(description, "{ss so s[II!]}", "dtype", &code, "shape", &shape, "data_offsets",
                  &start, &end) != 0 ||
      !json_is_array(shape) || start < 0 || end < start) {
    return oar_json_refusal("its description is damaged");
  }
  oar_named_tensor entry = {oar_arena_string(&file->arena, name), .offset = start};
  OAR_TRY(read_type(code, shape, &entry.tensor.type));
  if (end - start != size_of(&entry)) {
    return oar_errorf(OAR_ERROR_DATA, "its offsets do not fit its shape");
  }
  return entry.name && OAR_PUSH(&file->arena, file->tensors, entry) ? NULL : oar_out_of_memory();
}

static oar_error *read_metadata(oar_safetensors *file, json_t *metadata) {
  if (json_is_null(metadata)) return NULL;
  bool is_valid = json_is_object(metadata);
  for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
    is_valid &= json_is_string(json_object_iter_value(at));
  }
  if (!is_valid) return oar_errorf(OAR_ERROR_DATA, "it is not a table of strings");
  file->metadata = json_incref(metadata);
  return NULL;
}

static oar_error *parse_header(oar_safetensors *file, const char *text, size_t length) {
  json_t *header;
  OAR_TRY(oar_error_within(oar_json_read(text, length, &header), "its header is damaged"));
  oar_error *error = NULL;
  for (void *at = json_object_iter(header); at && !error; at = json_object_iter_next(header, at)) {
    const char *name = json_object_iter_key(at);
    json_t *value = json_object_iter_value(at);
    error = strcmp(name, metadata_key) == 0 ? read_metadata(file, value)
                                            : read_entry(file, name, value);
    error = oar_error_within(error, "\"%s\"", name);
  }
  json_decref(header);
  return error;
}

static oar_error *cut_short(int64_t size) {
  return oar_errorf(OAR_ERROR_DATA, "cut short at %" PRId64 " bytes", size);
}

// Gives the offset of the header's end.
static oar_error *read_header(oar_safetensors *file, const char *bytes, int64_t size,
                              int64_t *end) {
  uint64_t length;
  if (size <= (int64_t)sizeof length) return cut_short(size);
  memcpy(&length, bytes, sizeof length);
  if (length > UINT32_MAX || bytes[sizeof length] != '{') {
    size_t start = sizeof length + 1;
    const char *kind = oar_is_plain_text(bytes, start) ? "text" : oar_file_kind(bytes, start);
    return oar_errorf(OAR_ERROR_DATA, "not a safetensors file%s%s", kind ? ": it is " : "",
                      kind ? kind : "");
  }
  *end = (int64_t)(sizeof length + length);
  return *end > size ? cut_short(size) : parse_header(file, bytes + sizeof length, length);
}

oar_error *oar_safetensors_parse(const char *bytes, size_t size, oar_safetensors *file) {
  int64_t start = 0, offset = 0;
  OAR_TRY(read_header(file, bytes, (int64_t)size, &start));
  sort(file, by_offset);
  int64_t available = (int64_t)size - start;
  OAR_EACH (entry, file->tensors) {
    if (entry->offset != offset) {
      return oar_errorf(OAR_ERROR_DATA, "\"%s\" does not start where the tensor before it ends",
                        entry->name);
    }
    entry->tensor.data = (char *)bytes + start + offset;
    offset += size_of(entry);
    if (offset > available) return cut_short((int64_t)size);
  }
  return offset == available ? NULL : oar_errorf(OAR_ERROR_DATA, "bytes follow its last tensor");
}

// Other writers need not have aligned the tensors.
static oar_error *align(oar_safetensors *file) {
  OAR_EACH (entry, file->tensors) {
    oar_tensor *tensor = &entry->tensor;
    if ((uintptr_t)tensor->data % oar_dtype_size(tensor->type.dtype) == 0) continue;
    tensor->data = oar_arena_copy(&file->arena, tensor->data, (size_t)size_of(entry), 1);
    if (!tensor->data) return oar_out_of_memory();
  }
  return NULL;
}

oar_error *oar_safetensors_read(const char *path, oar_safetensors *file) {
  OAR_TRY(oar_contents_open(path, &file->contents));
  oar_error *error = oar_safetensors_parse(file->contents.bytes, file->contents.size, file);
  return error ? oar_error_within(error, "%s", path) : align(file);
}
