// What saving and loading a checkpoint share. The checksum is a CRC-32 of the metadata and the
// tensors in order of name, so it does not depend on how a writer lays the file out.
#include "trainer/checkpoint/format.h"

#include <string.h>
#include <zlib.h>

#include "executor/executor.h"

// The checksum covers only the metadata with this prefix, so other tools may add their own.
static const char key_prefix[] = "oarlock_";

const char *oar_checkpoint_metadata(const oar_safetensors *file, const char *key) {
  return json_string_value(json_object_get(file->metadata, key));
}

oar_error *oar_checkpoint_list_state(oar_executor *executor, oar_safetensors *file) {
  oar_feed state;
  for (size_t i = 0; oar_executor_state_at(executor, i, &state); i++) {
    oar_named_tensor entry = {.name = state.name};
    OAR_TRY(oar_type_of_feed(&state, &entry.tensor.type));
    if (!OAR_PUSH(&file->arena, file->tensors, entry)) return oar_out_of_memory();
  }
  return NULL;
}

oar_error *oar_checkpoint_tensor_bytes(oar_executor *executor, const oar_named_tensor *entry,
                                       const void **bytes) {
  oar_fetch fetch = {.name = entry->name, .result = entry->tensor.data};
  if (!fetch.result) OAR_TRY(oar_executor_read_state(executor, &fetch));
  // An empty tensor may have no buffer, and zlib restarts a CRC when it is given NULL.
  *bytes = fetch.result ? fetch.result : "";
  return NULL;
}

// ---- The checksum -------------------------------------------------------------------------------

// Adds a string and its terminating NUL to a CRC.
static uLong add_string(uLong crc, const char *string) {
  return crc32_z(crc, (const Bytef *)string, strlen(string) + 1);
}

// Returns the key that follows `previous` in alphabetical order, or NULL.
static const char *next_key(json_t *object, const char *previous) {
  const char *next = NULL;
  for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
    const char *key = json_object_iter_key(at);
    if (strcmp(key, previous) > 0 && (!next || strcmp(key, next) < 0)) next = key;
  }
  return next;
}

static uLong metadata_crc(const oar_safetensors *file) {
  uLong crc = 0;
  const char *key = next_key(file->metadata, key_prefix);
  while (key && strncmp(key, key_prefix, strlen(key_prefix)) == 0) {
    if (strcmp(key, OAR_METADATA_CHECKSUM) != 0) {
      crc = add_string(crc, key);
      crc = add_string(crc, oar_checkpoint_metadata(file, key));
    }
    key = next_key(file->metadata, key);
  }
  return crc;
}

oar_error *oar_checkpoint_checksum(oar_executor *executor, oar_safetensors *file,
                                   oar_phrase *checksum) {
  uLong crc = metadata_crc(file);
  oar_safetensors_sort_by_name(file);
  OAR_EACH (entry, file->tensors) {
    const void *bytes;
    OAR_TRY(oar_checkpoint_tensor_bytes(executor, entry, &bytes));
    crc = add_string(crc, entry->name);
    crc = crc32_z(crc, bytes, oar_byte_count(&entry->tensor.type));
  }
  *checksum = oar_phrasef("%08lx", crc);
  return NULL;
}

// ---- Reading ------------------------------------------------------------------------------------

static oar_error *verify(oar_safetensors *file) {
  const char *version = oar_checkpoint_metadata(file, OAR_METADATA_VERSION);
  const char *stated = oar_checkpoint_metadata(file, OAR_METADATA_CHECKSUM);
  if (!version && !stated) return NULL;
  if (version && strcmp(version, OAR_CHECKPOINT_VERSION) != 0) {
    return oar_errorf(OAR_ERROR_DATA, "its format version is %s, and Oarlock %s reads only %s",
                      version, OAR_VERSION, OAR_CHECKPOINT_VERSION);
  }
  oar_phrase actual;
  OAR_TRY(oar_checkpoint_checksum(NULL, file, &actual));
  if (stated && strcmp(stated, actual.text) == 0) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "damaged: its contents do not match its checksum");
}

oar_error *oar_checkpoint_verify(const char *path, oar_safetensors *file) {
  return oar_error_prefix(verify(file), "%s", path);
}

oar_error *oar_checkpoint_read(const char *path, oar_safetensors *file) {
  OAR_TRY(oar_safetensors_read(path, file));
  return oar_checkpoint_verify(path, file);
}
