// An executor's state as a safetensors file. docs/files.md describes the metadata and the checksum.
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/file.h"
#include "executor/executor.h"
#include "framework/model_file.h"
#include "trainer/safetensors.h"

static const char version_key[] = "oarlock_format_version";
static const char checksum_key[] = "oarlock_checksum";
static const char program_key[] = "oarlock_program";
static const char format_version[] = "1";

typedef struct {
  oar_executor *executor;
  oar_safetensors file;  // Its tensors have no data, which is the executor's.
} state_list;

static oar_error *list_state(state_list *state) {
  oar_feed item;
  for (size_t i = 0; oar_executor_state_at(state->executor, i, &item); i++) {
    oar_named_tensor entry = {item.name};
    OAR_TRY(oar_type_of_feed(&item, &entry.tensor.type));
    if (!OAR_PUSH(&state->file.arena, state->file.tensors, entry)) return oar_out_of_memory();
  }
  return NULL;
}

// One tensor at a time, so that saving never holds a second copy of all state.
static oar_error *bytes_of(oar_executor *executor, const oar_named_tensor *entry,
                           const void **bytes) {
  oar_fetch fetch = {.name = entry->name, .result = entry->tensor.data};
  if (!fetch.result) OAR_TRY(oar_executor_read_state(executor, &fetch));
  *bytes = fetch.result ? fetch.result : "";
  return NULL;
}

// ---- The checksum, which does not depend on how a writer lays the file out ----------------------

static uLong add_string(uLong crc, const char *string) {
  return crc32_z(crc, (const Bytef *)string, strlen(string) + 1);
}

// The next key in alphabetical order, or NULL.
static const char *key_after(json_t *object, const char *previous) {
  const char *next = NULL;
  for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
    const char *key = json_object_iter_key(at);
    if (strcmp(key, previous) > 0 && (!next || strcmp(key, next) < 0)) next = key;
  }
  return next;
}

static oar_error *checksum(oar_executor *executor, oar_safetensors *file, oar_phrase *result) {
  uLong crc = 0;
  for (const char *key = "oarlock_"; (key = key_after(file->metadata, key));) {
    if (strncmp(key, "oarlock_", strlen("oarlock_")) != 0) break;
    if (strcmp(key, checksum_key) == 0) continue;
    crc = add_string(add_string(crc, key), json_string_value(json_object_get(file->metadata, key)));
  }
  oar_safetensors_sort_by_name(file);
  OAR_EACH (entry, file->tensors) {
    const void *bytes;
    OAR_TRY(bytes_of(executor, entry, &bytes));
    crc = crc32_z(add_string(crc, entry->name), bytes, oar_byte_count(&entry->tensor.type));
  }
  *result = oar_phrasef("%08lx", crc);
  return NULL;
}

// ---- Saving -------------------------------------------------------------------------------------

static oar_error *describe(state_list *state) {
  oar_text program = {0};
  oar_error *error =
      oar_model_write(oar_executor_program(state->executor), OAR_FORMAT_TEXT, &program);
  // A program that spells out millions of weights would make the file unreadable to others.
  bool fits = !error && program.size < OAR_SAFETENSORS_HEADER_LIMIT / 2;
  state->file.metadata =
      json_pack("{ss ss*}", version_key, format_version, program_key, fits ? program.data : NULL);
  oar_text_free(&program);
  OAR_TRY(error);
  if (!state->file.metadata) return oar_out_of_memory();
  oar_phrase sum;
  OAR_TRY(checksum(state->executor, &state->file, &sum));
  bool added = json_object_set_new(state->file.metadata, checksum_key, json_string(sum.text)) == 0;
  return added ? NULL : oar_out_of_memory();
}

