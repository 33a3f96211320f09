// Reads an index of shards, and loads each shard when the first of its tensors is listed.
#include "data/formats/safetensors_index.h"

#include <string.h>

#include "base/file_kind.h"
#include "base/hash_table.h"
#include "base/json.h"

typedef struct {
  oar_safetensors *file;
  oar_hash_table tensors;  // The shard's tensors, by name.
} shard_file;

// Loads the shard at the relative path `name`, which must stay within the index's folder.
static oar_error *open_shard(oar_safetensors *index, const char *name, shard_file *opened) {
  if (*name == '/' || strstr(name, "../")) {
    return oar_errorf(OAR_ERROR_DATA, "the shard \"%s\" is outside the index's folder", name);
  }
  oar_arena *arena = &index->arena;
  const char *index_path = index->contents.path;
  int folder_length = (int)(basename(index_path) - index_path);
  char *path = oar_arena_printf(arena, "%.*s%s", folder_length, index_path, name);
  opened->file = OAR_NEW(arena, oar_safetensors, 1);
  if (arena->failed || !OAR_PUSH(arena, index->shards, opened->file)) return oar_out_of_memory();
  OAR_TRY(oar_safetensors_open(path, opened->file));
  OAR_TRY(oar_safetensors_load(opened->file));
  OAR_EACH (entry, opened->file->tensors) {
    oar_hash_table_put(arena, &opened->tensors, entry->name, entry);
  }
  json_t *metadata = opened->file->metadata;
  bool lacks_memory = metadata && json_object_update(index->metadata, metadata) != 0;
  return lacks_memory || arena->failed ? oar_out_of_memory() : NULL;
}

// Adds each tensor of the weight map to the index, from the shard that the map names.
static oar_error *collect_tensors(oar_safetensors *index, json_t *map) {
  oar_arena *arena = &index->arena;
  oar_hash_table shards = {0};
  for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
    const char *tensor = json_object_iter_key(at);
    const char *name = json_string_value(json_object_iter_value(at));
    if (!name) return oar_errorf(OAR_ERROR_DATA, "it names no file for \"%s\"", tensor);
    shard_file *holder = oar_hash_table_get(&shards, name);
    if (!holder) {
      holder = OAR_NEW(arena, shard_file, 1);
      if (!holder || !oar_hash_table_put(arena, &shards, name, holder)) return oar_out_of_memory();
      OAR_TRY(open_shard(index, name, holder));
    }
    const oar_named_tensor *entry = oar_hash_table_get(&holder->tensors, tensor);
    if (!entry) return oar_errorf(OAR_ERROR_DATA, "\"%s\" is not in its shard %s", tensor, name);
    if (!OAR_PUSH(arena, index->tensors, *entry)) return oar_out_of_memory();
  }
  return NULL;
}

static oar_error *read_index(oar_safetensors *file) {
  OAR_TRY(oar_file_buffer_load(&file->contents));
  file->metadata = json_object();
  if (!file->metadata) return oar_out_of_memory();
  json_t *index;
  OAR_TRY(oar_error_prefix(oar_json_read(file->contents.bytes, file->contents.size, &index),
                           "the index is damaged"));
  json_t *map = json_object_get(index, "weight_map");
  oar_error *error = json_is_object(map)
                         ? collect_tensors(file, map)
                         : oar_json_unpack_error("it has no \"weight_map\" of tensors");
  json_decref(index);
  return error;
}

static bool is_index(oar_span head) {
  static const char key[] = "\"weight_map\"";
  return oar_markup_kind(head.bytes, head.size) && memmem(head.bytes, head.size, key, strlen(key));
}

oar_error *oar_safetensors_read_weights(const char *path, oar_safetensors *file) {
  OAR_TRY(oar_safetensors_open(path, file));
  if (!is_index(oar_file_buffer_span(&file->contents))) return oar_safetensors_load(file);
  return oar_error_prefix(read_index(file), "%s", path);
}