static oar_error *write_state(FILE *stream, void *context) {
  state_list *state = context;
  OAR_TRY(oar_safetensors_write_header(&state->file, stream));
  OAR_EACH (entry, state->file.tensors) {
    const void *bytes;
    OAR_TRY(bytes_of(state->executor, entry, &bytes));
    fwrite(bytes, 1, oar_byte_count(&entry->tensor.type), stream);
  }
  return NULL;
}

oar_error *oar_executor_save(oar_executor *executor, const char *path) {
  state_list state = {executor};
  oar_error *error = list_state(&state);
  if (!error) error = describe(&state);
  if (!error) error = oar_file_replace(path, write_state, &state);
  oar_safetensors_free(&state.file);
  return error;
}

// ---- Loading ------------------------------------------------------------------------------------

// A file that another program wrote has neither a version nor a checksum.
static oar_error *check_is_intact(oar_safetensors *file) {
  const char *version = json_string_value(json_object_get(file->metadata, version_key));
  const char *stated = json_string_value(json_object_get(file->metadata, checksum_key));
  if (!version && !stated) return NULL;
  if (version && strcmp(version, format_version) != 0) {
    return oar_errorf(OAR_ERROR_DATA, "its format version is %s, and Oarlock %s reads only %s",
                      version, OAR_VERSION, format_version);
  }
  oar_phrase actual;
  OAR_TRY(checksum(NULL, file, &actual));
  if (stated && strcmp(stated, actual.text) == 0) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "damaged: its contents do not match its checksum");
}

static oar_phrase type_phrase(const oar_type *type) {
  return oar_phrasef("%s %s", oar_dtype_name(type->dtype),
                     oar_shape_phrase(type->shape, type->rank).text);
}

// Orders the names at one index of two sorted lists. The end of a list comes after every name.
static int compare_names(const oar_safetensors *a, const oar_safetensors *b, size_t index) {
  if (index >= a->tensors.count) return 1;
  if (index >= b->tensors.count) return -1;
  return strcmp(a->tensors.items[index].name, b->tensors.items[index].name);
}

static oar_error *check_matches(oar_safetensors *file, oar_safetensors *model) {
  oar_safetensors_sort_by_name(file);
  oar_safetensors_sort_by_name(model);
  for (size_t i = 0; i < file->tensors.count || i < model->tensors.count; i++) {
    int order = compare_names(model, file, i);
    if (order < 0) {
      return oar_errorf(OAR_ERROR_DATA, "lacks the model's \"%s\"", model->tensors.items[i].name);
    }
    const oar_named_tensor *saved = &file->tensors.items[i];
    if (order > 0) {
      return oar_errorf(OAR_ERROR_DATA, "holds \"%s\", which the model lacks", saved->name);
    }
    const oar_named_tensor *wanted = &model->tensors.items[i];
    const oar_type *given = &saved->tensor.type, *type = &wanted->tensor.type;
    if (given->dtype != type->dtype || !oar_same_shape(given, type)) {
      return oar_errorf(OAR_ERROR_DATA, "\"%s\" is %s, but the model's is %s", saved->name,
                        type_phrase(given).text, type_phrase(type).text);
    }
  }
  return NULL;
}

static oar_error *restore(state_list *state, oar_safetensors *file) {
  OAR_TRY(check_is_intact(file));
  OAR_TRY(list_state(state));
  OAR_TRY(check_matches(file, &state->file));
  OAR_EACH (entry, file->tensors) {
    const oar_type *type = &entry->tensor.type;
    oar_feed item = {entry->name, type->dtype, type->rank, type->shape, entry->tensor.data};
    OAR_TRY(oar_executor_write_state(state->executor, &item));
  }
  return NULL;
}

oar_error *oar_executor_load(oar_executor *executor, const char *path) {
  state_list state = {executor};
  oar_safetensors file = {0};
  oar_error *error = oar_safetensors_read(path, &file);
  if (!error) error = oar_error_within(restore(&state, &file), "%s", path);
  oar_safetensors_free(&file);
  oar_safetensors_free(&state.file);
  return error;
}
